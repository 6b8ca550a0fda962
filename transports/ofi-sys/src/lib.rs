//! The part of libfabric that allfold uses, opened at run time.
//!
//! The types are those of libfabric 1.17, which later versions only add to. Apart from the few
//! functions of [`Library`], every call goes through a table that its object points to; see [`call!`].

mod defaults;
mod generated;
mod imports;
mod library;
mod signals;

pub use generated::*;
pub use library::{Library, OpenError, is_loaded};
pub use signals::undoing_handlers;

/// Calls an entry of an object's table, as the headers' inline functions do:
/// `call!((*ep).tagged, inject(ep, ...))`. The call needs an `unsafe` block.
#[macro_export]
macro_rules! call {
    ($table:expr, $entry:ident($($argument:expr),* $(,)?)) => {
        ((*$table).$entry.expect("a provider fills in its tables"))($($argument),*)
    };
}
