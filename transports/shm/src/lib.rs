//! An allfold transport over POSIX shared memory.
