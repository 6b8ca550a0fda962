//! The suite that every transport passes.

mod tuned {
    allfold_transport::conformance_tests!(allfold_shm::ShmConnector::default());
}

mod least_ring {
    use allfold_shm::{Geometry, ShmConnector};

    allfold_transport::conformance_tests!(ShmConnector::with_geometry(Geometry::with_round_bytes(
        4000
    )));
}
