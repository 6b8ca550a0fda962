//! An endpoint's operations, from when they are started until they complete.

use crate::backpressure::Backpressure;
use crate::endpoint::{self, Endpoint, Polled, Remote};
use crate::failure::Failure;
use allfold_net::{Header, Kind, Pool, Span, Stage};
use allfold_ofi_sys::{FI_DELIVERY_COMPLETE, FI_EIO, fi_addr_t, fi_context2};
use allfold_oob::protocol::Members;
use allfold_transport::{Group, Rank};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};

/// The most completions that are read at once.
const BATCH: usize = 16;

/// What an operation does. A segment's `name` tells its reader which one it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    SendFrame {
        may_inject: bool,
    },
    ReceiveFrame,
    /// A write, and right behind it an injected frame with the name.
    WriteSegment {
        name: u32,
        remote: Remote,
    },
    /// A second `WriteSegment`, if the provider has refused the frame. The connection may have been broken and made
    /// anew meanwhile, so the name must wait until this write is known to have arrived.
    RewriteSegment {
        name: u32,
        remote: Remote,
    },
    SendSegment {
        name: u32,
    },
    ReceiveSegment {
        name: u32,
    },
}

/// The communicator for which an operation sends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner {
    pub(crate) communicator: u64,
    pub(crate) kind: Kind,
    /// Whether the communicator waits for the completion, and not only until the provider takes the operation.
    pub(crate) awaits_completion: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) action: Action,
    /// `None` for the receive of a frame, which may come from anyone.
    pub(crate) peer: Option<Rank>,
    /// If it is in a block, the operation is one of the block's holders.
    pub(crate) span: Span,
    pub(crate) descriptor: *mut c_void,
    pub(crate) owner: Option<Owner>,
}

impl Operation {
    /// Whether the operation sends for `communicator`: to `peer`, or to any.
    pub(crate) fn is_owned_by(&self, communicator: u64, peer: Option<Rank>) -> bool {
        self.owner.is_some_and(|owner| owner.communicator == communicator)
            && peer.is_none_or(|peer| self.peer == Some(peer))
    }
}

/// What the provider has reported.
pub(crate) enum Event {
    /// An operation has completed; a receive also has its length.
    Completed(Operation, usize),
    Failed(Operation, Failure),
    /// The operation has been dropped before the provider accepted it.
    Cancelled(Operation),
}

/// Identifies an operation in its completion. It is not a `Box`, because the provider may write to it.
struct Context(NonNull<MaybeUninit<fi_context2>>);

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and the endpoint that may have used it is closed.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

pub(crate) struct Transfers {
    /// `None` once closed. Before `posted`, so that the endpoint is closed before the contexts are freed.
    endpoint: Option<Endpoint>,
    /// The contexts, each with the operation that the provider is using it for.
    posted: Vec<(Context, Option<Operation>)>,
    /// The indices of the unused contexts.
    vacant: Vec<usize>,
    /// The operations that the provider has not accepted yet.
    backlog: Vec<Operation>,
    /// What has happened, and has not been handled yet.
    pub(crate) events: Vec<Event>,
    /// The longest frame that can be injected.
    inject_bytes: usize,
    /// This rank, in the job.
    pub(crate) rank: Rank,
    job: Members,
    /// Each rank's name, and its address once an operation has involved that rank.
    names: Vec<(Box<[u8]>, Option<fi_addr_t>)>,
    /// Only for a provider that writes to sockets.
    pub(crate) backpressure: Option<Backpressure>,
}

impl Transfers {
    pub(crate) fn new(
        endpoint: Endpoint,
        (group, names): (&Group, Vec<Vec<u8>>),
        inject_bytes: usize,
        backpressure: Option<Backpressure>,
    ) -> Self {
        let names = names.into_iter().map(|name| (name.into(), None)).collect();
        let (rank, job) = (group.job_ranks[group.rank], Members::new(&group.job_ranks));
        let (endpoint, (posted, vacant, backlog, events)) = (Some(endpoint), Default::default());
        Self {
            endpoint,
            posted,
            vacant,
            backlog,
            events,
            inject_bytes,
            rank,
            job,
            names,
            backpressure,
        }
    }

    #[inline]
    pub(crate) fn endpoint(&mut self) -> Result<&mut Endpoint, Failure> {
        let action =
            "using an endpoint that was closed to take a failed call's memory from the device";
        self.endpoint.as_mut().ok_or(Failure::new(action, FI_EIO))
    }

    /// Gives up all operations, those of other communicators too. They end when the endpoint is dropped.
    pub(crate) fn take_endpoint(&mut self) -> Option<Endpoint> {
        self.posted.iter_mut().for_each(|(_, operation)| *operation = None);
        self.endpoint.take()
    }

    /// Whether `rank` is in the job.
    #[inline]
    pub(crate) fn knows(&self, rank: Rank) -> bool {
        self.job.rank(rank).is_some()
    }

