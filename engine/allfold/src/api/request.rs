//! Calls that have been started and not yet waited for.

use super::call::{Arguments, Call, Input, Outcome};
use super::communicator::Communicator;
use super::dispatcher::Dispatcher;
use super::pending::{Pending, untracked};
use crate::base::Result;
use crate::progress::{Ticket, Work};
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

/// A call that is under way, and holds its buffers.
///
/// Unless the job uses the [progress thread](crate::Progress::Thread), or awaits a call on the communicator, a request
/// makes progress only inside allfold:
///
/// - when the request is tested or waited for;
/// - during any other wait or test on the thread that started it;
/// - when a wait or test on any thread is held up on one of this rank's communicators in the same
///   job.
///
/// Requests may therefore be waited for in any order and on any thread.
///
/// The request's operator may run at any of those times, and must not need a lock that is held
/// then. If the operator panics, only the request's own communicator breaks. The panic unwinds
/// through a call on that communicator. It does not unwind through a call on another communicator:
/// the request reports an [error](crate::ErrorKind::Panicked) instead.
///
/// Dropping a request that is not complete [breaks](crate::ErrorKind::Abandoned) its communicator,
/// since the peers can no longer count on this rank. There are two exceptions. A receive that no message has
/// matched is just withdrawn. A request that is [detached on drop](Self::detach_on_drop) goes on.
///
/// # As a future
///
/// A request that owns its buffers can be awaited on any executor, and gives what [`wait`](Self::wait) gives.
/// The progress thread then advances the rank's started calls, may run their operators, and wakes the task once, at
/// the call's end. After its first poll a request is detached on drop, so a time-out or a `select!` breaks nothing.
/// A request that a [scope](crate::scope) has started is never detached.
#[must_use = "dropping a request that is not complete breaks its communicator"]
pub struct Request<'a, I, O> {
    /// Boxes, kept as pointers because the queue points into them. `None` once they are freed.
    owned: Option<Owned<'a, I, O>>,
    pub(crate) pending: Pending,
    /// If the call is to go on after a drop: what turns its memory into a waker that frees the memory.
    detach: Option<Detach>,
    /// Whether the call was started with the lifetime `'static`, and so borrows nothing.
    is_static: bool,
    buffers: PhantomData<(I, O)>,
}

struct Owned<'a, I, O> {
    buffers: NonNull<(I, O)>,
    arguments: NonNull<dyn Send + 'a>,
}

/// Takes an [`Owned`] with the buffers' type erased, since naming that type would make a request invariant in it.
type Detach = unsafe fn(NonNull<()>, NonNull<dyn Send + '_>) -> Waker;

/// The memory of a call whose request is gone. The queue drops it when the call has ended.
struct Detached<I, O>(Option<Owned<'static, I, O>>);

// SAFETY: it owns the buffers and the arguments, and the arguments are `Send`.
unsafe impl<I: Send, O: Send> Send for Detached<I, O> {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl<I, O> Sync for Detached<I, O> {}

impl<I, O> Wake for Detached<I, O> {
    fn wake(self: Arc<Self>) {}
}

impl<I, O> Drop for Detached<I, O> {
    fn drop(&mut self) {
        // SAFETY: the call has ended.
        self.0.take().map(|owned| unsafe { owned.free() });
    }
}

impl<I, O> Owned<'_, I, O> {
    /// Frees the arguments, and returns the buffers.
    ///
    /// # Safety
    ///
    /// No call refers to either.
    unsafe fn free(self) -> (I, O) {
        // SAFETY: both came from boxes.
        unsafe {
            drop(Box::from_raw(self.arguments.as_ptr()));
            *Box::from_raw(self.buffers.as_ptr())
        }
    }
}

// The buffers are boxed, and nothing is pinned through the request.
impl<I, O> Unpin for Request<'_, I, O> {}

// SAFETY: the request owns the buffers and the arguments, and the arguments are `Send`.
unsafe impl<I: Send, O: Send> Send for Request<'_, I, O> {}

impl Communicator {
    /// Starts a call that owns its buffers, and returns at once. Bad arguments break the
    /// communicator at once, and the request reports the error.
    ///
    /// ```
    /// use allfold::{Call, InPlace, op::Sum};
    ///
    /// allfold::loopback(2, |comm| {
    ///     let request = comm.start(Call::allreduce(InPlace, vec![1.5; 100], Sum));
    ///     // Other work, and other calls.
    ///     assert_eq!(request.wait().unwrap().output, [3.0; 100]);
    /// });
    /// ```
    ///
    /// To start a call on borrowed buffers, use a [`scope`](crate::scope). Without a scope, a forgotten request
    /// could outlive its buffers:
    ///
    /// ```compile_fail,E0597
    /// # use allfold::{Call, InPlace, op::Sum};
    /// # let comm = allfold::Communicator::from_env().unwrap();
    /// let mut data = vec![1.5; 100];
    /// std::mem::forget(comm.start(Call::allreduce(InPlace, &mut data, Sum)));
    /// ```
    pub fn start<T: 'static, I, O>(&self, call: Call<'static, T, I, O>) -> Request<'static, I, O>
    where
        I: Input<T> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        Request::start_static(&self.calls, call)
    }
}

