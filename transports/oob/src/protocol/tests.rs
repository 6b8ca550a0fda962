use super::liveness::{Cause, LinkEvent, Liveness};
use super::simulation::{Job, SILENCE, State, WORLD};
use super::{KEPT_BOARDS, Loss, Members, Message, Protocol};
use allfold_transport::Presence::{Left, Lost, Present};
use allfold_transport::support::SharedBoard;
use allfold_transport::{Presence, Rank};
use std::time::{Duration, Instant};

/// Enough for news to cross a job, and well within the half second that `Transport::departed` allows.
const MOMENT: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);

/// Jobs of several sizes, each with several seeds for its delays.
fn jobs() -> impl Iterator<Item = Job> {
    [2, 3, 7, 16, 45].into_iter().flat_map(|size| (0..5).map(move |seed| Job::new(size, seed)))
}

/// Every other running rank has this view of `peer`, and lists no other rank as departed.
#[track_caller]
fn assert_seen(job: &Job, peer: Rank, view: (Presence, u64)) {
    let departed = if view.0 == Present { vec![] } else { vec![peer] };
    for rank in job.running().filter(|&rank| rank != peer) {
        assert_eq!(job.view(rank, peer), view, "rank {rank} of {}", job.ranks.len());
        assert_eq!(job.ranks[rank].departed(WORLD), departed, "rank {rank}");
    }
}

fn inquire(job: &mut Job, rank: Rank, peer: Rank) -> bool {
    job.with(rank, |protocol| protocol.inquire(WORLD, peer))
}

#[test]
fn an_inquiry_is_sent_once_and_answered_with_the_current_board() {
    for mut job in jobs() {
        for peer in 1..job.ranks.len() {
            for word in [7, 8] {
                job.write(peer, word);
                assert!(inquire(&mut job, 0, peer) && !inquire(&mut job, 0, peer));
                assert!(job.ranks[0].is_in_doubt(WORLD, peer));
                job.run(MOMENT);
                assert_eq!(job.view(0, peer), (Present, word));
                assert!(!job.ranks[0].is_in_doubt(WORLD, peer));
            }
        }
        assert!(job.is_quiet() && job.sent[0] == 2 * (job.ranks.len() - 1));
    }
}

#[test]
fn an_alarm_reaches_all_ranks_though_its_rank_exits_at_once() {
    for mut job in jobs() {
        job.write(1, 7);
        job.with(1, |protocol| protocol.raise_alarm(WORLD, false));
        job.set_state(1, State::Ended);
        job.run(MOMENT);
        assert_seen(&job, 1, (Left, 7));
    }
}

#[test]
fn a_death_becomes_known_to_all_ranks_and_then_nothing_is_sent() {
    for mut job in jobs() {
        job.set_state(1, State::Ended);
        job.run(MOMENT);
        assert_seen(&job, 1, (Lost, 0));
        assert!(job.is_quiet());
    }
}

#[test]
fn a_rank_that_leaves_and_exits_is_not_taken_for_dead() {
    for mut job in jobs() {
        job.write(1, 7);
        job.with(1, |protocol| protocol.leave(WORLD));
        job.set_state(1, State::Ended);
        job.run(MOMENT);
        assert_seen(&job, 1, (Left, 7));
    }
}

#[test]
fn an_unplugged_host_is_lost_after_the_silence_and_no_sooner_and_may_come_back() {
    for mut job in jobs() {
        job.set_state(1, State::Unplugged);
        job.run(SILENCE - MOMENT);
        assert_seen(&job, 1, (Present, 0));
        job.run(3 * MOMENT);
        assert_seen(&job, 1, (Lost, 0));
        job.set_state(1, State::Running);
        job.write(1, 7);
        job.run(4 * SECOND);
        for rank in (0..job.ranks.len()).filter(|&rank| rank != 1) {
            inquire(&mut job, rank, 1);
        }
        job.run(MOMENT);
        assert!(job.running().all(|rank| rank == 1 || job.view(rank, 1) == (Present, 7)));
    }
}

