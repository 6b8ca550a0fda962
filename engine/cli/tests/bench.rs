//! `allfold bench` and `allfold info` as a user meets them.

mod bench {
    mod compare;
    mod connection;
    mod info;
    mod json;
    mod limits;
    mod links;
    mod messages;
    mod refusals;
    mod support;
    mod sweep;
    mod tune;
}
