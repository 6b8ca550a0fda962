//! Reads how a call was planned from the events that allfold traces, so that a test can assert that
//! it reaches the case that it is written for.

use std::cell::Cell;
use std::fmt::Debug;
use std::sync::Once;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// How a call cuts its vector.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Planned {
    pub(crate) pieces: usize,
    /// The elements in the longest piece.
    pub(crate) piece_len: usize,
    /// The parts in which each message travels. More than 1 if an element does not fit in a round.
    pub(crate) fragments: usize,
    /// The folds of a piece that may overwrite a message with its reply.
    pub(crate) replies: usize,
    /// Whether stores to the output bypass the cache.
    pub(crate) stream: bool,
    /// Whether the call found no plan in the cache.
    pub(crate) is_new: bool,
}

thread_local! {
    static LATEST: Cell<Option<Planned>> = const { Cell::new(None) };
}

/// Runs `call`, and returns its plan. `None` if the plan was sized for that call already.
pub(crate) fn planned(call: impl FnOnce()) -> Option<Planned> {
    // A subscriber for one thread would miss the event if another test's thread reached it first.
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| tracing::subscriber::set_global_default(Recorder).unwrap());
    tracing::callsite::rebuild_interest_cache();
    LATEST.set(None);
    call();
    LATEST.take()
}

impl Visit for Planned {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "pieces" => self.pieces = value as usize,
            "piece_len" => self.piece_len = value as usize,
            "fragments" => self.fragments = value as usize,
            "replies" => self.replies = value as usize,
            _ => {}
        }
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.stream |= field.name() == "stream" && value;
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let has = |name| metadata.fields().field(name).is_some();
        metadata.is_event() && (has("piece_len") || has("counts"))
    }

    fn event(&self, event: &Event<'_>) {
        let mut plan = LATEST.get().unwrap_or_default();
        plan.is_new |= event.metadata().fields().field("counts").is_some();
        event.record(&mut plan);
        LATEST.set(Some(plan));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        unreachable!("no span is enabled")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