#[test]
fn after_an_outage_only_a_peer_that_has_shown_its_board_again_is_known_to_have_ended() {
    let mut job = Job::new(4, 0);
    job.set_state(3, State::Ended);
    job.run(MOMENT);
    job.set_state(0, State::Unplugged);
    job.run(2 * SILENCE);
    job.set_state(0, State::Running);
    job.run(4 * SECOND);
    inquire(&mut job, 0, 1);
    job.run(MOMENT);
    [1, 2].into_iter().for_each(|rank| job.set_state(rank, State::Ended));
    job.run(MOMENT);
    assert_eq!(job.ranks[0].departed(WORLD), [1, 2, 3]);
    assert_eq!([1, 2, 3].map(|peer| job.ranks[0].has_ended(WORLD, peer)), [true, false, true]);
}

#[test]
fn a_shorter_outage_loses_nobody() {
    for mut job in jobs() {
        job.set_state(1, State::Unplugged);
        job.run(SILENCE - 3 * SECOND);
        job.set_state(1, State::Running);
        for _ in 0..100 {
            job.run(MOMENT);
            assert!(job.running().all(|rank| job.ranks[rank].departed(WORLD).is_empty()));
        }
        assert!(job.is_quiet());
    }
}

#[test]
fn a_stopped_rank_is_never_lost_and_answers_when_it_continues() {
    let mut job = Job::new(7, 0);
    job.write(3, 7);
    job.set_state(3, State::Stopped);
    // Rank 0 must call rank 3, and rank 2 has a link to it.
    assert!(inquire(&mut job, 0, 3) && inquire(&mut job, 2, 3));
    job.run(3 * SILENCE);
    assert_seen(&job, 3, (Present, 0));
    assert!(!inquire(&mut job, 0, 3) && !inquire(&mut job, 2, 3));
    job.set_state(3, State::Running);
    job.run(MOMENT);
    assert_eq!([0, 2].map(|rank| job.view(rank, 3)), [(Present, 7); 2]);
}

#[test]
fn reset_links_are_made_again_and_an_inquiry_that_was_dropped_is_sent_again() {
    for mut job in jobs() {
        let peers = job.peers(0);
        job.write(1, 7);
        peers.iter().for_each(|&peer| job.reset(0, peer));
        assert!(inquire(&mut job, 0, 1));
        job.run(MOMENT);
        assert!(!inquire(&mut job, 0, 1));
        job.run(MOMENT);
        assert_eq!((job.view(0, 1), job.peers(0)), ((Present, 7), peers));
        assert!(job.running().all(|rank| job.ranks[rank].departed(WORLD).is_empty()));
    }
}

#[test]
fn a_rank_has_links_and_sends_messages_in_proportion_to_log_p() {
    const SIZE: usize = 4096;
    let mut job = Job::new(SIZE, 0);
    job.set_state(1000, State::Ended);
    job.run(MOMENT);
    assert_seen(&job, 1000, (Lost, 0));
    let neighbours = 2 * SIZE.ilog2() as usize;
    assert!(job.running().all(|rank| job.peers(rank).len() < neighbours));
    assert!(job.sent.iter().all(|&sent| sent <= neighbours));
}

#[test]
fn departed_ranks_are_counted_in_the_communicator_and_others_are_left_out() {
    let mut job = Job::new(8, 0);
    job.ranks[5].register(2, Members::new(&[6, 5, 1, 2]), SharedBoard::default());
    [1, 3, 6].into_iter().for_each(|rank| job.set_state(rank, State::Ended));
    job.run(MOMENT);
    assert_eq!([WORLD, 2].map(|id| job.ranks[5].departed(id)), [vec![1, 3, 6], vec![0, 2]]);
}

#[test]
fn a_last_board_is_kept_for_inquiries_until_many_later_ones_replace_it() {
    // Rank 3 has no link to ranks 0 and 6.
    let mut job = Job::new(7, 0);
    job.write(3, 7);
    job.with(3, |protocol| protocol.leave(WORLD));
    inquire(&mut job, 0, 3);
    job.run(MOMENT);
    for id in (2..).take(KEPT_BOARDS) {
        job.ranks[3].register(id, Members::new(&[3]), SharedBoard::default());
        job.with(3, |protocol| protocol.leave(id));
    }
    inquire(&mut job, 6, 3);
    job.run(MOMENT);
    assert_eq!([0, 6].map(|rank| job.view(rank, 3)), [(Left, 7), (Lost, 0)]);
}