impl<I, O> Request<'static, I, O> {
    pub(crate) fn start_static<T: 'static>(calls: &Dispatcher, call: Call<'static, T, I, O>) -> Self
    where
        I: Input<T> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        // SAFETY: all that the call borrows is `'static`.
        let mut request = unsafe { Self::start(calls, call, untracked) };
        request.is_static = true;
        request
    }
}

impl<'a, I, O> Request<'a, I, O> {
    /// # Safety
    ///
    /// What `call` borrows stays valid until the request is dropped or the ticket given to `track`
    /// has been abandoned.
    pub(crate) unsafe fn start<T: 'a>(
        calls: &Dispatcher,
        call: Call<'a, T, I, O>,
        track: impl FnOnce(&Ticket),
    ) -> Self
    where
        I: Input<T> + Send,
        O: AsMut<[T]> + Send,
    {
        let (mut request, arguments) = Self::unstarted(calls, call);
        // SAFETY: the request is new and owns the arguments. Our caller promises the rest.
        // The request keeps any error.
        let _ = unsafe { request.begin(calls, arguments, track) };
        request
    }

    /// A request that has not been started, and a typed pointer to its arguments. The pointer is
    /// valid for as long as the request lives.
    pub(crate) fn unstarted<T: 'a>(
        calls: &Dispatcher,
        call: Call<'a, T, I, O>,
    ) -> (Self, NonNull<Arguments<'a, T>>) {
        let buffers = NonNull::from(Box::leak(Box::new((call.input, call.output))));
        let arguments: NonNull<Arguments<'a, T>> =
            NonNull::from(Box::leak(Box::new(call.arguments)));
        let (owned, pending) = (Some(Owned { buffers, arguments }), Pending::new(calls));
        (Self { owned, pending, detach: None, is_static: false, buffers: PhantomData }, arguments)
    }

    /// The input and the output. They may be touched only while no call is under way.
    pub(crate) fn buffers(&self) -> NonNull<(I, O)> {
        self.owned.as_ref().expect("they are taken only with the request").buffers
    }

    /// Checks the call on the buffers as they are now.
    ///
    /// # Safety
    ///
    /// `arguments` are the request's own, and no call is under way. The call ends before the
    /// request is dropped, and before anything else touches the buffers.
    pub(crate) unsafe fn work<T>(
        &mut self,
        calls: &Dispatcher,
        arguments: NonNull<Arguments<'a, T>>,
    ) -> Result<Work<'a>>
    where
        T: 'a,
        I: Input<T>,
        O: AsMut<[T]>,
    {
        // SAFETY: passed on from our caller.
        let ((input, output), arguments) = unsafe { (self.buffers().as_mut(), arguments.as_ref()) };
        arguments.work(calls, input, output)
    }

    /// # Safety
    ///
    /// `arguments` and `calls` are the request's own, and no call is under way. What the call
    /// borrows stays valid until the request is dropped or the ticket has been abandoned.
    pub(crate) unsafe fn begin<T>(
        &mut self,
        calls: &Dispatcher,
        arguments: NonNull<Arguments<'a, T>>,
        track: impl FnOnce(&Ticket),
    ) -> Result<()>
    where
        T: 'a,
        I: Input<T> + Send,
        O: AsMut<[T]> + Send,
    {
        // SAFETY: the buffers and arguments are `Send`. Only `reclaim` frees them, after ending the
        // call.
        unsafe {
            let work = self.work(calls, arguments);
            self.pending.begin(calls, work.as_ref().map_err(Clone::clone), track)
        }
    }

    /// Advances the call, and says whether it is complete. It never blocks, and its work is bounded: about a
    /// megabyte for each communicator, and for each peer with which messages are under way.
    ///
    /// Time outside allfold counts little towards the time-out: each gap between two tests counts
    /// for at most 0.2 s, or a quarter of the time-out. A peer's death is noticed however rare the
    /// tests are.
    pub fn test(&mut self) -> Result<bool> {
        self.pending.test()
    }

    /// Waits until the call is complete, and gives its buffers back. An error drops the buffers. To
    /// keep them, use [`wait_for`](Self::wait_for) and [`into_buffers`](Self::into_buffers).
    pub fn wait(mut self) -> Result<Outcome<I, O>> {
        self.wait_for(Duration::MAX)?;
        Ok(self.outcome())
    }

    /// The call has been seen complete.
    fn outcome(&mut self) -> Outcome<I, O> {
        let (input, output) = self.reclaim().expect("the outcome is taken only once");
        Outcome { input, output, result_bytes: self.pending.result_bytes() }
    }

    /// Waits for at most `limit`, and says whether the call is complete. Reaching the limit does
    /// not break the communicator.
    pub fn wait_for(&mut self, limit: Duration) -> Result<bool> {
        self.pending.wait_for(limit)
    }

    /// Takes back a receive that no message has matched, and returns true. The call is then complete, and has no
    /// result. Any other call is left as it is: wait for it, or its message is lost.
    pub fn cancel(&mut self) -> bool {
        self.pending.withdraw()
    }

    /// Gives the input and the output back, whether or not the call succeeded. If the call is still
    /// under way, its communicator breaks, as when the request is dropped.
    ///
    /// # Panics
    ///
    /// If called from inside an operator, unless a test or wait has found the call complete.
    pub fn into_buffers(mut self) -> (I, O) {
        self.reclaim().expect("an operator must not take a request apart")
    }

    /// Ends the call, frees its arguments and returns its buffers. If the call cannot be ended
    /// because this thread is inside an operator, it leaks both and returns `None`.
    fn reclaim(&mut self) -> Option<(I, O)> {
        let owned = self.owned.take()?;
        // SAFETY: the queue no longer has the call.
        self.pending.end().then(|| unsafe { owned.free() })
    }
}

