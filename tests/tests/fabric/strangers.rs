//! A port admits only the job's ranks, and outlives whatever else calls it. That port is the last to be opened:
//! the one for data on plain TCP, and otherwise the out-of-band channel's.

use crate::connector;
use allfold::transport::{
    Connector, Envelope, Exchange, Group, Presence, Transport, thread_exchanges,
};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

/// The address in a rank's part of an exchange, if that part is a port's: a loopback address, a port,
/// and the byte of the agreement.
fn address_in(part: &[u8]) -> Option<SocketAddr> {
    let &[127, 0, 0, 1, low, high, _] = part else { return None };
    Some(SocketAddr::from(([127, 0, 0, 1], u16::from_le_bytes([low, high]))))
}

#[test]
fn garbage_silence_and_a_wrong_secret_get_nothing_and_break_nothing() {
    let address = Mutex::new(None);
    let [mut asking, mut asked] = std::thread::scope(|threads| {
        let mut exchanges = thread_exchanges(2).into_iter();
        let ranks = [0, 1].map(|rank| {
            let (mut exchange, address) = (exchanges.next().unwrap(), &address);
            threads.spawn(move || {
                let mut overheard = |mine: &[u8]| {
                    let all = exchange.allgather(mine)?;
                    address_in(&all[1]).inspect(|&found| *address.lock().unwrap() = Some(found));
                    Ok(all)
                };
                connector().connect(&Group::new(rank, vec![0, 1]), &mut overheard).unwrap()
            })
        });
        ranks.map(|rank| rank.join().unwrap())
    });
    let address = address.into_inner().unwrap().expect("a job on one host listens on loopback");

    let call = || TcpStream::connect(address).unwrap();
    let mut silent: Vec<_> = (0..100).map(|_| call()).collect();
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    // Each is at least as long as a greeting, which has 8 words.
    let (wrong_proof, inquiries) = (words(&[0; 8]), words(&[0, 9, 1].repeat(3)));
    let long_report = words(&[1 | 1024 << 16; 1283]);
    for bytes in
        [b"GET / HTTP/1.1\r\nHost: x\r\n\r\n".repeat(3), wrong_proof, inquiries, long_report]
    {
        silent.push(call());
        silent.last_mut().unwrap().write_all(&bytes).unwrap();
    }
    // The first silent callers have made way for later ones.
    for index in (0..10).chain(100..104) {
        silent[index].set_read_timeout(Some(Duration::from_secs(15))).unwrap();
        let mut answer = Vec::new();
        let end = silent[index].read_to_end(&mut answer).map_err(|error| error.kind());
        assert!(
            matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)),
            "{index}: {end:?}"
        );
        // A challenge of 24 bytes, and then a refusal, which is all zero.
        assert!(
            answer.len() <= 24 + 32 && answer.iter().skip(24).all(|&byte| byte == 0),
            "{answer:?}"
        );
    }

    let message = Envelope::new(0, 0, 1);
    // SAFETY: the byte is static, and the view has as many.
    unsafe {
        asking.send(message, &[1], &42).and(asked.expect(message, 0, None)).unwrap();
        assert!((0..3000).any(|_| {
            asking.ring();
            std::thread::sleep(Duration::from_millis(10));
            asked.receive(message, 0).is_ok_and(|view| view.read() == 42)
        }));
    }

    asked.board()[0].store(42, Release);
    let mut word = [0];
    assert!((0..3000).any(|_| {
        asking.inquire(1);
        std::thread::sleep(Duration::from_millis(10));
        asking.inspect(1, 0, &mut word) == Presence::Present && word == [42]
    }));
}