    #[inline]
    pub(crate) fn address(&mut self, peer: Rank) -> Result<fi_addr_t, Failure> {
        let index = self.job.rank(peer).expect("a peer is in the job");
        if let Some(address) = self.names[index].1 {
            return Ok(address);
        }
        let name = self.names[index].0.clone();
        let address = self.endpoint()?.insert(&name)?;
        Ok(*self.names[index].1.insert(address))
    }

    /// The peers that any operation has involved.
    pub(crate) fn contacted(&self) -> Vec<Rank> {
        let indices = (0..self.names.len()).filter(|&index| self.names[index].1.is_some());
        indices.map(|index| self.job.job_rank(index)).collect()
    }

    /// The operations that the provider has accepted, and has not completed.
    #[inline]
    pub(crate) fn posted(&self) -> impl Iterator<Item = &Operation> {
        self.posted.iter().flat_map(|(_, operation)| operation)
    }

    /// The operations that a communicator may wait for.
    #[inline]
    fn awaited(&self) -> impl Iterator<Item = &Operation> {
        let is_awaited = |one: &&Operation| one.owner.is_some_and(|owner| owner.awaits_completion);
        self.backlog.iter().chain(self.posted().filter(is_awaited))
    }

    #[inline]
    pub(crate) fn is_sending(&self) -> bool {
        self.awaited().next().is_some()
            || self.backpressure.as_ref().is_some_and(Backpressure::is_holding)
    }

    /// See `Wire::pending`.
    #[inline]
    pub(crate) fn pending(&self, communicator: u64, stage: Stage) -> Option<Rank> {
        let awaited = self.awaited().filter_map(|one| Some((one.owner?, one.peer?, one.span)));
        let held = self.backpressure.iter().flat_map(Backpressure::held);
        let mut all = awaited.chain(held.map(|(owner, peer)| (owner, peer, Span::EMPTY)));
        all.find_map(|(owner, peer, span)| {
            (owner.communicator == communicator && stage.includes(owner.kind, peer, span))
                .then_some(peer)
        })
    }

    /// Drops the unaccepted operations that are `chosen`.
    pub(crate) fn cancel(&mut self, chosen: impl Fn(&Operation) -> bool) {
        self.events.extend(self.backlog.extract_if(.., |one| chosen(one)).map(Event::Cancelled));
    }

    /// From now on the communicator waits for none of its operations with `peer`, or with all.
    pub(crate) fn disown(&mut self, communicator: u64, peer: Option<Rank>) {
        let all =
            self.posted.iter_mut().flat_map(|(_, operation)| operation).chain(&mut self.backlog);
        all.filter(|one| one.is_owned_by(communicator, peer)).for_each(|one| one.owner = None);
        self.backpressure.iter_mut().for_each(|it| it.forget(communicator, peer));
    }

    /// Starts an operation, now or in a later [`poll`](Self::poll).
    ///
    /// # Safety
    ///
    /// The operation's memory stays valid until its [`Event`], or until it is cancelled or the endpoint is closed.
    /// The memory is registered if the provider needs that. A frame to send starts with an aligned header.
    #[inline]
    pub(crate) unsafe fn start(&mut self, operation: Operation, pool: &mut Pool) {
        // SAFETY: passed on from our caller.
        if !unsafe { self.try_post(operation, pool) } {
            self.backlog.push(operation);
        }
    }

    /// Starts a receive again. One that has failed waits for the next poll, since it may keep failing.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start).
    #[inline]
    pub(crate) unsafe fn restart(
        &mut self,
        operation: Operation,
        has_succeeded: bool,
        pool: &mut Pool,
    ) {
        if has_succeeded {
            // SAFETY: passed on from our caller.
            unsafe { self.start(operation, pool) }
        } else {
            self.backlog.push(operation)
        }
    }

    /// Returns false if the operation must be tried again.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start).
    #[inline]
    unsafe fn try_post(&mut self, operation: Operation, pool: &mut Pool) -> bool {
        // SAFETY: passed on from our caller.
        let outcome = unsafe { self.offer(operation, pool) };
        outcome
            .map_err(|failure| self.events.push(Event::Failed(operation, failure)))
            .unwrap_or(true)
    }

