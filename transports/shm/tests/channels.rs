//! The memory that channels take. These tests have a process to themselves, since they look at its
//! descriptors and lower its limits.

use allfold_shm::{Shm, ShmConnector};
use allfold_transport::{
    Channels, Connector, Group, PACKET_BYTES, Poll, Stall, Transport, thread_exchanges,
};
use nix::sys::resource::{Resource::RLIMIT_FSIZE, getrlimit, setrlimit};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, PoisonError};

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn connect(connectors: [ShmConnector; 2]) -> [Shm; 2] {
    let mut ends = thread_exchanges(2).into_iter().enumerate();
    let threads = connectors.map(|connector| {
        let (rank, mut exchange) = ends.next().unwrap();
        std::thread::spawn(move || connector.connect(&Group::new(rank, vec![0, 1]), &mut exchange))
    });
    threads.map(|thread| thread.join().unwrap().unwrap())
}

/// The job's first region, which is the only one that stays open.
fn file() -> Metadata {
    let mut open = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_region = |target: std::path::PathBuf| target.starts_with("/dev/shm");
    fs::metadata(open.find(|link| fs::read_link(link).is_ok_and(is_region)).unwrap()).unwrap()
}

fn is_roomy() -> bool {
    let folder = nix::sys::statvfs::statvfs("/dev/shm").unwrap();
    folder.blocks() == 0 || folder.blocks_available() * folder.fragment_size() >= 4 << 30
}

/// What a channel with long packets holds: a long ring and its pair slots, or else a short ring.
fn full_kib() -> usize {
    if is_roomy() { 1024 + 256 } else { 128 }
}

fn write(end: &mut Shm, reader: usize, len: usize) -> Poll<()> {
    end.reserve_packet(reader, len).map(|_| end.post_packet(reader, [0; 2], len))
}

#[test]
fn a_channel_grows_only_while_its_reader_lags_and_is_freed_by_its_last_end() {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let job = connect(Default::default());
    let before = file();
    let assert_takes = |kib: u64| {
        let bytes = (file().blocks() - before.blocks()) * 512;
        assert_eq!(bytes, (kib << 10).next_multiple_of(before.blksize()));
    };
    let [mut writer, mut reader] = connect(job.each_ref().map(Shm::connector));
    assert_eq!(reader.peek_packet(0).err(), Some(Stall::Waiting(0)));
    assert_takes(0);
    for (len, kib) in [(40, 17), (41, 17 + 16), (4032, 17 + 16)] {
        for _ in 0..1000 {
            write(&mut writer, 1, len).unwrap();
            reader.peek_packet(0).unwrap();
            reader.pop_packet(0);
        }
        assert_takes(kib);
    }
    while write(&mut writer, 1, PACKET_BYTES).is_ok() {}
    drop(writer);
    assert_takes(17 + full_kib() as u64);
    // A channel to a rank that has left is freed by its writer alone.
    write(&mut reader, 0, 0).unwrap();
    drop(reader);
    assert_takes(0);

    let [mut writer, reader] = connect(job.each_ref().map(Shm::connector));
    write(&mut writer, 1, 0).unwrap();
    drop((writer, reader));
    assert_takes(0);
}

#[test]
fn long_packets_that_go_both_ways_share_their_slots() {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut ends, before) = (connect(Default::default()), file());
    for turn in 0..100 {
        let (writer, reader) = (turn % 2, 1 - turn % 2);
        for packet in 0..3 {
            let slot = ends[writer].reserve_packet(reader, PACKET_BYTES).unwrap();
            // SAFETY: the slot has so many bytes.
            unsafe { slot.write_bytes((turn + packet) as u8, PACKET_BYTES) };
            ends[writer].post_packet(reader, [0; 2], PACKET_BYTES);
        }
        for packet in 0..3 {
            // SAFETY: the payload is valid until the pop.
            let payload = unsafe { ends[reader].peek_packet(writer).unwrap().payload.as_ref() };
            assert_eq!(payload, [(turn + packet) as u8; PACKET_BYTES]);
            ends[reader].pop_packet(writer);
        }
    }
    // Two heads, and either three pair slots or two short rings.
    let kib = (file().blocks() - before.blocks()) / 2;
    let payload_kib = if is_roomy() { 3 * 32 } else { 2 * 128 };
    assert!((payload_kib..payload_kib + 200).contains(&kib), "{kib} KiB");
}

#[test]
fn a_rank_has_at_most_eight_long_rings() {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let job = connect(Default::default());
    let fill = || {
        let mut ends = connect(job.each_ref().map(Shm::connector));
        let packets = (0..).take_while(|_| write(&mut ends[0], 1, PACKET_BYTES).is_ok()).count();
        ((packets * PACKET_BYTES) >> 10, ends)
    };
    let (long, mut all) = (full_kib(), Vec::from_iter((0..10).map(|_| fill())));
    assert_eq!(
        Vec::from_iter(all.iter().map(|&(kib, _)| kib)),
        [&[long; 8][..], &[128; 2]].concat()
    );
    all.remove(0);
    assert_eq!(fill().0, long);
}

#[test]
fn a_limit_on_file_sizes_fails_a_channel_and_is_named() {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let (soft, hard) = getrlimit(RLIMIT_FSIZE).unwrap();
    for is_open in [false, true] {
        let [mut writer, _reader] = connect(Default::default());
        if is_open {
            write(&mut writer, 1, 0).unwrap();
        }
        setrlimit(RLIMIT_FSIZE, file().len(), hard).unwrap();
        let outcome = write(&mut writer, 1, PACKET_BYTES);
        setrlimit(RLIMIT_FSIZE, soft, hard).unwrap();
        let failure = writer.failure().unwrap();
        assert_eq!(outcome, Err(Stall::Failed));
        assert!(failure.contains("with rank 1") && failure.contains("`ulimit -f`"), "{failure}");
    }
}
