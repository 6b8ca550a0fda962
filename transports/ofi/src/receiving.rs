//! Acts on what the provider reports.

use crate::failure::Failure;
use crate::rendezvous::{DECLINED, Ready};
use crate::sending::allocate;
use crate::transfers::{Action, Event, Operation};
use crate::wire::{HEADER_BYTES, OfiWire};
use allfold_net::{Header, Inbox, Kind, MAX_PACKET_PAYLOAD, Span};
use allfold_transport::Rank;

/// The receives that stay posted. The provider buffers any further frames, at the cost of a copy.
const RECEIVES: usize = 8;

/// The polls between two checks for peers that have ended. A provider would try for ever to connect to such a peer.
const POLLS_PER_CHECK: u32 = 1024;

impl OfiWire {
    /// Posts the receives for frames. Unless the provider registers them, their pages take no memory at first.
    pub(crate) fn listen(&mut self, inbox: &mut Inbox) -> Result<(), Failure> {
        (0..RECEIVES).try_for_each(|_| {
            let buffer = allocate(inbox, HEADER_BYTES + self.eager_bytes.max(MAX_PACKET_PAYLOAD))?;
            // SAFETY: the operation holds the block.
            unsafe { self.start(Action::ReceiveFrame, (None, None), buffer, inbox) }
        })
    }

    /// Polls the provider once, and handles what has happened. Returns whether anything has.
    #[inline]
    pub(crate) fn progress(&mut self, inbox: &mut Inbox) -> Result<bool, Failure> {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CHECK) {
            self.transfers.cancel(|it| it.peer.is_some_and(|peer| self.channel.has_ended(peer)));
            self.registrations.release_dropped();
        }
        self.transfers.poll(&mut inbox.pool)?;
        let has_moved = !self.transfers.events.is_empty();
        self.handle_events(inbox).map(|()| has_moved)
    }

    #[inline]
    pub(crate) fn handle_events(&mut self, inbox: &mut Inbox) -> Result<(), Failure> {
        let mut outcome = Ok(());
        // An event may concern another communicator than the one that an error will fail, so all are handled.
        while let Some(event) = self.transfers.events.pop() {
            outcome = outcome.and(match event {
                Event::Completed(operation, len) => self.end_operation(operation, Ok(len), inbox),
                Event::Failed(operation, failure) => {
                    self.end_operation(operation, Err(failure), inbox)
                }
                Event::Cancelled(Operation { action, peer, span, .. }) => {
                    inbox.pool.free(span);
                    match (action, peer) {
                        (
                            Action::WriteSegment { name, .. } | Action::RewriteSegment { name, .. },
                            Some(reader),
                        ) => self.send_name((reader, None), name | DECLINED, inbox),
                        _ => Ok(()),
                    }
                }
            });
        }
        outcome
    }

    /// `outcome` has the length that a receive has got.
    #[inline]
    fn end_operation(
        &mut self,
        operation: Operation,
        outcome: Result<usize, Failure>,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        let Operation { action, peer, span, .. } = operation;
        if let (Err(failure), Some(peer)) = (outcome, peer) {
            inbox.note_broken(peer, self.explainer.explain(failure));
        }
        let handled = match action {
            Action::ReceiveFrame => {
                // SAFETY: the block has just received so many bytes.
                let handled = outcome
                    .map_or(Ok(()), |len| unsafe { self.take_frame(span.part(0, len), inbox) });
                let again = Operation { span: inbox.pool.hold(span), ..operation };
                // SAFETY: the operation has the memory that it had.
                unsafe { self.transfers.restart(again, outcome.is_ok(), &mut inbox.pool) };
                handled
            }
            Action::ReceiveSegment { name } if outcome == Ok(span.len) => {
                self.end_segment(name, inbox)
            }
            // After a failure the segment may still come, so its name must never be used again.
            Action::ReceiveSegment { name } if outcome.is_ok() => {
                self.end_segment(name | DECLINED, inbox)
            }
            Action::RewriteSegment { name, .. } if outcome.is_ok() => {
                self.transfers.note_sent(&operation, Kind::Message);
                self.send_name((peer.expect("a write has a reader"), operation.owner), name, inbox)
            }
            _ => Ok(()),
        };
        inbox.pool.free(span);
        outcome.err().filter(|failure| failure.is_shortage()).map_or(handled, Err)
    }

    fn end_segment(&mut self, name: u32, inbox: &mut Inbox) -> Result<(), Failure> {
        let progress = self.rendezvous.end_segment(name, &mut inbox.pool);
        let Some(progress) = progress.filter(|it| it.segment_bytes > 0) else { return Ok(()) };
        inbox.advance(&progress.header, progress.bytes);
        self.note_received(&progress.header, progress.segment_bytes, inbox)
    }

    #[inline]
    fn note_received(
        &mut self,
        header: &Header,
        len: usize,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        let (sender, backpressure) = (header.sender as Rank, self.transfers.backpressure.as_mut());
        match backpressure.is_some_and(|it| it.note_received(sender, header.kind(), len)) {
            true => self.send_report(sender, true, inbox),
            false => Ok(()),
        }
    }

    /// A provider admits anyone, so what is not a frame from one of the job's ranks is dropped.
    ///
    /// # Safety
    ///
    /// `frame` is the start of a block, and has been received.
    #[inline]
    unsafe fn take_frame(&mut self, frame: Span, inbox: &mut Inbox) -> Result<(), Failure> {
        let Some(len) = frame.len.checked_sub(HEADER_BYTES) else { return Ok(()) };
        // SAFETY: the block is aligned, and starts with so many bytes.
        let (header, payload) =
            unsafe { (frame.start.cast::<Header>().read(), frame.start.add(HEADER_BYTES)) };
        let sender = header.sender as Rank;
        if header.len as usize != len || !self.transfers.knows(sender) {
            return Ok(());
        }
        self.transfers.backpressure.iter_mut().for_each(|it| it.note_report(sender, header.spare));
        self.reports += usize::from(header.kind() == Kind::Wire && len == 0);
        if let Some(destination) = inbox.destination(&header) {
            // SAFETY: both have `len` bytes, and a posted receive's block is no destination.
            unsafe { payload.copy_to_nonoverlapping(destination.start, len) };
            inbox.advance(&header, len);
        } else if header.kind() == Kind::Wire && len == size_of::<u32>() {
            // SAFETY: the payload is aligned, and as long as a name.
            return self.end_segment(unsafe { payload.cast::<u32>().read() }, inbox);
        } else if header.kind() == Kind::MessageCredit && len == size_of::<Ready>() {
            // SAFETY: the payload is aligned, and as long.
            let ready = unsafe { payload.cast::<Ready>().read() };
            if !inbox.is_open(ready.communicator) {
                return self.decline(sender, ready, inbox);
            }
            let Some(message) = self.rendezvous.note_ready(sender, ready) else { return Ok(()) };
            // SAFETY: the message was given to `send`, and has the same length.
            return unsafe { self.send_segments((sender, ready), message, inbox) };
        }
        self.note_received(&header, frame.len, inbox)
    }
}
