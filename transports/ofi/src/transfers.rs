//! The operations that an endpoint has been given, from when they are asked for until they complete.

use crate::endpoint::{Endpoint, Failure, Span};
use allfold_ofi_sys::{FI_EIO, fi_addr_t, fi_context2};
use allfold_transport::Rank;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// The completions that are read at once.
const BATCH: usize = 16;

/// What an operation is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Send {
        reader: Rank,
    },
    /// Of a segment of the round's message with that index.
    Receive {
        writer: Rank,
        message: usize,
        segment: usize,
    },
    /// The receive of anyone's credit.
    Credit,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) purpose: Purpose,
    pub(crate) span: Span,
    pub(crate) tag: u64,
}

impl Operation {
    fn peer(&self) -> Option<Rank> {
        match self.purpose {
            Purpose::Send { reader: peer } | Purpose::Receive { writer: peer, .. } => Some(peer),
            Purpose::Credit => None,
        }
    }
}

/// What names an operation in its completion. The provider may write to it meanwhile, so it is no box.
struct Context(NonNull<MaybeUninit<fi_context2>>);

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the endpoint that may have used it is closed.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A failure, and the peer that it concerns.
pub(crate) type Fault = (Failure, Option<Rank>);

pub(crate) struct Transfers {
    /// Before `posted`, so that it closes first.
    pub(crate) endpoint: Endpoint,
    /// A context for each operation that the provider has had at once, and what it has now.
    posted: Vec<(Context, Option<Operation>)>,
    vacant: Vec<usize>,
    /// What the provider has not taken yet.
    backlog: Vec<Operation>,
    /// Those of both that send, and that receive a segment.
    sends: usize,
    receives: usize,
    /// The longest message that is injected, if any is.
    inject_bytes: Option<usize>,
    /// Each rank's name, and its address once this rank has had to do with it.
    peers: Vec<(Box<[u8]>, Option<fi_addr_t>)>,
}

impl Transfers {
    pub(crate) fn new(
        endpoint: Endpoint,
        names: Vec<Box<[u8]>>,
        inject_bytes: Option<usize>,
    ) -> Self {
        let peers = names.into_iter().map(|name| (name, None)).collect();
        let (posted, vacant, backlog) = Default::default();
        Self { endpoint, posted, vacant, backlog, sends: 0, receives: 0, inject_bytes, peers }
    }

    /// Whether a message of that length is injected, and so needs no registered memory.
    #[inline]
    pub(crate) fn injects(&self, len: usize) -> bool {
        Some(len) <= self.inject_bytes
    }

