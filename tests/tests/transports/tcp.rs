//! The suite that every transport passes, on the loopback interface.

use allfold_net::NetworkConnector;
use allfold_tcp::Tcp;

/// A full round is more than a new connection takes at once, and has segments that end anywhere.
fn connector() -> NetworkConnector {
    NetworkConnector::new(Tcp::default()).with_sizes(40_000, 300_000)
}

allfold_transport::conformance_tests!(connector());

#[test]
fn offers_channels() {
    allfold_transport::conformance::Suite::new(connector()).offers_channels();
}
