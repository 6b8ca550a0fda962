//! What ranks say to each other before they have a transport, and where they meet.

use super::launch::read_root;
use super::launchers::find_launch;
use super::root::means_loopback;
use super::{hello, wire};
use crate::base::{Config, MAX_RANKS, Roster, Variables};
use std::io;

include!("target.rs");

targets! {
    startup_frames: [wire::frames([&b""[..], b"an address", &[0; 300]])],
    hellos: [own_hello()],
    rank_and_root: ["1\n2\nnode1:7000", "0\n65536\n[::1]:65535", "3\n4\n@job", "0\n2\nlocalhost.x:1"],
}

fn startup_frames(input: &[u8]) -> bool {
    // Inlined, it would not show in the coverage.
    let read_frame: fn(&mut _) -> _ = std::hint::black_box(wire::read_frame);
    let (mut rest, mut frames) = (input, Vec::new());
    while !rest.is_empty() {
        let Ok(frame) = read_frame(&mut rest) else { return false };
        frames.push(frame);
    }
    assert_eq!(wire::frames(frames.iter().map(Vec::as_slice)), input);
    true
}

/// Has rank 0 of 3 greet the others, and returns whether they can work together.
fn swap(mut others: impl FnMut(&[u8]) -> Vec<u8>) -> bool {
    let mut exchange =
        |mine: &[u8]| io::Result::Ok(vec![mine.to_vec(), others(mine), others(mine)]);
    match hello::exchange(&Roster::without_hosts(0, 3), Ok(&Config::default()), &mut exchange) {
        Ok((roster, hardware)) => {
            assert_eq!([roster.size(), hardware.locations.len()], [3; 2]);
            assert!(hardware.is_crowded_here <= hardware.is_crowded_anywhere);
        }
        Err(error) => {
            assert_eq!(error.rank(), Some(1), "{error}");
            return false;
        }
    }
    true
}

fn own_hello() -> Vec<u8> {
    let mut hello = Vec::new();
    swap(|mine| {
        hello = mine.to_vec();
        hello.clone()
    });
    hello
}

fn hellos(input: &[u8]) -> bool {
    swap(|_| input.to_vec())
}

/// A rank, a size and a root, each on its line. The root is not resolved.
fn rank_and_root(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let given = ["ALLFOLD_RANK", "ALLFOLD_SIZE", "ALLFOLD_ROOT"].into_iter().zip(text.split('\n'));
    let variables = Variables::new(given.chain([("ALLFOLD_TOKEN", "secret")]));
    let Ok(Some(launch)) = find_launch(&variables, None) else { return false };
    assert!(launch.rank < launch.size && (2..=MAX_RANKS).contains(&launch.size));
    assert_eq!(read_root(&variables), Ok(Some(launch.root.clone())));
    if !launch.root.starts_with('@') {
        let (host, port) = launch.root.rsplit_once(':').unwrap();
        assert!(!host.is_empty() && port.parse::<u16>().unwrap() != 0);
        assert_eq!(means_loopback(host), means_loopback(&host.to_ascii_uppercase()));
    }
    true
}
