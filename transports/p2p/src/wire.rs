//! What the other library must offer.

use crate::Closing;
use allfold_transport::{ConnectError, Exchange, Group, Rank};
use std::ptr::NonNull;

/// Messages match within a lane, and those from one rank in the order in which they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The collectives' own.
    Data,
    /// Inquiries and boards.
    Side,
}

/// Why a transfer has ended badly, in the library's words.
pub type Fault = String;

/// Non-blocking messages among the ranks of one group, which nobody else sends or receives.
///
/// # Safety
///
/// A transfer touches no memory but what it was given, and none once [`test`](Self::test) has returned
/// anything but `Ok(false)` for it.
pub unsafe trait Wire: Send + 'static {
    /// A transfer under way.
    type Request: Send;

    /// Starts a send. One that is `acknowledged` completes only once a receive has matched it.
    ///
    /// # Safety
    ///
    /// `data` stays valid and unchanged until the transfer has ended.
    unsafe fn send(
        &self,
        to: Rank,
        lane: Lane,
        data: NonNull<[u8]>,
        acknowledged: bool,
    ) -> Result<Self::Request, Fault>;

    /// Starts a receive. None is from any rank: MPICH 5.0.2 on UCX never completes such a one, if its
    /// message has come already.
    ///
    /// # Safety
    ///
    /// `room` stays valid and unused until the transfer has ended. No message of the lane is longer:
    /// Open MPI 4 overruns a receive that is too short.
    unsafe fn receive(
        &self,
        from: Rank,
        lane: Lane,
        room: NonNull<[u8]>,
    ) -> Result<Self::Request, Fault>;

    /// Starts a barrier.
    fn barrier(&self) -> Result<Self::Request, Fault>;

    /// Makes progress, and says whether `request` is complete. Once it has ended it is not tested again.
    fn test(&self, request: &mut Self::Request) -> Result<bool, Fault>;

    /// A rank from which a message has come that no receive has matched.
    fn sender(&self, lane: Lane) -> Option<Rank>;

    /// Gives back what the group holds. A wire that may still carry a message is only dropped, and must
    /// then keep anyone else from receiving that.
    fn release(self);
}

/// Makes wires.
pub trait Dial: Clone + Send + 'static {
    /// What it makes.
    type Wire: Wire;

    /// The transport's name.
    const NAME: &str;

    /// All ranks of `group` call this together.
    fn dial(&self, group: &Group, exchange: &mut dyn Exchange) -> Result<Self::Wire, ConnectError>;

    /// Takes over from a transport that has closed, without waiting. It is to be polled now and then.
    fn hang_up(&self, closing: Closing<Self::Wire>);
}
