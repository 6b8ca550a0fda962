//! Turns a call's arguments into a program that the executor can run, and caches the result.

mod arrival;
mod cache;
mod call;
mod emitter;
pub(crate) mod express;
pub(crate) mod extent;
mod folds;
mod interleaving;
mod layout;
pub(crate) mod program;
mod replies;
mod resolve;
#[cfg(test)]
mod scale;
mod select;
mod setting;
#[cfg(any(test, debug_assertions))]
mod validate;

pub(crate) use cache::Plans;
pub(crate) use call::{Plan, PlanHandle, STREAM_BYTES};
pub(crate) use setting::{Neighbours, Setting};
