//! What `generate.sh` makes from the headers, and stand-ins for the types that it leaves out.

#![allow(non_camel_case_types, missing_docs, reason = "libfabric's names, and its manual")]

mod adapters;
mod attributes;
mod calls;
mod constants;
mod objects;
mod transfers;

pub use adapters::*;
pub use attributes::*;
pub use calls::*;
pub use constants::*;
pub use objects::*;
use std::ffi::{c_char, c_int, c_uint, c_void};
pub use transfers::*;

macro_rules! aliases {
    ($target:ty: $($name:ident)*) => { $(pub type $name = $target;)* };
}

// Only pointed to, by entries and fields that allfold does not use.
aliases! {
    c_void: fi_atomic_attr fi_av_set_attr fi_cntr_attr fi_collective_attr fi_eq_attr fi_mr_attr
    fi_msg_tagged fi_ops_atomic fi_ops_collective fi_ops_ep fi_poll_attr
    fi_wait_attr fid_av_set fid_cntr fid_eq fid_mc fid_pep fid_poll fid_stx fid_wait
}
aliases!(c_uint: fi_collective_op fi_datatype fi_op);
