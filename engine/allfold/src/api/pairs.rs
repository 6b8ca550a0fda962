//! Blocking sends and receives.

use super::communicator::Communicator;
use crate::base::{Buffers, Options, PairTask, Result, Route};
use bytemuck::AnyBitPattern;

/// A receive takes the oldest message that its peer has sent with its tag. There are no wildcards. Messages do not
/// take part in the order of collectives, and move while collectives are under way. A rank may be its own peer.
///
/// The ranks compare only lengths in bytes, not types, so any bits must be a valid `T`. A message that is too
/// long for its receive, or is not a whole number of elements, is a [mismatch](crate::ErrorKind::Mismatch).
impl Communicator {
    /// Sends `input` to rank `to`, and returns once `input` may be used again.
    ///
    /// A send may have to wait for its receive. It does not while the peer has at most 48 KiB of this rank's
    /// messages left to receive, this one included, each counted with 256 bytes more. Over a network it may
    /// still wait until the peer is in a call on this communicator.
    ///
    /// ```
    /// allfold::loopback(2, |comm| {
    ///     let mut room = [0.0; 8];
    ///     match comm.rank() {
    ///         0 => comm.send(&[1.5, 2.5], 1, 7).unwrap(),
    ///         _ => assert_eq!(comm.receive(&mut room, 0, 7).unwrap(), [1.5, 2.5]),
    ///     }
    /// });
    /// ```
    #[inline]
    pub fn send<T: AnyBitPattern>(&self, input: &[T], to: usize, tag: u32) -> Result<()> {
        self.run_pair(Route { to: Some(to), from: None, tag }, Buffers::new(Some(input), &mut []))
            .map(drop)
    }

    /// Receives a message from rank `from`, and returns the start of `output` that the message has filled.
    #[inline]
    pub fn receive<'o, T: AnyBitPattern>(
        &self,
        output: &'o mut [T],
        from: usize,
        tag: u32,
    ) -> Result<&'o mut [T]> {
        let items =
            self.run_pair(Route { to: None, from: Some(from), tag }, Buffers::new(None, output))?;
        Ok(&mut output[..items])
    }

    /// A [`send`](Self::send) and a [`receive`](Self::receive) at once, so that neither waits for the other.
    ///
    /// ```
    /// let shifted = allfold::loopback(3, |comm| {
    ///     let (next, previous) = ((comm.rank() + 1) % 3, (comm.rank() + 2) % 3);
    ///     comm.send_receive(&[comm.rank()], next, &mut [0], previous, 0).unwrap()[0]
    /// });
    /// assert_eq!(shifted, [2, 0, 1]);
    /// ```
    #[inline]
    pub fn send_receive<'o, T: AnyBitPattern>(
        &self,
        input: &[T],
        to: usize,
        output: &'o mut [T],
        from: usize,
        tag: u32,
    ) -> Result<&'o mut [T]> {
        let route = Route { to: Some(to), from: Some(from), tag };
        let items = self.run_pair(route, Buffers::new(Some(input), output))?;
        Ok(&mut output[..items])
    }

    /// Returns the number of items received. The caller has borrowed `buffers`.
    #[inline]
    fn run_pair(&self, route: Route, buffers: Buffers) -> Result<usize> {
        let task = PairTask::new(route, buffers, Options::default(), self.size());
        let task = task.map_err(|rejection| self.calls.reject(route, rejection))?;
        // SAFETY: our callers have borrowed the buffers until we return.
        Ok(unsafe { self.calls.block_on_pair(task) }?.unwrap_or(0) / buffers.item_bytes)
    }
}
