//! The transport is as difficult as it claims to be, which the conformance suite cannot ask for.

use super::common::{connect, expect, message, send, write};
use allfold_loopback::{Fault, Injector, Loopback, LoopbackConnector, Options, POISON, Step};
use allfold_transport::{
    CHANNEL_PACKETS, Capabilities, ConnectError, Connector, Group, Presence, Stall, Transport,
    thread_exchanges,
};
use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

fn bytes(start: NonNull<u8>) -> [u8; 8] {
    // SAFETY: the tests pass 8-byte loans, which this transport keeps allocated until it is dropped.
    unsafe { start.cast().read() }
}

/// Runs `sleep`, which must end before the limit that it is given.
fn assert_wakes(sleep: impl FnOnce(Duration)) {
    let (since, limit) = (Instant::now(), Duration::from_secs(30));
    sleep(limit);
    assert!(since.elapsed() < limit, "nothing rang");
}

/// How many rounds, `stride` tags apart, a writer gets through while its reader does nothing.
fn rounds_ahead(starve: bool, stride: u64) -> usize {
    let [mut writer, _reader] = connect(|options| options.starve = starve);
    let round = |number: &u64| {
        let written = write(&mut writer, message(number * stride, 8), &[1]).is_ok();
        writer.release(number * stride + 1);
        written
    };
    (0..1000).take_while(round).count()
}

#[test]
fn nodes_are_reported_where_there_are_two_tiers() {
    let seen = |nodes: &[usize]| {
        // The group's ranks are 100 to 103 of the job.
        let nodes = [&[7; 100], nodes].concat();
        let [end, ..] = connect::<4>(|options| (options.nodes, options.fabric) = (nodes, true));
        assert_eq!(end.capabilities().contains(Capabilities::SHARED_SLOTS), end.nodes().is_some());
        end.nodes().map(<[usize]>::to_vec)
    };
    assert_eq!(seen(&[9, 4, 9, 7]), Some(vec![0, 1, 0, 2]));
    assert_eq!(seen(&[3, 3]), Some(vec![0, 0, 1, 2]));
    assert_eq!([seen(&[5; 4]), seen(&[0, 1, 2, 3]), seen(&[])], [None, None, None]);
}

#[test]
fn buffering_is_as_documented() {
    assert_eq!(rounds_ahead(false, 1), 64);
    assert_eq!(rounds_ahead(true, 1), 2);
    assert_eq!(rounds_ahead(true, 32), 1);
}

#[test]
fn a_starved_early_slot_counts_as_of_the_next_round() {
    let [mut zero, mut one, mut two] = connect(|options| options.starve = true);
    write(&mut zero, message(0, 8), &[1]).unwrap();
    zero.release(1);
    write(&mut two, message(1, 8), &[0]).unwrap();
    zero.receive(message(1, 8), 2).unwrap();
    assert_eq!(zero.reserve(message(2, 8), &[2]), Err(Stall::Waiting(1)));
    one.release(1);
    assert!(zero.reserve(message(2, 8), &[2]).is_ok());
}

#[test]
fn a_fabric_settles_at_the_receive_and_a_starved_one_at_the_release() {
    for starve in [false, true] {
        let [mut writer, mut reader] =
            connect(|options| (options.fabric, options.starve) = (true, starve));
        send(&mut writer, 0, 8).unwrap();
        expect(&mut reader, message(0, 8), 0).unwrap();
        assert_eq!(writer.settle(), Err(Stall::Waiting(1)));
        assert_eq!(bytes(reader.receive(message(0, 8), 0).unwrap()), [1; 8]);
        assert_eq!(writer.settle().is_err(), starve);
        reader.release(1);
        assert_eq!(writer.settle(), Ok(()));
    }
}

#[test]
fn a_fabric_reads_the_source_late_and_fills_the_landing() {
    let [mut writer, mut reader] = connect(|options| options.fabric = true);
    let mut memory = [[0_u8; 8]; 2];
    let [source, landing] = memory.each_mut().map(|part| NonNull::from(&mut part[..]));
    writer.attach(&[source]);
    reader.attach(&[landing]);
    let (source, landing) = (source.cast::<u8>(), landing.cast());
    // SAFETY: both are attached and outlive their use. The source changes, as by a faulty engine,
    // while no other thread can read it.
    unsafe {
        writer.send(message(0, 8), &[1], source.as_ptr()).unwrap();
        reader.expect(message(0, 8), 0, Some(landing)).unwrap();
        source.write_bytes(2, 8);
    }
    assert_eq!(bytes(landing), [POISON; 8]);
    assert_eq!(reader.receive(message(0, 8), 0), Ok(landing));
    reader.release(1);
    assert_eq!(bytes(landing), [2; 8]);
}

