//! The C API. The comments on public items become those of `include/allfold.h`.
//!
//! Every function trusts that a pointer which is not null is what the header says it is.

#![expect(non_camel_case_types, reason = "they are the names in C")]
#![expect(clippy::missing_safety_doc, reason = "it is the same for all, and stated above")]

mod arguments;
mod description;
mod spare;

// The header follows this order.
pub mod startup;

pub mod comm;

pub mod codes;
pub mod collectives;

pub mod exact;

pub mod blocks;
pub mod pairs;

pub mod call;
pub mod recovery;
pub mod request;

pub mod events;
pub mod starter;

pub mod buffers;
pub mod errors;

pub mod statistics;
