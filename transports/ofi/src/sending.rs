//! Turns frames and long messages into operations.

use crate::endpoint::Remote;
use crate::failure::Failure;
use crate::provider_class::ProviderClass::Other;
use crate::rendezvous::{DECLINED, Ready};
use crate::transfers::{Action, NameFrame, Operation, Owner};
use crate::wire::{HEADER_BYTES, OfiWire};
use allfold_net::{Header, Inbox, Kind, Span};
use allfold_ofi_sys::FI_ENOMEM;
use allfold_transport::Rank;
use std::ptr::NonNull;

pub(crate) fn allocate(inbox: &mut Inbox, len: usize) -> Result<Span, Failure> {
    inbox.pool.allocate(len).or(Err(Failure::new("mmap", FI_ENOMEM)))
}

impl OfiWire {
    /// Starts an operation, which takes over the caller's hold on `span`.
    ///
    /// # Safety
    ///
    /// `span` is in a block, or its owner has borrowed it. A frame to send starts with a header.
    #[inline]
    pub(crate) unsafe fn start(
        &mut self,
        action: Action,
        (peer, owner): (Option<Rank>, Option<Owner>),
        span: Span,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        let memory = (span, owner.map_or(0, |owner| owner.communicator));
        let descriptor = self
            .transfers
            .endpoint()
            .and_then(|it| self.registrations.descriptor(it, &inbox.pool, memory));
        let descriptor = descriptor.inspect_err(|_| inbox.pool.free(span))?;
        // SAFETY: a block is freed only at the operation's end, and `revoke` waits for the end of an operation on
        // the caller's memory.
        unsafe {
            self.transfers
                .start(Operation { action, peer, span, descriptor, owner }, &mut inbox.pool)
        };
        Ok(())
    }

    /// # Safety
    ///
    /// `payload` can be read.
    #[inline]
    pub(crate) unsafe fn send_frame(
        &mut self,
        (peer, owner): (Rank, Option<Owner>),
        (header, payload): (Header, Span),
        may_inject: bool,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        let frame = allocate(inbox, HEADER_BYTES + payload.len)?;
        let action = Action::SendFrame { may_inject: may_inject && self.class != Other };
        // SAFETY: the block is aligned, and has room for both.
        unsafe {
            frame.start.cast::<Header>().write(header);
            payload.start.copy_to_nonoverlapping(frame.start.add(HEADER_BYTES), payload.len);
            self.start(action, (Some(peer), owner), frame, inbox)
        }
    }

    /// Sends a frame that has nothing but the [report](crate::backpressure) in its header.
    pub(crate) fn send_report(
        &mut self,
        peer: Rank,
        may_inject: bool,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        // SAFETY: there is no payload.
        unsafe {
            self.send_frame(
                (peer, None),
                (Header::of_wire(self.transfers.rank, 0), Span::EMPTY),
                may_inject,
                inbox,
            )
        }
    }

    /// Sends a message to a reader that is ready, and frees `payload`.
    ///
    /// # Safety
    ///
    /// `payload` has the length in `ready`, and is in a block or borrowed.
    pub(crate) unsafe fn send_segments(
        &mut self,
        (reader, ready): (Rank, Ready),
        payload: Span,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        let owner = Owner {
            communicator: ready.communicator,
            kind: Kind::Message,
            awaits_completion: true,
        };
        let outcome = self.rendezvous.segments(ready.len).try_for_each(|(index, offset)| {
            let (name, segment) =
                (ready.first_name | index, payload.part(offset, self.rendezvous.segment_bytes));
            let action = match self.class {
                Other => Action::SendSegment { name },
                _ => Action::WriteSegment { name, remote: ready.remote(offset) },
            };
            // SAFETY: passed on from our caller.
            unsafe {
                self.start(action, (Some(reader), Some(owner)), inbox.pool.hold(segment), inbox)
            }
        });
        inbox.pool.free(payload);
        outcome
    }

    /// Tells a reader that a segment has arrived, or is declined.
    pub(crate) fn send_name(
        &mut self,
        (reader, owner): (Rank, Option<Owner>),
        name: u32,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        if name & DECLINED != 0 && self.channel.has_ended(reader) {
            return Ok(());
        }
        let owner = owner.map(|owner| Owner {
            kind: Kind::MessageCredit,
            awaits_completion: false,
            ..owner
        });
        let NameFrame { header, name } = self.transfers.name_frame(name);
        let payload = Span::outside(NonNull::from(&name).cast(), size_of_val(&name));
        // SAFETY: the payload is `name`.
        unsafe { self.send_frame((reader, owner), (header, payload), true, inbox) }
    }

    /// Tells a reader that is ready that its message will never come.
    pub(crate) fn decline(
        &mut self,
        reader: Rank,
        ready: Ready,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        self.rendezvous.segments(ready.len).try_for_each(|(index, _)| {
            match ready.first_name | index {
                name if self.class != Other => {
                    self.send_name((reader, None), name | DECLINED, inbox)
                }
                _ if self.channel.has_ended(reader) => Ok(()),
                name => {
                    let nothing = allocate(inbox, 0)?;
                    // SAFETY: the span is a block. The reader's receive is posted, and only a send can end it.
                    unsafe {
                        self.start(
                            Action::SendSegment { name },
                            (Some(reader), None),
                            nothing,
                            inbox,
                        )
                    }
                }
            }
        })
    }

    /// Makes the long message of `header` arrive in `view`, and tells its writer.
    pub(crate) fn send_ready(
        &mut self,
        header: Header,
        view: Span,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        let writer = header.sender as Rank;
        let remote = match self.class {
            Other => Remote { address: 0, key: 0 },
            _ => self.registrations.remote(self.transfers.endpoint()?, &inbox.pool, view)?,
        };
        let ready = self.rendezvous.expect(header, inbox.pool.hold(view), remote);
        for (index, offset) in self.rendezvous.segments(header.len) {
            if self.class == Other {
                let action = Action::ReceiveSegment { name: ready.first_name | index };
                let segment = inbox.pool.hold(view.part(offset, self.rendezvous.segment_bytes));
                // SAFETY: the segment is in a block.
                unsafe { self.start(action, (Some(writer), None), segment, inbox) }?;
            }
        }
        let owner = Owner {
            communicator: header.communicator,
            kind: Kind::MessageCredit,
            awaits_completion: false,
        };
        let payload = Span::outside(NonNull::from(&ready).cast(), size_of::<Ready>());
        // SAFETY: the payload is `ready`.
        unsafe {
            self.send_frame(
                (writer, Some(owner)),
                (header.credit_from(self.transfers.rank, payload.len), payload),
                true,
                inbox,
            )
        }
    }
}
