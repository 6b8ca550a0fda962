//! Acting at a chosen stage of the start-up, by the events that allfold traces.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Metadata, Subscriber, field::Field};

/// Rank 0 has let this rank in.
pub(crate) const ADMITTED: &str = "admitted";

/// This rank is about to take part in an allgather.
pub(crate) const EXCHANGE: &str = "start-up exchange";

/// This rank has taken part in an allgather.
pub(crate) const EXCHANGED: &str = "start-up exchange ended";

/// Calls `act` at each event with `message` on this thread, with the number of earlier ones.
pub(crate) fn on_event(
    message: &'static str,
    act: impl Fn(usize) + Send + Sync + 'static,
) -> DefaultGuard {
    tracing::subscriber::set_default(Trap { message, act: Box::new(act), seen: 0.into() })
}

struct Trap {
    message: &'static str,
    act: Box<dyn Fn(usize) + Send + Sync>,
    seen: AtomicUsize,
}

impl Subscriber for Trap {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" && format!("{value:?}") == self.message {
                (self.act)(self.seen.fetch_add(1, Relaxed));
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        unreachable!("no span is enabled")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
