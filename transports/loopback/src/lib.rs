//! An allfold transport between threads, for tests.
