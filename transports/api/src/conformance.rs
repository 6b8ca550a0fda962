//! The checks that every transport passes.
//!
//! [`conformance_tests!`](crate::conformance_tests) makes a test of each method of [`Suite`]. The checks run
//! up to 17 ranks as threads of one process. The checks assume only what this crate documents. Waiting ranks
//! keep calling their transport, so manual progress is enough. A transport that stalls for good, or blocks
//! inside a call, fails with a message.
//!
//! The checks of channels pass for a transport that has none. If yours has channels, also call
//! [`Suite::offers_channels`].
//!
//! Threads cannot die alone, so [`Presence::Dead`](crate::Presence::Dead) is left to a back end's
//! own tests.

mod arena;
mod bell;
mod boards;
mod buffering;
mod channels;
mod delivery;
mod job;
mod lifetime;
mod loans;
mod member;
mod round;
mod wait;

use crate::{Connector, Group, Tag, ThreadExchange, Transport};
use job::Handle;
use member::Member;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// What a check runs on each rank, before or after the rank is connected.
type Unconnected<C> = dyn Fn(C, Handle, &mut ThreadExchange) + Send + Sync;
type Connected<T> = dyn Fn(Member<T>) + Send + Sync;

/// The checks, for one back end. Each panics if the transport fails it.
///
/// ```
/// use allfold_transport::{Connector, conformance::Suite};
/// use std::time::Duration;
///
/// fn check_in_an_emulator(connector: impl Connector + Clone) {
///     let suite = Suite::new(connector).patience(Duration::from_secs(300));
///     suite.lengths();
///     suite.two_rounds_fit();
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Suite<C> {
    connector: C,
    patience: Duration,
}

impl<C: Connector + Clone> Suite<C> {
    /// The checks for the transport that `connector` makes. Each rank gets a clone of the connector.
    pub fn new(connector: C) -> Self {
        Self { connector, patience: Duration::from_secs(30) }
    }

    /// Sets how long a single wait may last before it counts as a hang; 30 seconds by default.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Runs `body` on `size` ranks that are not yet connected.
    fn launch(
        &self,
        size: usize,
        body: impl Fn(C, Handle, &mut ThreadExchange) + Send + Sync + 'static,
    ) {
        self.launch_erased(size, Arc::new(body));
    }

    /// Compiled once for a back end, and not once for each check.
    fn launch_erased(&self, size: usize, body: Arc<Unconnected<C>>) {
        let rank = |_| -> job::RankMain {
            let (connector, body) = (self.connector.clone(), Arc::clone(&body));
            Box::new(move |handle, exchange| body(connector, handle, exchange))
        };
        job::run((0..size).map(rank).collect(), self.patience);
    }

    /// Connects `size` ranks, and runs `body` on each.
    fn run(
        &self,
        size: usize,
        first_tag: Tag,
        body: impl Fn(Member<C::Transport>) + Send + Sync + 'static,
    ) {
        self.run_erased(size, first_tag, Box::new(body));
    }

    fn run_erased(&self, size: usize, first_tag: Tag, body: Box<Connected<C::Transport>>) {
        let agreed = OnceLock::new();
        self.launch(size, move |connector, handle, exchange| {
            let mut group = Group::new(handle.rank, (0..size).collect());
            group.first_tag = first_tag;
            let connected = connector.connect(&group, exchange);
            let transport = connected.unwrap_or_else(|error| panic!("connect failed: {error}"));
            let mine = (transport.name(), transport.capabilities(), transport.limits());
            assert_eq!(
                mine,
                *agreed.get_or_init(|| mine),
                "ranks describe the transport differently"
            );
            assert!(mine.2.round_bytes >= 64, "round_bytes is below 64");
            body(Member::new(transport, handle, &group));
        });
    }
}

/// Defines a `#[test]` for each check of the [`Suite`](crate::conformance::Suite).
///
/// The first argument makes a connector, and is evaluated in each test. A second one sets the
/// [patience](crate::conformance::Suite::patience). Use a module for each configuration:
///
/// ```text
/// mod small_rounds {
///     allfold_transport::conformance_tests!(my_transport::Connector::with_round_bytes(64));
/// }
/// ```
#[macro_export]
macro_rules! conformance_tests {
    (@tests $suite:expr; $($check:ident)*) => {
        $(
            #[test]
            fn $check() {
                $suite.$check();
            }
        )*
    };
    ($connector:expr $(, $patience:expr)? $(,)?) => {
        $crate::conformance_tests! {
            @tests $crate::conformance::Suite::new($connector)$(.patience($patience))?;
            lengths parts many_readers full_fan gaps_in_tags wrapping_tags random_traffic
            signature_mismatch
            running_ahead slowest_reader two_rounds_fit
            bell_rings_for_a_post bell_rings_for_a_release bell_keeps_an_early_ring
            bell_limit_expires
            boards board_order inquiries alarm leaving
            group_of_one sub_groups failing_exchange settled_messages_outlive_the_writer
            close_revokes_sources close_revokes_landings loans
            packets channel_capacity channel_pushes_back flushed_packets_outlive_the_writer
        }
    };
}
