//! `allfold bench` and `allfold info` as a user meets them.

mod bench {
    mod compare;
    mod info;
    mod json;
    mod limits;
    mod refusals;
    mod support;
    mod sweep;
    mod tune;
}