#[test]
fn a_late_answer_replaces_neither_a_newer_answer_nor_a_last_board() {
    let mut job = Job::new(2, 0);
    let answer = |job: &mut Job, word| {
        job.write(1, word);
        job.ranks[0].inquire(WORLD, 1);
        let (_, inquiry) = job.ranks[0].outgoing.pop().unwrap();
        job.ranks[1].receive(0, inquiry).unwrap()
    };
    let old = answer(&mut job, 7);
    job.ranks[0].receive(1, old.clone());
    let new = answer(&mut job, 8);
    job.ranks[0].receive(1, old.clone());
    assert!(job.ranks[0].is_in_doubt(WORLD, 1));
    [new, old].into_iter().for_each(|report| _ = job.ranks[0].receive(1, report));
    assert_eq!(job.view(0, 1), (Present, 8));

    let late = answer(&mut job, 9);
    job.write(1, 10);
    job.with(1, |protocol| protocol.leave(WORLD));
    job.run(MOMENT);
    job.ranks[0].receive(1, late);
    assert_eq!(job.view(0, 1), (Left, 10));
}

#[test]
fn news_of_a_loss_counts_only_for_a_peer_in_the_job_that_has_no_link() {
    let mut job = Job::new(7, 0);
    for rank in [0, 2, 3, 7] {
        job.with(0, |protocol| protocol.receive(1, Message::Lost { rank, loss: Loss::Ended }));
    }
    assert_eq!(Vec::from_iter(job.ranks[0].liveness.losses.keys()), [&3]);
}

#[test]
fn a_direct_alarm_goes_to_every_member_once() {
    let members = Members::new(&[0, 1, 2, 3]);
    let mut protocol = Protocol::new(2, members.clone(), Duration::MAX);
    protocol.register(WORLD, members, SharedBoard::default());
    (0..2).for_each(|_| protocol.raise_alarm(WORLD, true));
    assert!(matches!(&protocol.outgoing[..], [(to, _)] if *to == [3, 0, 1]));
}

fn news(liveness: &mut Liveness, now: Instant) -> Vec<(Rank, Loss)> {
    std::iter::from_fn(|| liveness.take_news(now)).collect()
}

#[test]
fn each_kind_of_loss_is_passed_on_once_and_an_end_is_final() {
    let (mut liveness, now) = (Liveness::new(Vec::new(), SILENCE), Instant::now());
    for loss in [Loss::Silent, Loss::Ended] {
        [loss, loss, Loss::Silent].into_iter().for_each(|heard| liveness.hear_of_loss(7, heard));
        assert_eq!(news(&mut liveness, now), [(7, loss)]);
    }
    liveness.handle(7, LinkEvent::Reached, now);
    assert!(liveness.is_lost(7));
}

#[test]
fn a_port_that_refuses_is_lost_at_once_and_much_news_takes_its_time() {
    let (mut liveness, now) = (Liveness::new(Vec::new(), SILENCE), Instant::now());
    for peer in 0..100 {
        liveness.handle(peer, LinkEvent::CallFailed(Cause::Refused), now);
        assert!(liveness.is_lost(peer));
    }
    let batches = [0, 0, 1].map(|turn| news(&mut liveness, now + turn * SECOND).len());
    assert_eq!((batches, liveness.needs_ticks()), ([64, 0, 36], false));
}

#[test]
fn a_lack_of_descriptors_is_not_blamed_on_the_peer() {
    let (mut liveness, mut now) = (Liveness::new(vec![7], SILENCE), Instant::now());
    for _ in 0..3 * SILENCE.as_secs() {
        liveness.handle(7, LinkEvent::CannotCall, now);
        now += SECOND;
        assert!(liveness.tick(now) == [7] && !liveness.is_lost(7));
    }
}
