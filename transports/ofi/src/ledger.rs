//! How far a writer is ahead of each reader, and when a reader must say what it has taken.
//!
//! A message weighs its length and a little more. A writer's round is not settled while more than a
//! *window* of weight is out to one reader. A reader tells the writer what it has taken in a *credit*,
//! or for nothing by writing to it: a rank that is in a round has taken all of the earlier rounds'
//! messages. So ranks that answer each other send no credits until the call ends, and
//! after short messages none at all.
//!
//! This bounds what a provider must keep for a reader that is late. It also means that a writer
//! never leaves more behind than a socket takes at once, which the tcp provider would hold back until
//! the writer's next call, or drop at its exit.
//!
//! Except on verbs, a credit is sent only if the writer waits for it. On a socket, one that reached a
//! writer which had exited would be answered by a reset, at which the provider drops what it has not
//! read yet.

use allfold_transport::Rank;

/// So many empty messages fill a window. More would raise the message rate of a one-way flow, but
/// the tcp provider stops reading from a peer that has 64 messages waiting for their receives.
const MESSAGES_PER_WINDOW: usize = 32;

/// The weights, in all, of the messages between this rank and one peer.
#[derive(Clone, Copy, Debug, Default)]
struct Account {
    written: Tally,
    /// What the peer is known to have taken of that.
    credited: u64,
    taken: Tally,
    /// What the peer knows, or will by the end of this round, to have been taken.
    told: u64,
    /// Whether it is in `Ledger::deferred`.
    is_deferred: bool,
}

/// A sum that knows what it was when the round began.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    total: u64,
    /// The round of the last addition, and the total before it.
    last: (u64, u64),
}

impl Tally {
    fn add(&mut self, round: u64, weight: u64) {
        self.last = (round, self.before(round));
        self.total += weight;
    }

    fn before(&self, round: u64) -> u64 {
        if self.last.0 == round { self.last.1 } else { self.total }
    }
}

#[derive(Debug)]
pub(crate) struct Ledger {
    window: u64,
    /// The weight beyond which a flow that goes one way is credited.
    patience: u64,
    /// Counts this rank's own rounds.
    round: u64,
    accounts: Vec<Account>,
    /// The readers that may have more than a window out.
    overdrawn: Vec<Rank>,
    /// The writers that are due a credit.
    due: Vec<Rank>,
    /// The peers that this rank has swapped long messages with in this call.
    deferred: Vec<Rank>,
}

impl Ledger {
    /// With `credits_early`, a flow that goes one way need not stop.
    pub(crate) fn new(ranks: usize, window_bytes: usize, credits_early: bool) -> Self {
        let (accounts, window) = (vec![Account::default(); ranks], window_bytes as u64);
        let patience = if credits_early { window / 2 } else { window };
        Self {
            window,
            patience,
            round: 0,
            accounts,
            overdrawn: Vec::new(),
            due: Vec::new(),
            deferred: Vec::new(),
        }
    }

    fn weight(&self, len: usize) -> u64 {
        len as u64 + self.window / MESSAGES_PER_WINDOW as u64
    }

    #[inline]
    pub(crate) fn write(&mut self, reader: Rank, len: usize) {
        let (weight, account) = (self.weight(len), &mut self.accounts[reader]);
        account.written.add(self.round, weight);
        account.told = account.told.max(account.taken.before(self.round));
        if account.written.total - account.credited > self.window {
            self.overdrawn.push(reader);
        }
    }

    /// Notes that a whole message has arrived. This rank has made its writes of the round.
    #[inline]
    pub(crate) fn take(&mut self, writer: Rank, len: usize) {
        let (weight, account) = (self.weight(len), &mut self.accounts[writer]);
        account.taken.add(self.round, weight);
        let earlier = account.written.before(self.round);
        account.credited = account.credited.max(earlier);
        let (out, untold) =
            (account.written.total - account.credited, account.taken.total - account.told);
        if account.written.total == earlier {
            if untold > self.patience && !self.due.contains(&writer) {
                self.due.push(writer);
            }
        } else if out.max(untold) > self.window {
            self.overdrawn.retain(|&reader| reader != writer);
            if !std::mem::replace(&mut account.is_deferred, true) {
                self.deferred.push(writer);
            }
        }
    }

    /// No later round will tell what has been taken.
    #[inline]
    pub(crate) fn end_call(&mut self) {
        for peer in self.deferred.drain(..) {
            let account = &mut self.accounts[peer];
            account.is_deferred = false;
            self.overdrawn.push(peer);
            if account.taken.total - account.told > self.window {
                self.due.push(peer);
            }
        }
    }

    #[inline]
    pub(crate) fn end_round(&mut self) {
        self.round += 1;
    }

    /// Notes a credit from `reader`. They may come in any order.
    pub(crate) fn credit(&mut self, reader: Rank, taken: u64) {
        if let Some(account) = self.accounts.get_mut(reader) {
            account.credited = account.credited.max(taken.min(account.written.total));
        }
    }

