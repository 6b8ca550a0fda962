//! Calls that have been started and not yet waited for.

use super::call::{Arguments, Call, Input, Outcome};
use super::communicator::Communicator;
use super::pending::Pending;
use crate::base::{Result, Task};
use crate::progress::{Shared, Ticket};
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

/// A call that is under way, and holds its buffers.
///
/// A request makes progress only inside allfold:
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
/// since the peers can no longer count on this rank.
#[must_use = "dropping a request that is not complete breaks its communicator"]
pub struct Request<'a, I, O> {
    /// Boxes, kept as pointers because the queue points into them. `None` once they are freed.
    owned: Option<Owned<'a, I, O>>,
    pub(crate) pending: Pending,
    pub(crate) result_bytes: Option<usize>,
    buffers: PhantomData<(I, O)>,
}

struct Owned<'a, I, O> {
    buffers: NonNull<(I, O)>,
    arguments: NonNull<dyn Send + 'a>,
}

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
    /// To start a call on borrowed buffers, use a [`scope`]. Without a scope, a forgotten request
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
        // SAFETY: all that the call borrows is `'static`.
        unsafe { Request::start(self, call, |_| {}) }
    }
}

impl<'a, I, O> Request<'a, I, O> {
    /// # Safety
    ///
    /// What `call` borrows stays valid until the request is dropped or the ticket given to `track`
    /// has been abandoned.
    unsafe fn start<T: 'a>(
        comm: &Communicator,
        call: Call<'a, T, I, O>,
        track: impl FnOnce(Ticket),
    ) -> Self
    where
        I: Input<T> + Send,
        O: AsMut<[T]> + Send,
    {
        let (mut request, arguments) = Self::unstarted(comm, call);
        // SAFETY: the request is new and owns the arguments. Our caller promises the rest.
        // The request keeps any error.
        let _ = unsafe { request.begin(comm, arguments, track) };
        request
    }

    /// A request that has not been started, and a typed pointer to its arguments. The pointer is
    /// valid for as long as the request lives.
    pub(crate) fn unstarted<T: 'a>(
        comm: &Communicator,
        call: Call<'a, T, I, O>,
    ) -> (Self, NonNull<Arguments<'a, T>>) {
        let buffers = NonNull::from(Box::leak(Box::new((call.input, call.output))));
        let arguments: NonNull<Arguments<'a, T>> =
            NonNull::from(Box::leak(Box::new(call.arguments)));
        let (owned, pending) = (Some(Owned { buffers, arguments }), Pending::new(comm));
        (Self { owned, pending, result_bytes: None, buffers: PhantomData }, arguments)
    }

    /// The input and the output. They may be touched only while no call is under way.
    pub(crate) fn buffers(&self) -> NonNull<(I, O)> {
        self.owned.as_ref().expect("they are taken only with the request").buffers
    }

    /// Checks the call on the buffers as they are now.
    ///
    /// # Safety
    ///
    /// `arguments` are the request's own, and no call is under way. The task ends before the
    /// request is dropped, and before anything else touches the buffers.
    pub(crate) unsafe fn task<T>(
        &mut self,
        comm: &Communicator,
        arguments: NonNull<Arguments<'a, T>>,
    ) -> Result<Task<'a>>
    where
        T: 'a,
        I: Input<T>,
        O: AsMut<[T]>,
    {
        // SAFETY: passed on from our caller.
        let ((input, output), arguments) = unsafe { (self.buffers().as_mut(), arguments.as_ref()) };
        arguments.task(comm, input, output).inspect(|task| self.result_bytes = task.result_bytes)
    }

    /// # Safety
    ///
    /// `arguments` and `comm` are the request's own, and no call is under way. What the call
    /// borrows stays valid until the request is dropped or the ticket has been abandoned.
    pub(crate) unsafe fn begin<T>(
        &mut self,
        comm: &Communicator,
        arguments: NonNull<Arguments<'a, T>>,
        track: impl FnOnce(Ticket),
    ) -> Result<()>
    where
        T: 'a,
        I: Input<T> + Send,
        O: AsMut<[T]> + Send,
    {
        // SAFETY: the buffers and arguments are `Send`. Only `reclaim` frees them, after ending the
        // call.
        unsafe {
            let task = self.task(comm, arguments);
            self.pending.begin(comm, task.as_ref().map_err(Clone::clone), track)
        }
    }

    /// Advances the call, and says whether it is complete. It never blocks.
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
        let result_bytes = self.result_bytes;
        let (input, output) = self.into_buffers();
        Ok(Outcome { input, output, result_bytes })
    }

    /// Waits for at most `limit`, and says whether the call is complete. Reaching the limit does
    /// not break the communicator.
    pub fn wait_for(&mut self, limit: Duration) -> Result<bool> {
        self.pending.wait_for(limit)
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
        let Owned { buffers, arguments } = self.owned.take()?;
        if !self.pending.end() {
            return None;
        }
        // SAFETY: both came from boxes, and the queue no longer has the call.
        unsafe {
            drop(Box::from_raw(arguments.as_ptr()));
            Some(*Box::from_raw(buffers.as_ptr()))
        }
    }
}

