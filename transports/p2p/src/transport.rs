//! The [`Transport`]: the data lane and the out-of-band lane of one wire.

use crate::Dial;
use crate::data::{Data, ROUND_BYTES};
use crate::out_of_band::OutOfBand;
use allfold_transport::support::SharedBoard;
use allfold_transport::{
    Bell, Board, Capabilities, ConnectError, Connector, Envelope, Exchange, Group, Limits, Poll,
    Presence, Rank, Tag, Transport,
};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

/// The calls of `ring` between two checks for inquiries, on a rank that is not stalled. A check costs a call into
/// the library, and may cost a system call.
const RINGS_PER_CHECK: u8 = 128;

/// The library offers no blocking wait, so a rank sleeps for this long between its calls to the library.
const SLEEP: Duration = Duration::from_micros(100);

/// Connects ranks over the wires that `D` makes.
#[derive(Clone, Debug)]
pub struct P2pConnector<D>(pub D);

impl<D: Dial> Connector for P2pConnector<D> {
    type Transport = P2p<D>;

    fn connect(&self, group: &Group, exchange: &mut dyn Exchange) -> Result<P2p<D>, ConnectError> {
        let board = SharedBoard::default();
        let wire = self.0.dial(group, exchange)?;
        let channel = OutOfBand::new(wire, group, board.clone());
        Ok(P2p {
            lanes: Some((Data::new(group.size()), channel)),
            board,
            rings: 0,
            dial: self.0.clone(),
        })
    }
}

/// One rank's end of a communicator.
pub struct P2p<D: Dial> {
    /// `None` once the transport is closed.
    lanes: Option<Lanes<D::Wire>>,
    board: SharedBoard,
    rings: u8,
    dial: D,
}

type Lanes<W> = (Data<W>, OutOfBand<W>);

impl<D: Dial> P2p<D> {
    fn lanes(&mut self) -> &mut Lanes<D::Wire> {
        self.lanes.as_mut().expect("the transport is not closed")
    }
}

// SAFETY: slots and views are this crate's aligned buffers, at least as long as their messages. A buffer is
// reused only after its transfers and its release. The library, and not Rust, has written a view.
unsafe impl<D: Dial> Transport for P2p<D> {
    type Connector = P2pConnector<D>;

    fn name(&self) -> &'static str {
        D::NAME
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::empty()
    }

    fn limits(&self) -> Limits {
        Limits::new(ROUND_BYTES)
    }

    fn connector(&self) -> P2pConnector<D> {
        P2pConnector(self.dial.clone())
    }

    fn reserve(&mut self, message: Envelope, _: &[Rank]) -> Poll<NonNull<u8>> {
        let (data, channel) = self.lanes();
        data.reserve(&channel.wire, message)
    }

    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        let (data, channel) = self.lanes();
        data.post(&channel.wire, message, readers);
    }

    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        let (data, channel) = self.lanes();
        data.receive(&channel.wire, message, writer)
    }

    fn release(&mut self, _: Tag) {
        self.lanes().0.release();
    }

    fn settle(&mut self) -> Poll<()> {
        let (data, channel) = self.lanes();
        data.settle(&channel.wire)
    }

    fn reclaim(&mut self) -> Poll<()> {
        Ok(())
    }

    fn ring(&mut self) {
        // Long sends move only while the library is called. A failure is kept for the next call.
        let _ = self.settle();
        self.rings = (self.rings + 1) % RINGS_PER_CHECK;
        if self.rings == 0 {
            self.lanes().1.serve();
        }
    }

    fn bell(&self) -> Arc<dyn Bell> {
        Arc::new(TimedSleep)
    }

    fn board(&self) -> &Board {
        &self.board
    }

    fn take_board(&mut self, board: SharedBoard) -> bool {
        self.lanes().1.with(|oob, id| oob.set_board(id, board.clone()));
        self.board = board;
        true
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        self.lanes().1.with(|oob, id| oob.inspect(id, peer, first, words))
    }

    fn departed(&mut self) -> Option<Vec<Rank>> {
        Some(self.lanes().1.with(|oob, id| oob.departed(id)))
    }

    fn inquire(&mut self, peer: Rank) -> bool {
        self.lanes().1.with(|oob, id| oob.inquire(id, peer))
    }

    fn raise_alarm(&mut self) {
        // The alarm goes straight to every rank. A peer could pass it on only during a call on this
        // communicator, and a peer that has done its part may be blocked elsewhere.
        self.lanes().1.with(|oob, id| oob.raise_alarm(id, true));
    }

    fn failure(&self) -> Option<String> {
        self.lanes.as_ref()?.0.failure.clone()
    }

    fn close(&mut self) {
        if let Some((data, channel)) = self.lanes.take() {
            self.dial.hang_up(channel.leave(data.is_clean()));
        }
    }
}

impl<D: Dial> Drop for P2p<D> {
    fn drop(&mut self) {
        self.close();
    }
}

struct TimedSleep;

impl Bell for TimedSleep {
    fn arm(&self, _: Rank) -> u32 {
        0
    }

    fn sleep(&self, _: Rank, _: u32, limit: Duration) {
        std::thread::sleep(limit.min(SLEEP));
    }
}