    /// Offers `send` each credit that is due, with its writer. One that it declines stays due.
    #[inline]
    pub(crate) fn pay(&mut self, mut send: impl FnMut(Rank, u64) -> bool) {
        self.due.retain(|&writer| {
            let account = &mut self.accounts[writer];
            if account.told < account.taken.total && send(writer, account.taken.total) {
                account.told = account.taken.total;
            }
            account.told < account.taken.total
        });
    }

    /// A reader whose credit this rank must wait for, or a writer that waits for this rank's. An early
    /// credit holds nothing up: its writer may have finished and left.
    #[inline]
    pub(crate) fn unsettled(&mut self) -> Option<Rank> {
        let (accounts, window) = (&self.accounts, self.window);
        self.overdrawn.retain(|&x| accounts[x].written.total - accounts[x].credited > window);
        let waits = |&&x: &&Rank| accounts[x].taken.total - accounts[x].told > window;
        self.overdrawn.first().or(self.due.iter().find(waits)).copied()
    }

    /// The peers that a message or a credit may still be on its way to.
    pub(crate) fn unconfirmed(&self) -> impl Iterator<Item = Rank> {
        let is_open =
            |account: &Account| account.written.total > account.credited || account.told > 0;
        (0..self.accounts.len()).filter(move |&peer| is_open(&self.accounts[peer]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: usize = 1 << 16;

    /// Plays a round of two ranks that write so many bytes, if any, and counts its credits.
    fn round(ranks: &mut [Ledger; 2], lens: [Option<usize>; 2], ends_call: bool) -> usize {
        let messages = || [0, 1].into_iter().filter_map(|writer| Some((writer, lens[writer]?)));
        messages().for_each(|(writer, len)| ranks[writer].write(1 - writer, len));
        messages().for_each(|(writer, len)| ranks[1 - writer].take(writer, len));
        let mut credits = Vec::new();
        for (reader, ledger) in ranks.iter_mut().enumerate() {
            if ends_call {
                ledger.end_call();
            }
            ledger.pay(|writer, taken| (credits.push((writer, reader, taken)), true).1);
            ledger.end_round();
        }
        for &(writer, reader, taken) in &credits {
            let is_stream = ranks[writer].patience == WINDOW as u64;
            assert!(!is_stream || ranks[writer].unsettled() == Some(reader), "nobody waits for it");
            ranks[writer].credit(reader, taken);
        }
        assert_eq!(ranks.each_mut().map(Ledger::unsettled), [None, None], "after {lens:?}");
        let out =
            |x: usize| ranks[x].accounts[1 - x].written.total - ranks[x].accounts[1 - x].credited;
        assert!(!ends_call || out(0).max(out(1)) <= WINDOW as u64, "after {lens:?}");
        credits.len()
    }

    fn pair(is_stream: bool) -> [Ledger; 2] {
        [0, 1].map(|_| Ledger::new(2, WINDOW, !is_stream))
    }

    #[test]
    fn every_sequence_of_rounds_settles() {
        let lens = [None, Some(0), Some(WINDOW / 3), Some(WINDOW * 31 / 32), Some(WINDOW)];
        for number in 0..2 * 5_usize.pow(6) {
            let mut ranks = pair(number < 5_usize.pow(6));
            let digit = |place: u32| lens[number / 5_usize.pow(place) % 5];
            (0..3).for_each(|turn| {
                _ = round(&mut ranks, [digit(2 * turn), digit(2 * turn + 1)], turn == 2)
            });
        }
    }

    #[test]
    fn only_long_messages_and_one_way_flows_take_credits() {
        let credits = |lens: &[[Option<usize>; 2]]| {
            let mut ranks = pair(false);
            let rounds = lens.iter().cycle().zip(1..=170);
            rounds.map(|(&lens, turn)| round(&mut ranks, lens, turn % 10 == 0)).sum::<usize>()
        };
        assert_eq!(credits(&[[Some(WINDOW * 3 / 4); 2]]), 0);
        assert_eq!(credits(&[[Some(8), None], [None, Some(8)]]), 0);
        assert_eq!(credits(&[[Some(0), None]]), 10);
        assert_eq!(credits(&[[Some(WINDOW); 2]]), 34);
    }

    #[test]
    fn a_writer_stops_a_window_ahead_and_a_reader_waits_until_it_has_said_so() {
        let [mut writer, mut reader] = pair(false);
        for written in 1..=MESSAGES_PER_WINDOW + 1 {
            writer.write(1, 0);
            reader.take(0, 0);
            reader.pay(|_, _| false);
            let is_over = written > MESSAGES_PER_WINDOW;
            assert_eq!(
                [writer.unsettled(), reader.unsettled()],
                [1, 0].map(|x| is_over.then_some(x))
            );
            writer.end_round();
            reader.end_round();
        }
    }
}
