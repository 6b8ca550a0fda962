//! The conformance suite on every transport that needs no library, and each transport's own tests.
//!
//! They are one program, which builds faster than one for each transport, and runs other tests while one sleeps.

mod loopback;
mod p2p;
mod region;
mod shm;
mod tcp;
mod tiered;
