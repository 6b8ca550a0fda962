//! `allfold run` as a user meets it, with shell scripts for ranks.

mod run {
    mod ending;
    mod output;
    mod start;
    mod support;
}
