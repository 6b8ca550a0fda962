//! Our bindings against libfabric's own headers.

use allfold_ofi_sys::*;
use std::io::Write;
use std::process::{Command, Stdio};

/// Conditions in C that hold if these fields are where the headers have them, and as long.
macro_rules! layouts {
    ($($name:ident: $($field:ident)*;)*) => {{
        fn field_size<T, F>(_: fn(&T) -> &F) -> usize {
            size_of::<F>()
        }
        let mut conditions = Vec::new();
        $(
            let name = concat!("struct ", stringify!($name));
            // Later versions add fields at the end.
            let relation = "FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION == 17 ? 0 : SIZE_MAX / 2";
            conditions.push(format!("sizeof({name}) - {} <= ({relation})", size_of::<$name>()));
            $(
                let field = stringify!($field).trim_end_matches('_');
                let (offset, size) =
                    (std::mem::offset_of!($name, $field), field_size(|whole: &$name| &whole.$field));
                conditions.push(format!("offsetof({name}, {field}) == {offset}"));
                conditions.push(format!("sizeof((({name} *) 0)->{field}) == {size}"));
            )*
        )*
        conditions
    }};
}

macro_rules! values {
    ($($name:ident)*) => { [$(format!("{} == {}ULL", stringify!($name), $name)),*] };
}

/// The compiler's complaints, if `conditions` do not all hold.
fn compile(conditions: &[String]) -> Result<(), String> {
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler");
    let headers =
        ["fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma", "fi_tagged"];
    let includes = headers.iter().map(|header| format!("#include <rdma/{header}.h>\n"));
    let asserts = conditions.iter().map(|one| format!("_Static_assert({one}, \"differs\");\n"));
    let source = String::from_iter(includes.chain(asserts));
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn all_that_is_used_is_as_in_the_headers() {
    let mut conditions = layouts! {
        fi_info: next caps mode addr_format src_addrlen src_addr tx_attr ep_attr domain_attr fabric_attr nic;
        fid_nic: device_attr bus_attr link_attr;
        fi_device_attr: name;
        fi_bus_attr: bus_type attr;
        fi_pci_attr: domain_id bus_id device_id function_id;
        fi_link_attr: speed state;
        fi_tx_attr: op_flags inject_size size;
        fi_ep_attr: type_ protocol protocol_version max_msg_size mem_tag_format;
        fi_domain_attr: name threading control_progress data_progress resource_mgmt av_type mr_mode
            mr_key_size cq_data_size;
        fi_fabric_attr: name prov_name;
        fi_av_attr: type_ count;
        fi_cq_attr: size format;
        iovec: iov_base iov_len;
        fi_rma_iov: addr len key;
        fi_msg: msg_iov desc iov_count addr context data;
        fi_msg_rma: msg_iov desc iov_count addr rma_iov rma_iov_count context data;
        fi_cq_msg_entry: op_context flags len;
        fi_cq_err_entry: op_context err err_data_size;
        fi_context2: internal;
        fid: ops;
        fid_fabric: fid ops;
        fid_domain: fid ops mr;
        fid_ep: fid cm msg rma tagged;
        fid_av: fid ops;
        fid_cq: fid ops;
        fid_mr: fid mem_desc key;
        fi_ops: close bind control;
        fi_ops_fabric: domain;
        fi_ops_domain: av_open cq_open endpoint;
        fi_ops_cm: getname;
        fi_ops_msg: recv sendmsg inject;
        fi_ops_rma: readmsg writemsg;
        fi_ops_tagged: recv send;
        fi_ops_av: insert;
        fi_ops_cq: read readerr;
        fi_ops_mr: reg;
    };
    conditions.extend(values! {
        FI_TAGGED FI_SEND FI_RECV FI_TRANSMIT FI_CONTEXT FI_CONTEXT2 FI_PROV_ATTR_ONLY FI_ADDR_UNSPEC
        FI_MR_LOCAL FI_MR_VIRT_ADDR FI_MR_ALLOCATED FI_MR_PROV_KEY FI_TRANSMIT_COMPLETE FI_REMOTE_COMM FI_ENABLE FI_EAGAIN
        FI_EAVAIL FI_ENOMEM FI_EIO FI_SOCKADDR FI_SOCKADDR_IN FI_SOCKADDR_IN6 FI_EP_RDM
        FI_THREAD_DOMAIN FI_RM_ENABLED FI_PROGRESS_MANUAL FI_CQ_FORMAT_DATA FI_BUS_PCI FI_LINK_DOWN
        FI_MSG FI_RMA FI_READ FI_WRITE FI_REMOTE_READ FI_REMOTE_WRITE FI_ORDER_SAW FI_SOURCE FI_COMPLETION
        FI_INJECT FI_DELIVERY_COMPLETE FI_MR_ENDPOINT
    });
    compile(&conditions).unwrap_or_else(|complaints| panic!("{complaints}"));
    assert!(compile(&["offsetof(struct fid, ops) == 1".into()]).unwrap_err().contains("differs"));
}
