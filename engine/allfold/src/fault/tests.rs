//! The detector, with all peers simulated in virtual time.

use super::simulation::Injection::*;
use super::simulation::{Injection, Outcome, Pattern, Scenario};
use crate::base::ErrorKind::{self, Died, Left, Mismatch, TimedOut, Transport};
use allfold_transport::Rank;
use std::ops::RangeBounds;
use std::time::Duration;

const NEVER: Duration = Duration::from_secs(1 << 30);
const SILENCE: Duration = Duration::from_secs(2);
const LARGE: usize = 4096;
const RANKS_OF_A_NODE: usize = 256;

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A butterfly on a network, with no time-out.
fn scenario(size: usize, injections: &[(Rank, Injection)]) -> Scenario {
    Scenario {
        size,
        pattern: Pattern::Butterfly,
        latency: Some(ms(5)),
        lists_departures: true,
        timeout: Duration::MAX,
        silence: SILENCE,
        injections: injections.to_vec(),
        seed: 0,
    }
}

/// The outcomes of `scenario` on a network, and in shared memory with as many ranks as a node has.
fn on_both_media(scenario: Scenario) -> impl Iterator<Item = Vec<Outcome>> {
    let media = [(scenario.latency, scenario.size), (None, scenario.size.min(RANKS_OF_A_NODE))];
    let run = move |(latency, size)| Scenario { latency, size, ..scenario.clone() }.run(ms(20_000));
    media.into_iter().map(run)
}

#[track_caller]
fn assert_all_succeed(outcomes: &[Outcome]) {
    for (rank, outcome) in outcomes.iter().enumerate() {
        assert!(matches!(outcome.end, Some((_, Ok(())))), "rank {rank}: {outcome:?}");
    }
}

/// Asserts that all ranks but those in `excused` fail at a time in `when`, and name `culprits` in any order.
#[track_caller]
fn assert_all_fail(
    outcomes: &[Outcome],
    excused: impl Fn(Rank) -> bool,
    (kind, culprits): (ErrorKind, &[Rank]),
    when: impl RangeBounds<Duration>,
) {
    for (rank, outcome) in outcomes.iter().enumerate().filter(|&(rank, _)| !excused(rank)) {
        let Some((time, Err(error))) = &outcome.end else { panic!("rank {rank}: {outcome:?}") };
        let mut named = Vec::from_iter(error.culprits().iter().map(|culprit| culprit.rank));
        named.sort_unstable();
        assert_eq!((error.kind(), &named[..]), (kind, culprits), "rank {rank}: {error}");
        assert!(when.contains(time), "rank {rank} failed at {time:?}: {error}");
    }
}

#[test]
fn a_late_rank_is_no_fault_and_each_waiting_rank_watches_one_peer() {
    for size in [16, LARGE] {
        for outcomes in on_both_media(scenario(size, &[(5, EntersAt(SILENCE + ms(500)))])) {
            assert_all_succeed(&outcomes);
            // Four checks in the first 100 ms, then ten a second, and a few in the other rounds.
            assert!(outcomes.iter().all(|outcome| outcome.inspections <= 32));
            assert!(outcomes.iter().all(|outcome| outcome.asked.len() <= size.ilog2() as usize));
        }
    }
}

#[test]
fn a_death_is_named_within_a_second_though_no_waiting_rank_awaits_the_dead_one() {
    // Only rank 6 would wait for rank 7, and rank 6 is late.
    let injections = [(6, EntersAt(NEVER)), (7, EntersAt(NEVER)), (7, DiesAt(ms(300)))];
    let mut scenario = scenario(LARGE, &injections);
    for (pattern, excused) in [(Pattern::Butterfly, 6..8), (Pattern::Chain, 0..8)] {
        scenario.pattern = pattern;
        for outcomes in on_both_media(scenario.clone()) {
            assert_all_fail(
                &outcomes,
                |rank| excused.contains(&rank),
                (Died, &[7]),
                ms(300)..ms(1300),
            );
        }
    }
}

