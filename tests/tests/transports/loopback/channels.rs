//! Channels hold no more than they must, and the injector reaches their steps.

use super::common::connect;
use allfold_loopback::{Fault, Injector, Loopback, Step};
use allfold_transport::{CHANNEL_BYTES, CHANNEL_PACKETS, Channels, PACKET_BYTES, Poll, Stall};

fn write(end: &mut Loopback, reader: usize, len: usize) -> Poll<()> {
    end.reserve_packet(reader, len).map(|_| end.post_packet(reader, [0; 2], len))
}

#[test]
fn a_channel_has_the_least_capacity() {
    for (count, len) in [(CHANNEL_PACKETS, 0), (CHANNEL_BYTES / PACKET_BYTES, PACKET_BYTES)] {
        let [mut writer, _reader] = connect(|_| ());
        (0..count).for_each(|_| write(&mut writer, 1, len).unwrap());
        assert_eq!(write(&mut writer, 1, 1), Err(Stall::Waiting(1)));
    }
}

#[test]
fn each_packet_is_one_step_at_which_a_rank_can_die() {
    let injector = Injector::new(100);
    let [mut victim, mut peer] = connect(|options| options.injector = Some(injector.clone()));
    assert_eq!(victim.peek_packet(1).err(), Some(Stall::Waiting(1)));
    write(&mut peer, 0, 8).unwrap();
    (0..2).for_each(|_| _ = victim.peek_packet(1).unwrap());
    write(&mut victim, 1, 8).unwrap();
    assert_eq!(injector.take_steps(), [Step::Receive, Step::Write]);

    injector.arm(0, Fault::Kill);
    write(&mut victim, 1, 8).unwrap();
    assert_eq!(victim.flush_packets(1), Err(Stall::Failed));
    peer.peek_packet(0).unwrap();
    peer.pop_packet(0);
    assert_eq!(peer.peek_packet(0).err(), Some(Stall::Waiting(0)));
}
