//! The tests of the schedules, the verifier and the cost model. They are one program, which builds faster than five.

mod algorithms;
mod hierarchical;
mod simulator;
#[path = "../../src/cost/switch_points.rs"]
mod switch_points;
mod table;
mod verifier;
mod verifying;
