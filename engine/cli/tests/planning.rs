//! `allfold explain` and `allfold simulate` as a user meets them.

#[expect(dead_code, reason = "the benchmark's tests use more of it")]
#[path = "bench/support.rs"]
mod support;

mod planning {
    mod agreement;
    mod explain;
    mod json;
    mod manual;
    mod plots;
    mod real_job;
    mod refusals;
    mod simulate;
}
