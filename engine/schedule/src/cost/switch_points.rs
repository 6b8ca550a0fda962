//! Finds the counts at which a choice changes. `tests/schedules` includes this file, and so runs its tests.

use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

/// A switch point lies within a sixteenth of the lower power of two of where the model puts it.
/// Each further bisection would halve that error, and slow a communicator's first calls.
const BISECTIONS: u32 = 4;

/// The power of two whose choice `count` gets, and the counts around that get the same choice. The
/// range is not followed beyond the first power of two from `reach` on.
pub(super) fn range_around<C: Copy + PartialEq>(
    count: usize,
    reach: usize,
    mut choice_at: impl FnMut(usize) -> C,
) -> (usize, RangeInclusive<usize>) {
    const GREATEST: usize = 1 << (usize::BITS - 1);
    // Each power of two is compared with both its neighbours, and a choice prices every algorithm.
    let mut known = FxHashMap::default();
    let mut choice_at = |count| *known.entry(count).or_insert_with(|| choice_at(count));
    // If twice `power` has another choice: the last count that gets the choice of `power`.
    let mut switch_after = |power: usize| {
        let choice = choice_at(power);
        let steps = (1..=BISECTIONS).map(|halvings| power >> halvings).filter(|&step| step > 0);
        (power < GREATEST && choice_at(2 * power) != choice).then(|| {
            steps.fold(power, |last, step| {
                last + step * usize::from(choice_at(last + step) == choice)
            })
        })
    };
    let mut power = count.min(GREATEST).next_power_of_two();
    if power > 1 && switch_after(power / 2).is_some_and(|last| count <= last) {
        power /= 2;
    }
    let mut below = (0..power.ilog2()).rev().map(|exponent| 1 << exponent);
    let start = below.find_map(&mut switch_after).map_or(0, |last| last + 1);
    let mut above = (power.ilog2()..usize::BITS).map(|exponent| 1 << exponent);
    let end = above.find_map(|power| match power {
        GREATEST => Some(usize::MAX),
        _ if power >= reach => Some(power),
        _ => switch_after(power),
    });
    (power, start..=end.expect("the greatest power ends the search"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_point_is_found_to_a_sixteenth() {
        for switch in [1, 2, 3, 5, 31, 32, 33, 1000, 1024, 1025, 2047, 1 << 40] {
            let choice_at = |count| count > switch;
            let (_, short) = range_around(0, usize::MAX, choice_at);
            let (_, long) = range_around(usize::MAX, usize::MAX, choice_at);
            assert_eq!((*short.start(), *long.end()), (0, usize::MAX));
            assert_eq!(short.end() + 1, *long.start());
            assert!((switch - switch / 16..=switch).contains(short.end()), "{short:?}");
        }
    }

    #[test]
    fn the_model_is_asked_once_for_each_count() {
        let mut asked = Vec::new();
        range_around(100, 1 << 17, |count| {
            asked.push(count);
            count > 1000
        });
        let distinct = std::collections::BTreeSet::from_iter(&asked);
        assert_eq!(asked.len(), distinct.len(), "{asked:?}");
    }

    /// Ranks ask for different counts first, if only some of them prepare a persistent call.
    #[test]
    fn every_count_of_a_range_gets_its_choice_whichever_count_is_asked_for() {
        let erratic = |count: usize| count * count / 7 % 3;
        let choices: [fn(usize) -> usize; 3] = [erratic, |count| count / 100, |_| 0];
        for choice_at in choices {
            let around = |count| range_around(count, 2 * count + 1, choice_at);
            let chosen = Vec::from_iter((0..=2048).map(|count| choice_at(around(count).0)));
            for count in 0..600 {
                let (_, counts) = around(count);
                assert!(counts.contains(&count), "{count} is not in {counts:?}");
                assert!(chosen[counts].iter().all(|&choice| choice == chosen[count]));
                assert!(!count.is_power_of_two() || chosen[count] == choice_at(count));
            }
        }
    }
}