#[test]
fn a_rank_that_dies_after_doing_its_part_is_not_blamed() {
    let injections = [(0, DiesAt(ms(100))), (2, EntersAt(ms(5000)))];
    for outcomes in on_both_media(Scenario { pattern: Pattern::Chain, ..scenario(8, &injections) })
    {
        assert_all_succeed(&outcomes);
    }
}

#[test]
fn a_rank_that_leaves_without_calling_is_named_unless_another_has_died() {
    for outcomes in on_both_media(scenario(LARGE, &[(9, LeavesWithoutCalling)])) {
        assert_all_fail(&outcomes, |rank| rank == 9, (Left, &[9]), ..ms(200));
    }
    let injections = [(1, LeavesWithoutCalling), (3, EntersAt(NEVER)), (3, DiesAt(ms(0)))];
    let outcomes = Scenario { latency: None, ..scenario(4, &injections) }.run(NEVER);
    assert_all_fail(&outcomes, |rank| rank % 2 == 1, (Died, &[3]), ..ms(200));
}

#[test]
fn a_mismatch_is_found_though_no_message_meets() {
    for outcomes in on_both_media(scenario(LARGE, &[(0, MakesAnotherCall)])) {
        for outcome in outcomes {
            let Some((time, Err(error))) = &outcome.end else { panic!("{outcome:?}") };
            // Any of rank 0's partners may be the one that is compared with it.
            assert_eq!((error.kind(), error.culprits()[1].rank), (Mismatch, 0), "{error}");
            assert!(*time < ms(200));
        }
    }
}

#[test]
fn a_broken_connection_names_both_ends_within_the_silence() {
    let one_way = [(12, CutFrom(13, NEVER))];
    let both_ways = [(12, CutFrom(13, NEVER)), (13, CutFrom(12, NEVER))];
    for (size, injections) in [(LARGE, &both_ways[..]), (16, &one_way[..])] {
        let outcomes = scenario(size, injections).run(NEVER);
        // The even ranks never need rank 13 again.
        let is_unaffected = |rank| injections.len() == 1 && rank % 2 == 0;
        assert_all_fail(&outcomes, is_unaffected, (Transport, &[12, 13]), SILENCE / 2..SILENCE);
    }
}

#[test]
fn a_short_outage_is_survived() {
    let until = SILENCE * 3 / 4;
    assert_all_succeed(
        &scenario(64, &[(12, CutFrom(13, until)), (13, CutFrom(12, until))]).run(NEVER),
    );
}

/// Such a transport may queue a message behind those for a late rank.
#[test]
fn without_a_list_of_departures_a_slow_message_is_no_fault_and_a_death_is_still_found() {
    let run =
        |injections| Scenario { lists_departures: false, ..scenario(4, injections) }.run(NEVER);
    let slow = [(0, CutFrom(1, 5 * SILENCE)), (1, CutFrom(0, 5 * SILENCE))];
    assert_all_succeed(&run(&slow));
    let death = [(2, EntersAt(NEVER)), (3, EntersAt(NEVER)), (3, DiesAt(ms(300)))];
    assert_all_fail(&run(&death), |rank| rank >= 2, (Died, &[3]), ms(300)..ms(1300));
}

/// With manual progress, the message of a rank that computes stays in that rank's send queue.
#[test]
fn a_message_that_waits_for_its_writer_s_next_call_is_not_lost() {
    let until = 5 * SILENCE;
    let injections = [(0, CutFrom(1, until)), (1, CutFrom(0, until)), (0, Stops(ms(500), until))];
    assert_all_succeed(&scenario(2, &injections).run(NEVER));
}

#[test]
fn a_time_out_names_the_absent_rank_at_the_end_of_any_chain_and_asks_few() {
    for (pattern, size, timeout) in
        [(Pattern::Butterfly, LARGE, ms(1500)), (Pattern::Chain, 256, ms(3000))]
    {
        let scenario = Scenario { pattern, timeout, ..scenario(size, &[(0, EntersAt(NEVER))]) };
        for outcomes in on_both_media(scenario) {
            assert_all_fail(
                &outcomes,
                |rank| rank == 0,
                (TimedOut, &[0]),
                timeout..timeout + ms(200),
            );
            assert!(outcomes.iter().all(|outcome| outcome.asked.len() <= 48));
        }
    }
}