impl<I: Send + 'static, O: Send + 'static> Request<'static, I, O> {
    /// Lets the call go on if the request is dropped, instead of breaking the communicator. The progress thread then
    /// completes the call and drops its buffers. A receive still takes its message, if that comes before
    /// the time-out. To keep the message for a later receive, [`cancel`](Self::cancel) first.
    ///
    /// A future needs this only if it may be dropped before its first poll.
    pub fn detach_on_drop(mut self) -> Self {
        self.allow_detaching();
        self
    }
}

impl<I: Send + 'static, O: Send + 'static> Request<'_, I, O> {
    /// Does nothing for a scope's request, whose operator and counts may be borrowed.
    fn allow_detaching(&mut self) {
        self.detach = self.is_static.then_some(|buffers, arguments| {
            // SAFETY: the owner is this request, which was started with the lifetime `'static`.
            let arguments = unsafe {
                std::mem::transmute::<NonNull<dyn Send + '_>, NonNull<dyn Send>>(arguments)
            };
            let owned = Owned::<I, O> { buffers: buffers.cast(), arguments };
            Arc::new(Detached(Some(owned))).into()
        });
    }
}

// The compiler forgets lifetimes when it checks that an async block is `Send`. If only `Request<'static>` were a
// future, a spawned task could not pass a request to a combinator such as `join`.
impl<I: Send + 'static, O: Send + 'static> Future for Request<'_, I, O> {
    type Output = Result<Outcome<I, O>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.allow_detaching();
        match self.pending.poll(context.waker())? {
            true => Poll::Ready(Ok(self.outcome())),
            false => Poll::Pending,
        }
    }
}

impl<I, O> Drop for Request<'_, I, O> {
    fn drop(&mut self) {
        if let Some(detach) = self.detach.filter(|_| self.pending.is_under_way())
            && let Some(Owned { buffers, arguments }) = self.owned.take()
        {
            // SAFETY: the function was made for this request's memory, and the waker lasts until the call has ended.
            self.pending.detach(unsafe { detach(buffers.cast(), arguments) });
        }
        self.reclaim();
    }
}

impl<I, O> fmt::Debug for Request<'_, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
