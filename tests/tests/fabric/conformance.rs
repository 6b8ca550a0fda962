//! The suite that every transport passes.

use crate::connector;

#[test]
fn offers_channels() {
    allfold::transport::conformance::Suite::new(connector()).offers_channels();
}

/// Segments of 40,000 bytes are long enough to be registered and to take the provider's protocols for
/// long messages, and a full round is more than a new socket takes at once.
mod alone {
    allfold::transport::conformance_tests!(super::connector().with_sizes(40_000, 100_000));
}

mod with_shared_memory {
    use allfold_shm::{Geometry, ShmConnector};

    allfold::transport::conformance_tests!(allfold_tiered::TieredConnector {
        near: ShmConnector::with_geometry(Geometry::with_round_bytes(4096)),
        far: super::connector().with_sizes(1024, 8192),
        nodes: [0, 1, 0, 0, 1, 2, 0, 1, 0, 1, 0, 1, 3, 3, 3, 3, 0].into(),
        name: "both",
    });
}
