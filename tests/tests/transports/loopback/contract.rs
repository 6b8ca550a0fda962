//! Each breach of the contract panics, and names the rule.

use super::common::{connect, expect, message, send, write};
use allfold_loopback::Loopback;
use allfold_transport::{Channels, MAX_FAN, PACKET_BYTES, Poll, Transport};
use std::ptr::NonNull;

const ROUND_BYTES: usize = 100;

fn ranks(fabric: bool) -> [Loopback; MAX_FAN + 2] {
    connect(|options| (options.fabric, options.round_bytes) = (fabric, ROUND_BYTES))
}

/// A stall ends the test without a panic, and so fails it.
macro_rules! breaches {
    (fabric = $fabric:literal; $($name:ident, $text:literal, |$ranks:ident| $body:block)*) => {$(
        #[test]
        #[should_panic(expected = $text)]
        fn $name() {
            let body = |$ranks: &mut [Loopback]| -> Poll<()> { $body Ok(()) };
            let _ = body(&mut ranks($fabric));
        }
    )*};
}

breaches! {
    fabric = false;

    long_packet, "a packet of 32769 bytes is too long", |ranks| {
        ranks[0].reserve_packet(1, PACKET_BYTES + 1)?;
    }
    call_before_post_packet, "ring between reserve_packet and post_packet", |ranks| {
        ranks[0].reserve_packet(1, 8)?;
        ranks[0].ring();
    }
    post_of_another_packet, "post_packet without reserve, of 9 bytes to rank 1", |ranks| {
        ranks[0].reserve_packet(1, 8)?;
        ranks[0].post_packet(1, [0; 2], 9);
    }
    pop_without_peek, "pop_packet without peek, from rank 1", |ranks| {
        ranks[0].pop_packet(1);
    }
    too_many_readers, "rank 0 broke the transport contract: tag 0 has 17 readers", |ranks| {
        write(&mut ranks[0], message(0, 1), &Vec::from_iter(1..=MAX_FAN + 1))?;
    }
    repeated_reader, "names reader 1 twice", |ranks| {
        write(&mut ranks[0], message(0, 1), &[1, 2, 1])?;
    }
    unknown_reader, "there is no rank 18", |ranks| {
        write(&mut ranks[0], message(0, 1), &[18])?;
    }
    write_to_itself, "itself as a peer", |ranks| {
        write(&mut ranks[0], message(0, 1), &[0])?;
    }
    read_from_itself, "itself as a peer", |ranks| {
        ranks[0].receive(message(0, 1), 0)?;
    }
    too_many_writes, "wrote more than 16 messages", |ranks| {
        for tag in 0..=MAX_FAN {
            write(&mut ranks[0], message(tag as u64, 1), &[tag + 1])?;
        }
    }
    too_many_slots, "more slots than two rounds", |ranks| {
        for tag in 0..=2 * MAX_FAN as u64 {
            ranks[0].reserve(message(tag, 1), &[1])?;
        }
    }
    too_many_reads, "read more than 16 messages", |ranks| {
        for writer in 1..=MAX_FAN + 1 {
            write(&mut ranks[writer], message(0, 1), &[0])?;
            ranks[0].receive(message(0, 1), writer)?;
        }
    }
    two_reads_from_one_writer, "read from rank 0 twice", |ranks| {
        write(&mut ranks[0], message(0, 1), &[1])?;
        ranks[1].receive(message(0, 1), 0)?;
        ranks[1].receive(message(1, 1), 0)?;
    }
    message_too_long, "101 bytes in a round", |ranks| {
        ranks[0].reserve(message(0, ROUND_BYTES + 1), &[1])?;
    }
    round_too_long, "101 bytes in a round", |ranks| {
        write(&mut ranks[0], message(0, ROUND_BYTES), &[1])?;
        write(&mut ranks[0], message(1, 1), &[2])?;
    }
    round_too_wide, "tag 0 lies outside the round", |ranks| {
        write(&mut ranks[0], message(0, 1), &[1])?;
        ranks[0].release(MAX_FAN as u64 + 1);
    }
    post_before_its_round, "tag 1 lies outside the round", |ranks| {
        write(&mut ranks[0], message(1, 1), &[1])?;
        ranks[0].release(1);
    }
    slot_never_posted, "holds a slot for tag 0", |ranks| {
        ranks[0].reserve(message(0, 1), &[1])?;
        ranks[0].release(1);
    }
    reused_tag, "reused tag 0", |ranks| {
        write(&mut ranks[0], message(0, 1), &[1])?;
        write(&mut ranks[0], message(0, 1), &[2])?;
    }
    write_below_release, "wrote tag 4, below the released tag 5", |ranks| {
        ranks[0].release(5);
        write(&mut ranks[0], message(4, 1), &[1])?;
    }
    receive_below_release, "asked for tag 4, below the released tag 5", |ranks| {
        ranks[0].release(5);
        ranks[0].receive(message(4, 1), 1)?;
    }
    release_going_back, "release(4) goes back", |ranks| {
        ranks[0].release(5);
        ranks[0].release(4);
    }
    post_without_reserve, "post without reserve", |ranks| {
        ranks[0].reserve(message(0, 1), &[1])?;
        ranks[0].post(message(0, 1), &[2]);
    }
    lengths_differ, "is 2 bytes here and 1 at rank 0", |ranks| {
        write(&mut ranks[0], message(0, 1), &[1])?;
        ranks[1].receive(message(0, 2), 0)?;
    }
    send_without_direct, "send without DIRECT", |ranks| {
        send(&mut ranks[0], 0, 8)?;
    }
    call_after_close, "ring after close", |ranks| {
        ranks[0].close();
        ranks[0].ring();
    }
}

breaches! {
    fabric = true;

    data_not_attached, "data of tag 0 lies outside the attached regions", |ranks| {
        send(&mut ranks[0], 0, 7)?;
    }
    landing_not_attached, "landing of tag 0 lies outside the attached regions", |ranks| {
        let mut byte = [0_u8];
        let region = NonNull::from(&mut byte[..]);
        ranks[0].attach(&[region]);
        ranks[0].detach();
        // SAFETY: the byte is valid for the only call that follows.
        unsafe { ranks[0].expect(message(0, 1), 1, Some(region.cast())) }?;
    }
    receive_without_expect, "receive without expect", |ranks| {
        ranks[0].receive(message(0, 1), 1)?;
    }
    expect_twice, "expected rank 1 twice", |ranks| {
        expect(&mut ranks[0], message(0, 1), 1)?;
        expect(&mut ranks[0], message(0, 1), 1)?;
    }
    attach_twice, "attach without detach", |ranks| {
        ranks[0].attach(&[]);
        ranks[0].attach(&[]);
    }
    detach_before_settle, "detach with unsettled sends", |ranks| {
        send(&mut ranks[0], 0, 8)?;
        ranks[0].detach();
    }
}
