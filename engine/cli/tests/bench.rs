//! `allfold bench`, `allfold compare` and `allfold info` as a user meets them.

mod bench {
    mod compare;
    mod connection;
    mod files;
    mod info;
    mod json;
    mod limits;
    mod links;
    mod messages;
    mod refusals;
    mod runs;
    mod support;
    mod sweep;
    mod tune;
}
