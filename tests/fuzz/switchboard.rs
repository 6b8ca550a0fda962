//! What switchboards say to each other over TCP.

use super::{Frame, Loss, Occasion};

include!("target.rs");

targets! {
    switchboard_frames: [
        Frame::Greeting { caller: 7, secret: *b"0123456789abcdef" },
        Frame::Welcome,
        Frame::Question { id: 9 },
        Frame::Loss { rank: 3, loss: Loss::Ended },
        Frame::Report { id: 9, rank: 3, occasion: Occasion::Alarm, board: vec![1, 2, 3] },
    ].map(|frame| encoded(&frame)),
}

fn encoded(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

fn switchboard_frames(input: &[u8]) -> bool {
    let Ok(Some((frame, len))) = Frame::decode(input) else { return false };
    // TCP may cut the bytes anywhere, which must not change what they say.
    assert!([0, len / 2, len - 1].iter().all(|&cut| Frame::decode(&input[..cut]) == Ok(None)));
    let whole = Ok(Some((frame.clone(), len)));
    assert_eq!(Frame::decode(&input[..len]), whole);
    assert_eq!(Frame::decode(&encoded(&frame)), whole);
    true
}