#[test]
fn a_released_view_stays_poisoned_through_the_next_round() {
    let [mut writer, mut reader] = connect(|_| ());
    let mut deliver = |reader: &mut Loopback, tag| {
        write(&mut writer, message(tag, 8), &[1]).unwrap();
        writer.release(tag + 1);
        reader.receive(message(tag, 8), 0).unwrap()
    };
    let stale = deliver(&mut reader, 0);
    assert_eq!(stale.addr().get() % 16, 8, "aligned more than promised");
    reader.release(1);
    assert_eq!(bytes(deliver(&mut reader, 1)), [1; 8]);
    assert_eq!(bytes(stale), [POISON; 8]);
}

/// Connects ranks, the first of which suffers `fault` after so many `steps`.
fn doom<const N: usize>(steps: usize, fault: Fault, fabric: bool) -> (Injector, [Loopback; N]) {
    let injector = Injector::new(100);
    injector.arm(steps, fault);
    let set = |x: &mut Options| (x.injector, x.fabric) = (Some(injector.clone()), fabric);
    (injector.clone(), connect(set))
}

#[test]
fn a_killed_rank_fails_and_is_seen_dead_with_no_last_words() {
    let (injector, [mut victim, mut peer]) = doom(2, Fault::Kill, false);
    let [_same_victim, mut other_peer] = connect(|options| options.injector = Some(injector));
    // One thread drives all ranks, so these stores pair with nothing.
    victim.board()[3].store(9, Ordering::Relaxed);
    write(&mut victim, message(0, 8), &[1]).unwrap();
    victim.release(1);
    assert_eq!(victim.failure(), None);
    assert_eq!(peer.inspect(0, 0, &mut []), Presence::Present);

    let bell = peer.bell();
    let ticket = bell.arm(0);
    write(&mut victim, message(1, 8), &[1]).unwrap();
    assert_wakes(|limit| bell.sleep(0, ticket, limit));
    assert!(victim.settle().is_err());
    assert_eq!(victim.failure().unwrap(), "loopback killed rank 100 of the job");
    victim.board()[3].store(10, Ordering::Relaxed);
    drop(victim);

    let mut word = [0];
    assert_eq!((peer.inspect(0, 3, &mut word), word), (Presence::Dead, [9]));
    assert_eq!(other_peer.inspect(0, 0, &mut []), Presence::Dead);
    assert_eq!(bytes(peer.receive(message(0, 8), 0).unwrap()), [1; 8]);
    peer.release(1);
    assert_eq!(peer.receive(message(1, 8), 0), Err(Stall::Waiting(0)));
    for tag in 1..4 {
        write(&mut peer, message(tag, 8), &[0]).unwrap();
        peer.release(tag + 1);
    }
}

#[test]
fn a_killed_rank_revokes_its_callers_memory() {
    let (_, [mut victim, mut peer]) = doom(1, Fault::Kill, true);
    send(&mut victim, 0, 8).unwrap();
    victim.release(1);
    expect(&mut peer, message(0, 8), 0).unwrap();
    assert_eq!(peer.receive(message(0, 8), 0), Err(Stall::Waiting(0)));
}

#[test]
fn a_step_counts_once_however_often_it_is_tried_and_a_garbled_message_is_refused() {
    let (injector, [mut victim, mut peer]) = doom(2, Fault::Garble, false);
    for _ in 0..3 {
        assert_eq!(victim.receive(message(0, 8), 1), Err(Stall::Waiting(1)));
    }
    write(&mut peer, message(0, 8), &[0]).unwrap();
    victim.receive(message(0, 8), 1).unwrap();
    victim.release(1);
    peer.release(1);
    assert!(injector.is_armed());
    write(&mut victim, message(1, 8), &[1]).unwrap();
    victim.settle().unwrap();
    assert!(!injector.is_armed());
    assert_eq!(injector.take_steps(), [Step::Receive, Step::Release, Step::Write, Step::Settle]);
    assert_eq!(peer.receive(message(1, 8), 0), Err(Stall::Mismatch(0)));
}

