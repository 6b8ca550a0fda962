//! The conformance suite, in each of the transport's modes.

mod channels;
mod common;
mod contract;
mod faulty;
mod options;

use allfold_loopback::{LoopbackConnector, Options};

macro_rules! mode {
    ($name:ident: $($field:ident = $value:expr),*) => {
        mod $name {
            allfold_transport::conformance_tests!(super::connector(|_options| {
                $(_options.$field = $value;)*
            }));
        }
    };
}

fn connector(set: impl FnOnce(&mut Options)) -> LoopbackConnector {
    let mut options = Options::default();
    set(&mut options);
    LoopbackConnector::new(options)
}

mode!(default:);
mode!(fabric: fabric = true);
mode!(starve: starve = true);
mode!(starved_fabric: fabric = true, starve = true);
mode!(delay: delay = Some(1));
mode!(delayed_tiny_fabric: fabric = true, delay = Some(2), round_bytes = 64);

#[test]
fn offers_channels() {
    allfold_transport::conformance::Suite::new(connector(|_| ())).offers_channels();
}
