//! Fast, reproducible reductions across processes.
