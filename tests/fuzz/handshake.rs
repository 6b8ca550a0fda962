//! The greeting, which is all that rank 0 reads from a stranger.

use super::{Challenge, GREETING_BYTES, Greeting, Launch, Proof};
use socket2::Socket;
use std::io::Read;
use std::os::unix::net::UnixStream;

include!("target.rs");

targets! {
    greeting: [[[1; GREETING_BYTES], [0; GREETING_BYTES]].concat()],
}

/// The input is a greeting, which is signed here, and the bits that are then flipped on its way.
fn greeting(input: &[u8]) -> bool {
    let mut padded = input.iter().copied().chain(std::iter::repeat(0));
    let [sent, flips] = [(); 2].map(|()| Vec::from_iter(padded.by_ref().take(GREETING_BYTES)));
    let token = Some("secret".to_owned());
    let launch = Launch { rank: 0, size: 2, root: String::new(), token, is_one_host: false };
    let (link, mut guest) = UnixStream::pair().unwrap();
    let link = Socket::from(link);
    let challenge = Challenge::send(&link).unwrap();

    let mut sent: Greeting = bytemuck::pod_read_unaligned(&sent);
    sent.proof = challenge.proof("guest", &sent, &launch);
    let arrived = Vec::from_iter(bytemuck::bytes_of(&sent).iter().zip(&flips).map(|(a, b)| a ^ b));
    let claim = challenge.judge(&link, &arrived, &launch);
    assert_eq!(claim.is_some(), flips.iter().all(|&flip| flip == 0));
    assert!(claim.as_ref().is_none_or(|claim| claim.rank == u32::from_le(sent.rank) as usize));

    drop(link);
    let mut heard = Vec::new();
    guest.read_to_end(&mut heard).unwrap();
    let answer =
        claim.as_ref().map_or(Proof::default(), |_| challenge.proof("root", &sent, &launch));
    assert_eq!(heard[size_of::<Challenge>()..], answer);
    claim.is_some()
}