/// Otherwise every rank of the job would connect to the late one.
#[test]
fn a_long_time_out_asks_the_absent_rank_only_from_its_neighbours() {
    let scenario = Scenario { timeout: ms(7000), ..scenario(256, &[(0, EntersAt(NEVER))]) };
    let outcomes = scenario.run(NEVER);
    assert_all_fail(&outcomes, |rank| rank == 0, (TimedOut, &[0]), ..);
    assert!(outcomes.iter().filter(|outcome| outcome.asked.contains(&0)).count() <= 8 + 16);
}

#[test]
fn a_time_out_names_the_rank_that_has_stopped_and_not_those_that_wait_for_it() {
    let injections = [(40, EntersAt(ms(1000))), (41, Stops(ms(500), NEVER))];
    for outcomes in on_both_media(Scenario { timeout: ms(3000), ..scenario(256, &injections) }) {
        // Rank 41 has sent its first message, which is all that the even ranks need of it.
        assert_all_fail(&outcomes, |rank| rank == 41 || rank % 2 == 0, (TimedOut, &[41]), ..);
    }
}

#[test]
fn a_time_out_lists_all_absent_ranks_of_a_small_job() {
    let injections = [2, 5, 15].map(|rank| (rank, EntersAt(NEVER)));
    for outcomes in on_both_media(Scenario { timeout: ms(1000), ..scenario(16, &injections) }) {
        assert_all_fail(&outcomes, |rank| [2, 5, 15].contains(&rank), (TimedOut, &[2, 5, 15]), ..);
    }
}

#[test]
fn a_job_that_is_suspended_as_a_whole_neither_times_out_nor_finds_a_broken_connection() {
    let mut injections = Vec::from_iter((0..8).map(|rank| (rank, Stops(ms(200), ms(15_000)))));
    injections.push((3, CutFrom(2, ms(15_200))));
    assert_all_succeed(&Scenario { timeout: ms(1000), ..scenario(8, &injections) }.run(NEVER));
}

/// Delays of any kind are no fault. A death or a cut on top of them leaves no rank waiting, and no rank
/// blames a healthy one.
#[test]
fn random_delays_raise_no_alarm_and_hide_no_fault() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = 1 << random.u32(1..6);
        let mut injections = Vec::new();
        for _ in 0..random.usize(0..6) {
            let (rank, time) = (random.usize(..size), ms(random.u64(..3000)));
            let injection = match random.u8(..3) {
                0 => EntersAt(time),
                1 => Stops(time, time + ms(random.u64(..5000))),
                _ => CutFrom(rank ^ 1, time / 3),
            };
            injections.push((rank, injection));
        }
        let pattern = [Pattern::Butterfly, Pattern::Chain][random.usize(..2)];
        let latency = random.bool().then(|| ms(random.u64(1..250)));
        let delayed = Scenario { pattern, latency, seed, ..scenario(size, &injections) };
        assert_all_succeed(&delayed.run(NEVER));

        let (victim, death) = (random.usize(..size), DiesAt(ms(random.u64(..500))));
        let faults = [
            (Died, death, vec![victim]),
            (Transport, CutFrom(victim ^ 1, NEVER), vec![victim, victim ^ 1]),
        ];
        for (kind, injection, culprits) in faults {
            let mut faulty = delayed.clone();
            faulty
                .injections
                .retain(|(_, injection)| kind == Transport || !matches!(injection, CutFrom(..)));
            faulty.injections.push((victim, injection));
            for (rank, outcome) in faulty.run(ms(60_000)).iter().enumerate() {
                match &outcome.end {
                    Some((_, Err(error))) => {
                        let named =
                            Vec::from_iter(error.culprits().iter().map(|culprit| culprit.rank));
                        assert_eq!(
                            (error.kind(), &named),
                            (kind, &culprits),
                            "{faulty:?}: {error}"
                        );
                    }
                    Some((_, Ok(()))) => {}
                    None => {
                        assert!(kind == Died && rank == victim, "rank {rank} hangs in {faulty:?}")
                    }
                }
            }
        }
    }
}
