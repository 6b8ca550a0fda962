//! The locks of [`inbox`](super::inbox). The model checker substitutes its own for this module.

pub(super) use std::sync::{Condvar, Mutex, MutexGuard};
