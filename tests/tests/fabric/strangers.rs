//! The switchboard lets in only the job's ranks, and outlives whatever else calls it.

use crate::{interface, provider};
use allfold::transport::{Connector, Exchange, Group, Presence, Transport, thread_exchanges};
use allfold_ofi::{OfiConnector, Wish};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

/// The address of the switchboard whose listing this is.
fn address_in(part: &[u8]) -> Option<SocketAddr> {
    let text = std::str::from_utf8(part).ok()?;
    text.split_once("\"address\":\"")?.1.split('"').next()?.parse().ok()
}

#[test]
fn garbage_silence_and_a_wrong_secret_get_nothing_and_break_nothing() {
    let wish = Wish { provider: Some(provider()), interface: interface(), device: None };
    let address = Mutex::new(None);
    let [mut asking, asked] = std::thread::scope(|threads| {
        let mut exchanges = thread_exchanges(2).into_iter();
        let ranks = [0, 1].map(|rank| {
            let (mut exchange, wish, address) = (exchanges.next().unwrap(), wish.clone(), &address);
            threads.spawn(move || {
                let mut overheard = |mine: &[u8]| {
                    let all = exchange.allgather(mine)?;
                    address_in(&all[1]).inspect(|&found| *address.lock().unwrap() = Some(found));
                    Ok(all)
                };
                OfiConnector::new(wish)
                    .connect(&Group::new(rank, vec![0, 1]), &mut overheard)
                    .unwrap()
            })
        });
        ranks.map(|rank| rank.join().unwrap())
    });
    let address = address.into_inner().unwrap().unwrap();
    assert!(address.ip().is_loopback(), "a job on one host listens at {address}");

    let call = || TcpStream::connect(address).unwrap();
    let mut silent: Vec<_> = (0..100).map(|_| call()).collect();
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let (wrong_secret, question, welcome) =
        (words(&[1 | 1 << 16, 0, 0]), words(&[3, 0]), words(&[2, 0]));
    let long_report = words(&[4 | 1024 << 16; 1026]);
    for bytes in [
        b"GET / HTTP/1.1\r\nHost: x\r\n\r\n".to_vec(),
        wrong_secret,
        question,
        welcome,
        long_report,
    ] {
        silent.push(call());
        silent.last_mut().unwrap().write_all(&bytes).unwrap();
    }
    // The first silent callers have made way for later ones.
    for index in (0..10).chain(100..105) {
        silent[index].set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let answer = silent[index].read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(answer, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)),
            "{index}: {answer:?}"
        );
    }

    asked.board()[0].store(42, Release);
    let mut word = [0];
    assert!((0..3000).any(|_| {
        asking.inquire(1);
        std::thread::sleep(Duration::from_millis(10));
        asking.inspect(1, 0, &mut word) == Presence::Present && word == [42]
    }));
}
