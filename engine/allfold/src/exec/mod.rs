//! Runs a plan's programs over a transport, one call at a time, and sends and receives beside them.

mod copying;
mod counts;
mod engine;
mod executor;
mod express;
mod interface;
mod interpreter;
mod pairs;
mod recorded;
mod stager;
mod team;
mod tiles;

pub(crate) use engine::{Setup, engine};
pub(crate) use executor::FIRST_TAG;
pub(crate) use interface::{Engine, Stalled, Status};
pub(crate) use pairs::{Turn, suits_shortcut};
pub(crate) use recorded::recorded;
pub(crate) use team::Team;
