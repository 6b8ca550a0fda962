//! `allfold explain` and `allfold simulate` as a user meets them.

#[expect(dead_code, reason = "the benchmark's tests use more of it")]
#[path = "bench/support.rs"]
mod support;

mod planning {
    mod explain;
    mod manual;
    mod plots;
    mod refusals;
    mod simulate;
}