    /// Whether anything but a credit is under way.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.sends + self.receives > 0
    }

    /// The reader of a send that has not completed.
    #[inline]
    pub(crate) fn unsent(&self) -> Option<Rank> {
        let all = self.backlog.iter().chain(self.posted.iter().flat_map(|(_, posted)| posted));
        let mut sends = all.filter(|one| matches!(one.purpose, Purpose::Send { .. }));
        (self.sends > 0).then(|| sends.next()?.peer())?
    }

    #[inline]
    fn address(&mut self, peer: Rank) -> Result<fi_addr_t, Failure> {
        match &mut self.peers[peer] {
            (_, Some(address)) => Ok(*address),
            (name, address) => Ok(*address.insert(self.endpoint.insert(name)?)),
        }
    }

    /// Starts an operation, now or in a later [`progress`](Self::progress).
    ///
    /// # Safety
    ///
    /// Its memory is ours until it completes or we are dropped, and registered if it must be.
    #[inline]
    pub(crate) unsafe fn start(&mut self, operation: Operation) -> Result<(), Fault> {
        self.count(&operation, 1);
        // SAFETY: passed on from our caller.
        if !unsafe { self.offer(operation) }? {
            self.backlog.push(operation);
        }
        Ok(())
    }

    /// Injects `data` if the provider takes it now. It must be one that [is injected](Self::injects).
    pub(crate) fn inject(&mut self, data: &[u8], reader: Rank, tag: u64) -> Result<bool, Failure> {
        assert!(self.injects(data.len()));
        let start = NonNull::from(data).cast();
        let data = Span { start, len: data.len(), descriptor: std::ptr::null_mut() };
        let to = self.address(reader)?;
        // SAFETY: it is short enough, and valid for the call.
        unsafe { self.endpoint.inject(data, to, tag) }
    }

    /// From now on every send leaves a completion.
    pub(crate) fn stop_injecting(&mut self) {
        self.inject_bytes = None;
    }

    /// Gives up what the provider has not taken.
    pub(crate) fn drop_backlog(&mut self) {
        std::mem::take(&mut self.backlog).iter().for_each(|one| self.count(one, -1));
    }

    #[inline]
    fn count(&mut self, operation: &Operation, change: isize) {
        match operation.purpose {
            Purpose::Send { .. } => self.sends = self.sends.wrapping_add_signed(change),
            Purpose::Receive { .. } => self.receives = self.receives.wrapping_add_signed(change),
            Purpose::Credit => {}
        }
    }

    /// Returns whether the provider has taken it.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start).
    #[inline]
    unsafe fn offer(&mut self, operation: Operation) -> Result<bool, Fault> {
        let Operation { purpose, span, tag } = operation;
        let blame = |failure| (failure, operation.peer());
        // Some providers take messages only from those whom they know.
        let address = operation.peer().map(|peer| self.address(peer)).transpose().map_err(blame)?;
        let to = address.filter(|_| matches!(purpose, Purpose::Send { .. }));
        if let Some(to) = to.filter(|_| self.injects(span.len)) {
            // SAFETY: passed on from our caller.
            let is_taken = unsafe { self.endpoint.inject(span, to, tag) }.map_err(blame)?;
            self.count(&operation, -isize::from(is_taken));
            return Ok(is_taken);
        }

        let index = self.vacant.last().copied().unwrap_or_else(|| self.add_context());
        let context = self.posted[index].0.0.as_ptr().cast();
        // SAFETY: our caller vouches for the memory, and the context is vacant until it completes.
        let taken = unsafe {
            match to {
                Some(to) => self.endpoint.send(span, to, tag, context),
                None => self.endpoint.receive(span, tag, context),
            }
        };
        if taken.map_err(blame)? {
            self.vacant.pop();
            self.posted[index].1 = Some(operation);
        }
        taken.map_err(blame)
    }

    #[cold]
    fn add_context(&mut self) -> usize {
        let index = self.posted.len();
        let context = Box::new_zeroed();
        self.posted.push((Context(NonNull::from(Box::leak(context))), None));
        self.vacant.push(index);
        index
    }

    /// Takes back the operation that `context` belongs to. An error may come with a context of the
    /// provider's own, so it is looked up and not followed.
    #[inline]
    fn retire(&mut self, context: *mut std::ffi::c_void) -> Option<Operation> {
        let index = self.posted.iter().position(|(own, _)| own.0.as_ptr() == context.cast())?;
        let operation = self.posted[index].1.take()?;
        self.vacant.push(index);
        self.count(&operation, -1);
        Some(operation)
    }

    /// Lets the provider work, and passes each operation that has completed to `done`, which may
    /// return one to start.
    ///
    /// # Safety
    ///
    /// What `done` returns is as [`start`](Self::start) asks.
    #[inline]
    pub(crate) unsafe fn progress(
        &mut self,
        mut done: impl FnMut(Operation) -> Option<Operation>,
    ) -> Result<(), Fault> {
        let mut room = [MaybeUninit::uninit(); BATCH];
        let completions = match self.endpoint.poll(&mut room) {
            Ok(completions) => completions,
            Err((Some(context), failure)) => match self.retire(context) {
                Some(operation) => return Err((failure, operation.peer())),
                // An injected message, to a peer that has gone. Its loss is for the reader to notice.
                None => &[],
            },
            Err((None, failure)) => return Err((failure, None)),
        };
        for completion in completions {
            let Some(operation) = self.retire(completion.op_context) else { continue };
            let is_send = matches!(operation.purpose, Purpose::Send { .. });
            if !is_send && completion.len != operation.span.len {
                return Err((Failure("a receive that came out short", FI_EIO), operation.peer()));
            }
            if let Some(next) = done(operation) {
                // SAFETY: passed on from our caller.
                unsafe { self.start(next) }?;
            }
        }

        // A peer that is still being connected to must not hold up the others.
        let mut index = 0;
        while let Some(&operation) = self.backlog.get(index) {
            // SAFETY: `start` was promised this.
            match unsafe { self.offer(operation) }? {
                true => _ = self.backlog.remove(index),
                false => index += 1,
            }
        }
        Ok(())
    }
}
