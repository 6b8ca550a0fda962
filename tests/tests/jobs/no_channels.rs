//! An outside transport need not have channels.

use allfold::Builder;
use allfold::ErrorKind::InvalidArgument;
use allfold::op::Sum;
use allfold::transport::{
    Bell, Board, Capabilities, ConnectError, Connector, Envelope, Exchange, Group, Limits, Poll,
    Presence, Rank, Tag, Transport, thread_exchanges,
};
use allfold_harness::assert_fails;
use allfold_shm::{Shm, ShmConnector};
use std::ptr::NonNull;
use std::sync::Arc;

#[test]
fn a_send_is_refused_by_name_and_its_peer_is_told() {
    std::thread::scope(|threads| {
        for (rank, mut exchange) in thread_exchanges(2).into_iter().enumerate() {
            threads.spawn(move || {
                let connector = Bare(ShmConnector::default());
                let comm = Builder::new(rank, 2)
                    .connect_over(connector, |mine| exchange.allgather(mine))
                    .unwrap();
                assert_eq!(comm.allreduce_scalar(1, Sum), Ok(2));
                let outcome = if rank == 0 { comm.send(&[0], 1, 0) } else { comm.barrier() };
                assert_fails(
                    outcome,
                    InvalidArgument,
                    &[0],
                    &["the transport bare has no channels"],
                );
            });
        }
    });
}

/// Shared memory with only the required methods, or its connector.
struct Bare<T>(T);

impl Connector for Bare<ShmConnector> {
    type Transport = Bare<Shm>;

    fn connect(
        &self,
        group: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Bare<Shm>, ConnectError> {
        self.0.connect(group, exchange).map(Bare)
    }
}

// SAFETY: all memory is the inner transport's.
unsafe impl Transport for Bare<Shm> {
    type Connector = Bare<ShmConnector>;

    fn name(&self) -> &'static str {
        "bare"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::SHARED_SLOTS
    }

    fn limits(&self) -> Limits {
        Limits::new(1024)
    }

    fn connector(&self) -> Self::Connector {
        Bare(self.0.connector())
    }

    fn reserve(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>> {
        self.0.reserve(message, readers)
    }

    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        self.0.post(message, readers);
    }

    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        self.0.receive(message, writer)
    }

    fn release(&mut self, next: Tag) {
        self.0.release(next);
    }

    fn ring(&mut self) {
        self.0.ring();
    }

    fn bell(&self) -> Arc<dyn Bell> {
        self.0.bell()
    }

    fn board(&self) -> &Board {
        self.0.board()
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        self.0.inspect(peer, first, words)
    }

    fn close(&mut self) {
        self.0.close();
    }
}
