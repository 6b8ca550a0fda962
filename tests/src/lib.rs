//! Whole allfold jobs, of threads and of real processes.
