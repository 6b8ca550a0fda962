//! The step language, algorithms and verifier of allfold.
