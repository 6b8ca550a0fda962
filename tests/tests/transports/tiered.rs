//! Shared memory inside nodes of uneven sizes, and a loopback that acts as a network between them.

use allfold_loopback::{LoopbackConnector, Options};
use allfold_shm::{Geometry, ShmConnector};
use allfold_tiered::TieredConnector;

fn connector() -> TieredConnector<ShmConnector, LoopbackConnector> {
    let mut options = Options::default();
    (options.fabric, options.round_bytes) = (true, 8192);
    TieredConnector {
        near: ShmConnector::with_geometry(Geometry::with_round_bytes(4096)),
        far: LoopbackConnector::new(options),
        nodes: [7, 3, 7, 7, 3, 0, 7, 3, 7, 3, 7, 3, 9, 9, 9, 9, 7].into(),
        name: "both",
    }
}

allfold_transport::conformance_tests!(connector());

#[test]
fn offers_channels() {
    allfold_transport::conformance::Suite::new(connector()).offers_channels();
}