impl<I, O> Drop for Request<'_, I, O> {
    fn drop(&mut self) {
        self.reclaim();
    }
}

impl<I, O> fmt::Debug for Request<'_, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// Starts calls that borrow their buffers; see [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    /// The calls that may not have ended.
    started: RefCell<Vec<(Arc<Shared>, Ticket)>>,
    /// Both lifetimes are invariant, so that neither can be shortened to fit a buffer.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Runs `body` with a [`Scope`], in which a started call may borrow anything that outlives the
/// scope. A call that is not complete when `body` returns or panics is abandoned, even if its
/// request was forgotten.
///
/// ```
/// use allfold::{Call, op::{Max, Sum}};
///
/// allfold::loopback(4, |comm| {
///     let input = [comm.rank()];
///     let (mut sum, mut max) = ([0], [0]);
///     allfold::scope(|scope| {
///         let first = scope.start(&comm, Call::allreduce(&input, &mut sum, Sum));
///         let second = scope.start(&comm, Call::allreduce(&input, &mut max, Max));
///         second.wait()?;
///         first.wait().map(drop)
///     })
///     .unwrap();
///     assert_eq!((sum, max), ([6], [3]));
/// });
/// ```
///
/// A buffer must outlive the scope:
///
/// ```compile_fail,E0597
/// # use allfold::{Call, InPlace, op::Sum};
/// # let comm = allfold::Communicator::from_env().unwrap();
/// allfold::scope(|scope| {
///     let mut data = vec![1.5; 100];
///     std::mem::forget(scope.start(&comm, Call::allreduce(InPlace, &mut data, Sum)));
/// });
/// ```
pub fn scope<'env, R>(body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R) -> R {
    let scope = Scope { started: RefCell::default(), lifetimes: PhantomData };
    // Inside an operator `abandon` does nothing, but no call can be started there either.
    scopeguard::defer! {
        for (shared, ticket) in scope.started.take() {
            shared.abandon(ticket);
        }
    }
    body(&scope)
}

impl<'scope> Scope<'scope, '_> {
    /// Like [`Communicator::start`], for a call that borrows.
    pub fn start<T: 'scope, I, O>(
        &'scope self,
        comm: &Communicator,
        call: Call<'scope, T, I, O>,
    ) -> Request<'scope, I, O>
    where
        I: Input<T> + Send + 'scope,
        O: AsMut<[T]> + Send + 'scope,
    {
        let mut started = self.started.borrow_mut();
        if started.len() == started.capacity() {
            // Keeps a long-lived scope from growing with every call.
            started.retain(|(shared, ticket)| !shared.lock().is_ok_and(|q| q.has_ended(*ticket)));
        }
        drop(started);
        let track = |ticket| self.started.borrow_mut().push((Arc::clone(&comm.shared), ticket));
        // SAFETY: what the call borrows outlives the scope, which abandons the ticket as it ends.
        unsafe { Request::start(comm, call, track) }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