#[test]
fn a_stalled_rank_is_present_and_goes_on_when_it_is_resumed() {
    let (injector, [mut victim, mut peer]) = doom(0, Fault::Stall(Duration::MAX), false);
    let writer = thread::spawn(move || write(&mut victim, message(0, 8), &[1]));
    while injector.is_armed() {
        thread::yield_now();
    }
    assert_eq!(peer.receive(message(0, 8), 0), Err(Stall::Waiting(0)));
    assert_eq!(peer.inspect(0, 0, &mut []), Presence::Present);
    injector.resume();
    writer.join().unwrap().unwrap();
    assert_eq!(bytes(peer.receive(message(0, 8), 0).unwrap()), [1; 8]);
}

/// Which of many writes stall once for no reason. No sleep after such a stall may last.
fn delayed_writes(seed: u64) -> Vec<u64> {
    let [mut writer, mut reader] = connect(|options| options.delay = Some(seed));
    let (bell, mut delayed) = (writer.bell(), Vec::new());
    for tag in 0..100 {
        let before = bell.arm(1);
        while write(&mut writer, message(tag, 8), &[1]).is_err() {
            delayed.push(tag);
            assert_wakes(|limit| bell.sleep(1, before, limit));
            assert_wakes(|limit| bell.sleep(1, bell.arm(1), limit));
        }
        writer.release(tag + 1);
        reader.release(tag + 1);
    }
    delayed
}

#[test]
fn delays_follow_their_seed() {
    assert_eq!(delayed_writes(1), delayed_writes(1));
    assert_ne!(delayed_writes(1), delayed_writes(2));
}

#[test]
fn delays_let_a_rank_sleep_until_its_message_is_there() {
    let [_writer, mut reader] = connect(|options| options.delay = Some(1));
    let bell = reader.bell();
    let ticket = bell.arm(0);
    for _ in 0..100 {
        assert_eq!(reader.receive(message(0, 8), 0), Err(Stall::Waiting(0)));
        assert!(reader.channels().unwrap().peek_packet(0).is_err());
    }
    assert_eq!(bell.arm(0), ticket);
}

#[test]
fn delays_let_a_writer_sleep_until_its_reader_has_acted() {
    let [mut writer, _reader] =
        connect(|options| (options.delay, options.starve, options.fabric) = (Some(1), true, true));
    for tag in 0..2 {
        while write(&mut writer, message(tag, 8), &[1]).is_err() {}
        writer.release(tag + 1);
    }
    let channels = writer.channels().unwrap();
    for _ in 0..CHANNEL_PACKETS {
        while channels.reserve_packet(1, 0).is_err() {}
        channels.post_packet(1, [0; 2], 0);
    }
    let bell = writer.bell();
    // The first ticket ends the sleep after the last delay.
    let [_, ticket] = [(); 2].map(|()| bell.arm(1));
    for _ in 0..100 {
        assert_eq!(writer.reserve(message(2, 8), &[1]), Err(Stall::Waiting(1)));
        assert_eq!(writer.settle(), Err(Stall::Waiting(1)));
        assert!(writer.channels().unwrap().reserve_packet(1, 0).is_err());
    }
    assert_eq!(bell.arm(1), ticket);
}

#[test]
fn delays_never_name_a_rank_that_has_left() {
    let [mut writer, mut reader] = connect(|options| options.delay = Some(1));
    reader.close();
    for tag in 0..50 {
        write(&mut writer, message(tag, 8), &[1]).unwrap();
        writer.release(tag + 1);
    }
}

fn assert_refused(connectors: [LoopbackConnector; 3], text: &str) {
    thread::scope(|scope| {
        for (rank, (connector, mut end)) in connectors.iter().zip(thread_exchanges(3)).enumerate() {
            scope.spawn(move || {
                let error = connector.connect(&Group::new(rank, vec![0, 1, 2]), &mut end).err();
                assert!(matches!(error, Some(ConnectError::Refused { .. })));
                assert_eq!(error.unwrap().to_string(), text);
            });
        }
    });
}

#[test]
fn all_ranks_hear_of_a_refusal() {
    let [ours, stranger] = [(); 2].map(|()| LoopbackConnector::new(Options::default()));
    let text = "rank 1: its loopback connector is not a clone of rank 0's";
    assert_refused([ours.clone(), stranger, ours], text);

    let mut options = Options::default();
    options.round_bytes = 63;
    let tiny = LoopbackConnector::new(options);
    let text = "rank 0: round_bytes is 63; set it to 64 or more";
    assert_refused([tiny.clone(), tiny.clone(), tiny], text);
}
