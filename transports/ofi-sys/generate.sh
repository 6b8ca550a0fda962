#!/usr/bin/env bash
# Makes src/generated from the headers of libfabric 1.17, the oldest that allfold runs with.
# Needs those headers, libclang and `cargo install bindgen-cli`.
set -euo pipefail
cd "$(dirname "$0")"
header=$(mktemp --suffix=.h)
trap 'rm "$header"' EXIT

# A macro has no type, so each is restated with that of the field it goes into.
constants() {
    for name in "${@:2}"; do echo "static const $1 TYPED_$name = $name;"; done
}
{
    printf '#include <rdma/%s.h>\n' fabric fi_cm fi_domain fi_endpoint fi_errno fi_rma fi_tagged
    echo '_Static_assert(FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION == 17, "not libfabric 1.17");'
    constants uint64_t FI_MSG FI_TAGGED FI_RMA FI_SEND FI_RECV FI_TRANSMIT FI_READ FI_WRITE \
        FI_REMOTE_READ FI_REMOTE_WRITE FI_SOURCE FI_REMOTE_COMM \
        FI_COMPLETION FI_INJECT FI_TRANSMIT_COMPLETE FI_ORDER_SAW FI_DELIVERY_COMPLETE \
        FI_CONTEXT FI_CONTEXT2 FI_PROV_ATTR_ONLY FI_ADDR_UNSPEC
    constants int FI_MR_LOCAL FI_MR_VIRT_ADDR FI_MR_ALLOCATED FI_MR_PROV_KEY FI_MR_ENDPOINT \
        FI_ENABLE FI_EAGAIN FI_EAVAIL FI_ENODATA FI_ENOMEM FI_EIO
    constants uint32_t FI_SOCKADDR FI_SOCKADDR_IN FI_SOCKADDR_IN6
} >"$header"

# Writes the items that match the pattern $2, and no others, to the module $1.
module() {
    {
        printf '// Made by generate.sh.\n\n%s\n' 'use super::*;'
        bindgen "$header" --allowlist-item "$2" --no-recursive-allowlist --ignore-functions \
            --no-doc-comments --no-layout-tests --disable-header-comment --no-derive-debug \
            --no-prepend-enum-name --ctypes-prefix '' --formatter none |
            sed -E 's/TYPED_//g; s/:: std :: option :: //g; s/:: (c_[a-z]+)/\1/g'
    } >"src/generated/$1.rs"
}
module constants 'TYPED_.*|fi_(addr_t|ep_type|av_type|threading|progress|resource_mgmt|cq_format|wait_obj|cq_wait_cond|bus_type|link_state)'
module attributes 'fi_(info|(tx|rx|ep|domain|fabric|cq|av)_attr|cq_(msg|err)_entry|context2)'
module adapters 'fid_nic|fi_(device|bus|pci|link)_attr.*'
module objects 'fid(_t|_fabric|_domain|_ep|_cq|_av|_mr)?|fi_ops(_fabric|_domain)?'
module calls 'fi_ops_(cm|tagged|cq|av|mr)'
module transfers 'fi_ops_(msg|rma)|fi_msg(_rma)?|fi_rma_iov|iovec'
rustfmt --edition 2024 src/generated/*.rs