    /// Returns whether the provider has accepted the operation.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start).
    #[inline]
    unsafe fn offer(&mut self, operation: Operation, pool: &mut Pool) -> Result<bool, Failure> {
        let Operation { action, peer, span, descriptor, .. } = operation;
        let to = peer.map_or(Ok(0), |peer| self.address(peer))?;
        let data = endpoint::Span { start: span.start, len: span.len, descriptor };
        let is_injected =
            action == Action::SendFrame { may_inject: true } && span.len <= self.inject_bytes;
        let index = self.vacant.last().copied().unwrap_or_else(|| self.add_context());
        let context = self.posted[index].0.0.as_ptr().cast();
        let mut kind = None;
        if let (Action::SendFrame { .. }, Some(peer)) = (action, peer) {
            // SAFETY: the frame starts with a header, and the provider does not have it yet.
            let header = unsafe { span.start.cast::<Header>().as_mut() };
            (header.spare, kind) = (self.report_for(peer), Some(header.kind()));
        }
        let endpoint = self.endpoint()?;
        // SAFETY: our caller vouches for the memory, and the context is unused until the completion.
        let is_accepted = unsafe {
            match action {
                Action::SendFrame { .. } if is_injected => endpoint.inject_message(data, to),
                Action::SendFrame { .. } => endpoint.send_message(data, to, context),
                Action::ReceiveFrame => endpoint.receive_message(data, context),
                Action::WriteSegment { remote, .. } => endpoint.write(data, to, remote, context, 0),
                Action::RewriteSegment { remote, .. } => {
                    endpoint.write(data, to, remote, context, FI_DELIVERY_COMPLETE)
                }
                Action::SendSegment { name } => endpoint.send(data, to, name.into(), context),
                Action::ReceiveSegment { name } => endpoint.receive(data, name.into(), context),
            }
        }?;
        if !is_accepted {
            return Ok(false);
        }
        kind.inspect(|&kind| self.note_sent(&operation, kind));
        if is_injected {
            pool.free(span);
        } else {
            self.vacant.pop();
            self.posted[index].1 = Some(operation);
        }
        if let (Action::WriteSegment { name, remote }, Some(reader)) = (action, peer) {
            if self.inject_name((reader, to), name) {
                self.note_sent(&operation, Kind::Message);
            } else {
                let action = Action::RewriteSegment { name, remote };
                self.backlog.push(Operation { action, span: pool.hold(span), ..operation });
            }
        }
        Ok(true)
    }

    pub(crate) fn name_frame(&self, name: u32) -> NameFrame {
        NameFrame { header: Header::of_wire(self.rank, size_of_val(&name)), name }
    }

    /// Returns whether the provider has accepted a frame with a segment's name.
    fn inject_name(&mut self, (reader, to): (Rank, fi_addr_t), name: u32) -> bool {
        let mut frame = self.name_frame(name);
        frame.header.spare = self.report_for(reader);
        let data = endpoint::Span {
            start: NonNull::from(&frame).cast(),
            len: size_of::<Header>() + size_of_val(&name),
            descriptor: null_mut(),
        };
        // SAFETY: the frame is valid during the call, and short enough.
        data.len <= self.inject_bytes
            && self.endpoint().and_then(|it| unsafe { it.inject_message(data, to) }) == Ok(true)
    }

    #[inline]
    fn report_for(&self, peer: Rank) -> u32 {
        self.backpressure.as_ref().map_or(0, |it| it.received(peer))
    }

    /// Notes that the operation's bytes are on their way, behind or in a frame with the latest report.
    #[inline]
    pub(crate) fn note_sent(&mut self, operation: &Operation, kind: Kind) {
        if let (Some(backpressure), Some(peer)) = (&mut self.backpressure, operation.peer) {
            backpressure.note_sent(peer, (kind, operation.owner), operation.span.len);
        }
    }

    #[cold]
    fn add_context(&mut self) -> usize {
        let index = self.posted.len();
        self.posted.push((Context(NonNull::from(Box::leak(Box::new_zeroed()))), None));
        self.vacant.push(index);
        index
    }

    /// Removes the operation that `context` belongs to. An error may come with a context of the
    /// provider's own, so the pointer is looked up and never dereferenced.
    #[inline]
    fn retire(&mut self, context: *mut c_void) -> Option<Operation> {
        let index = self.posted.iter().position(|(own, _)| own.0.as_ptr() == context.cast())?;
        self.posted[index].1.take().inspect(|_| self.vacant.push(index))
    }

    /// Lets the provider make progress, adds what it reports to `events`, and offers it the backlog again.
    #[inline]
    pub(crate) fn poll(&mut self, pool: &mut Pool) -> Result<(), Failure> {
        let mut buffer = [MaybeUninit::uninit(); BATCH];
        match self.endpoint()?.poll(&mut buffer)? {
            Polled::Completions(completions) => {
                for completion in completions {
                    let operation = self.retire(completion.op_context);
                    self.events.extend(operation.map(|it| Event::Completed(it, completion.len)));
                }
            }
            Polled::Error(context, failure) => match self.retire(context) {
                Some(operation) => self.events.push(Event::Failed(operation, failure)),
                None if failure.is_shortage() => return Err(failure),
                // The error is that of an injected frame, or of the provider's own operation. If a frame is
                // lost, the engine's fault detector names both ends.
                None => tracing::debug!(?failure, "an unknown operation has failed"),
            },
        }
        // A peer that is still being connected to must not hold up the others.
        let mut backlog = std::mem::take(&mut self.backlog);
        // SAFETY: each operation was given to `start`, whose conditions still hold.
        backlog.retain(|&operation| !unsafe { self.try_post(operation, pool) });
        backlog.append(&mut self.backlog);
        self.backlog = backlog;
        Ok(())
    }
}

/// The frame that tells a reader of a segment.
#[repr(C)]
pub(crate) struct NameFrame {
    pub(crate) header: Header,
    pub(crate) name: u32,
}
