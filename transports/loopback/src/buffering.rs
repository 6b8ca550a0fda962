//! Whom a writer has to wait for.

use crate::Options;
use crate::contract::ROUND_TAGS;
use crate::shared::{Message, Place, Station};
use allfold_transport::Rank;

/// How many messages a writer may have out unless it is starved. Two full rounds must fit.
const BUFFERED_MESSAGES: usize = 64;

/// A message that is about to be written.
pub(crate) struct Write {
    pub(crate) place: Place,
    pub(crate) round: u64,
    /// How many slots its writer has reserved and not posted.
    pub(crate) slots: usize,
}

/// The first of `readers` that has not released `place`.
fn holder(stations: &[Station], readers: &[Rank], place: Place) -> Option<Rank> {
    let holds = |&reader: &Rank| !stations[reader].has_released(place);
    readers.iter().copied().find(holds)
}

/// Frees the `messages` that all have released, and names a reader that `write` must wait for.
pub(crate) fn blocks_write(
    options: &Options,
    stations: &[Station],
    messages: &mut Vec<Message>,
    write: Write,
) -> Option<Rank> {
    let holder = |old: &Message| holder(stations, &old.readers, old.place);
    messages.retain(|old| holder(old).is_some());
    if options.starve {
        // Tags that two rounds cannot span have a round between them, though this rank skipped it.
        let stale = |old: &&Message| {
            old.round + 2 <= write.round || old.place + 2 * ROUND_TAGS <= write.place
        };
        messages.iter().filter(stale).find_map(holder)
    } else if messages.len() + write.slots >= BUFFERED_MESSAGES {
        messages.first().and_then(holder)
    } else {
        None
    }
}

/// A reader that keeps `messages` from being settled.
pub(crate) fn blocks_settle(
    options: &Options,
    stations: &[Station],
    messages: &[Message],
) -> Option<Rank> {
    messages.iter().find_map(|sent| {
        if options.fabric && options.starve {
            holder(stations, &sent.readers, sent.place)
        } else if sent.payload.is_lent() {
            holder(stations, &sent.unserved, sent.place)
        } else {
            None
        }
    })
}
