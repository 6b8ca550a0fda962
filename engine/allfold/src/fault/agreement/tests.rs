//! Explores every run of a small group: all orders of the ranks' rounds, a death between any two steps, every
//! choice of who still hears a dead rank, and live ranks that are taken for silent.

use super::*;
use std::collections::HashSet;

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    None,
    /// A rank decides after round 1, whatever it has heard.
    DecidesEarly,
    /// A silent rank counts as ended.
    TrustsSilence,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Member {
    agreement: Agreement,
    verdict: Verdict,
    /// The message of each round so far.
    posted: Vec<Vec<u8>>,
    /// Whether the next step is to post, or else to end the round.
    must_post: bool,
    is_dead: bool,
}

impl Member {
    fn has_ended(&self) -> bool {
        self.is_dead || self.verdict == Verdict::GivenUp
    }

    fn is_running(&self) -> bool {
        !self.has_ended() && (self.must_post || self.verdict == Verdict::Undecided)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct World {
    members: Vec<Member>,
    /// The faults that may still happen.
    deaths: usize,
    wrong_guesses: usize,
}

/// What a rank may get from a peer, and whether that is a wrong guess.
type Choice<'w> = (Rank, Result<&'w [u8], Loss>, bool);

impl World {
    fn choices(&self, rank: Rank, peer: Rank) -> Vec<Choice<'_>> {
        let (round, other) = (self.members[rank].posted.len() - 1, &self.members[peer]);
        let message = other.posted.get(round).map(|message| (peer, Ok(&message[..]), false));
        let is_fenced = other.agreement.loss(rank) == Some(Loss::Silent);
        let loss = match (is_fenced, other.has_ended()) {
            (true, _) => Some((peer, Err(Loss::Silent), false)),
            (_, true) => Some((peer, Err(Loss::Ended), false)),
            _ => None,
        };
        let guess = (self.wrong_guesses > 0).then_some((peer, Err(Loss::Silent), true));
        [message, loss, guess].into_iter().flatten().collect()
    }

    /// The worlds after the next step of `rank`. There are none while it has to wait.
    fn steps(&self, rank: Rank, bug: Bug) -> Vec<Self> {
        let member = &self.members[rank];
        if member.must_post {
            let mut next = self.clone();
            next.members[rank].posted.push(member.agreement.message().to_vec());
            next.members[rank].must_post = false;
            return vec![next];
        }
        let is_awaited = |&peer: &Rank| peer != rank && member.agreement.loss(peer).is_none();
        let mut rounds = vec![Vec::new()];
        for peer in (0..self.members.len()).filter(is_awaited) {
            let extend = |choice| rounds.iter().map(move |round| [&round[..], &[choice]].concat());
            rounds = self.choices(rank, peer).into_iter().flat_map(extend).collect();
        }
        let end = |round: Vec<Choice<'_>>| {
            let mut next = self.clone();
            let guesses = round.iter().filter(|(.., is_guess)| *is_guess).count();
            next.wrong_guesses = self.wrong_guesses.checked_sub(guesses)?;
            let seen = |loss| if bug == Bug::TrustsSilence { Loss::Ended } else { loss };
            let heard = round.into_iter().map(|(peer, heard, _)| (peer, heard.map_err(seen)));
            let member = &mut next.members[rank];
            (member.verdict, member.must_post) = (member.agreement.end_round(heard), true);
            if bug == Bug::DecidesEarly && member.posted.len() == 2 {
                member.verdict = Verdict::Decided;
            }
            Some(next)
        };
        rounds.into_iter().filter_map(end).collect()
    }

    /// The decisions of ranks that have died since count too.
    fn check(&self, is_guessing: bool) -> Result<(), &'static str> {
        let size = self.members.len();
        let decided = (0..size).filter(|&rank| self.members[rank].verdict == Verdict::Decided);
        let mut outcomes = decided.map(|rank| (rank, self.members[rank].agreement.outcome()));
        if !is_guessing && self.members.iter().any(|member| member.verdict == Verdict::GivenUp) {
            return Err("a rank has given up although none was silent");
        }
        let Some((first, outcome)) = outcomes.next() else { return Ok(()) };
        let ([flags, ..], gone) = &outcome;
        match () {
            _ if outcomes.any(|(_, other)| other != outcome) => Err("a split decision"),
            _ if gone.contains(&first) => Err("a rank has decided that it is gone"),
            _ if (0..size).any(|rank| !gone.contains(&rank) && flags >> rank & 1 == 1) => {
                Err("a survivor's flags are missing")
            }
            _ if flags >> size != u64::MAX >> size => Err("a flag that no rank has cleared"),
            _ if !is_guessing && gone.iter().any(|&rank| !self.members[rank].is_dead) => {
                Err("a live rank is gone")
            }
            _ => Ok(()),
        }
    }
}

/// Returns the number of states, or the first violation.
fn explore(size: usize, faults: (usize, usize), bug: Bug) -> Result<usize, &'static str> {
    let member = |rank| Member {
        agreement: Agreement::new(rank, size, [!(1 << rank), 0, 0]),
        verdict: Verdict::Undecided,
        posted: Vec::new(),
        must_post: true,
        is_dead: false,
    };
    let (deaths, wrong_guesses) = faults;
    let mut open = vec![World { members: (0..size).map(member).collect(), deaths, wrong_guesses }];
    let mut seen = HashSet::new();
    while let Some(world) = open.pop() {
        world.check(wrong_guesses > 0)?;
        let running = Vec::from_iter((0..size).filter(|&rank| world.members[rank].is_running()));
        // A run must end without the help of any further fault.
        let without_faults = World { wrong_guesses: 0, ..world.clone() };
        let is_stuck = |&rank: &Rank| without_faults.steps(rank, bug).is_empty();
        if bug == Bug::None && !running.is_empty() && running.iter().all(is_stuck) {
            return Err("a hang");
        }
        let mut next = Vec::from_iter(running.iter().flat_map(|&rank| world.steps(rank, bug)));
        for rank in (0..size).filter(|&rank| world.deaths > 0 && !world.members[rank].has_ended()) {
            next.push(World { deaths: world.deaths - 1, ..world.clone() });
            next.last_mut().unwrap().members[rank].is_dead = true;
        }
        open.extend(next.into_iter().filter(|world| seen.insert(world.clone())));
    }
    Ok(seen.len())
}

/// `TEST_AGREEMENT="4 2 1"` explores another size, with at most so many deaths and wrong guesses.
#[test]
fn every_run_of_a_small_group_ends_with_one_outcome() {
    let usual = "1 1 0, 2 2 2, 3 3 0, 3 1 1, 3 0 6, 4 1 0";
    for case in std::env::var("TEST_AGREEMENT").as_deref().unwrap_or(usual).split(',') {
        let numbers = Vec::from_iter(case.split_whitespace().map(str::parse));
        let [Ok(size), Ok(deaths), Ok(guesses)] = numbers[..] else {
            panic!("{case:?} is not a size, a number of deaths and a number of wrong guesses")
        };
        let states = explore(size, (deaths, guesses), Bug::None);
        println!("{size} ranks, {deaths} deaths, {guesses} wrong guesses: {states:?} states");
        assert!(states.is_ok());
    }
}

#[test]
fn planted_bugs_are_found() {
    assert_eq!(explore(4, (2, 0), Bug::DecidesEarly), Err("a split decision"));
    assert_eq!(explore(2, (0, 2), Bug::TrustsSilence), Err("a split decision"));
}
