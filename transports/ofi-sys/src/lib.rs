//! The part of libfabric that allfold uses, opened at run time.
//!
//! The types are those of libfabric 1.17, which later versions only add to. Apart from the few
//! functions of [`Library`], every call goes through a table that its object points to; see [`call!`].

mod environment;
mod generated;
mod library;

pub use environment::with_defaults;
pub use generated::*;
pub use library::{API_VERSION, Library};

/// Calls an entry of an object's table, as the headers' inline functions do:
/// `call!((*ep).tagged, inject(ep, ...))`. It needs an `unsafe` block.
#[macro_export]
macro_rules! call {
    ($table:expr, $entry:ident($($argument:expr),* $(,)?)) => {
        ((*$table).$entry.expect("a provider fills in its tables"))($($argument),*)
    };
}
