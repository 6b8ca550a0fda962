//! Calls that are planned once, and started often.

use super::call::{Arguments, Call, Input};
use super::communicator::Communicator;
use super::pending::untracked;
use super::request::Request;
use crate::base::Result;
use crate::plan::PlanHandle;
use std::fmt;
use std::ptr::NonNull;
use std::time::Duration;

/// A call that has been [prepared](Communicator::prepare), with its buffers. The call keeps its
/// plan for as long as it lives, however many other kinds of call are made. No start has to plan,
/// and no start after the first allocates. That does not hold for a send or a receive, nor for a gatherv, scatterv or
/// alltoallv with long blocks, whose plan depends on the other ranks' counts.
///
/// Each start is a call like any other. It matches a peer's blocking, started or persistent call,
/// and makes progress as a [`Request`] does. Like a request, a persistent call must not be dropped
/// while it is under way.
///
/// ```
/// use allfold::{Call, op::Sum};
///
/// allfold::loopback(2, |comm| {
///     let mut dot = comm.prepare(Call::allreduce([0.0], [0.0], Sum)).unwrap();
///     for step in [1.0, 2.0, 3.0] {
///         *dot.input_mut() = [step];
///         dot.start(&comm).unwrap();
///         // Other work, and other calls.
///         dot.wait().unwrap();
///         assert_eq!(dot.result(), Some(&[2.0 * step][..]));
///     }
/// });
/// ```
#[must_use = "a persistent call does nothing until it is started"]
pub struct Persistent<'a, T, I, O> {
    pub(super) request: Request<'a, I, O>,
    arguments: NonNull<Arguments<'a, T>>,
    /// Whether its latest start or run has returned, rather than panicked.
    has_begun: bool,
    _plan: PlanHandle,
}

// SAFETY: the request owns the arguments, and is `Send` under the same bounds.
unsafe impl<T, I: Send, O: Send> Send for Persistent<'_, T, I, O> {}

impl Communicator {
    /// Checks and plans a call. Preparing neither sends nor waits, and the other ranks need not
    /// prepare their call. Bad arguments break the communicator, as in any call.
    pub fn prepare<'a, T: 'a, I: Input<T>, O: AsMut<[T]>>(
        &self,
        call: Call<'a, T, I, O>,
    ) -> Result<Persistent<'a, T, I, O>> {
        let (mut request, arguments) = Request::unstarted(&self.calls, call);
        // SAFETY: the request is new and owns the arguments. The call is only planned, not run.
        let work = unsafe { request.work(&self.calls, arguments)? };
        Ok(Persistent { _plan: self.calls.pin(&work)?, request, arguments, has_begun: false })
    }
}

impl<T: 'static, I, O> Persistent<'static, T, I, O>
where
    I: Input<T> + Send + 'static,
    O: AsMut<[T]> + Send + 'static,
{
    /// Starts the call on the current contents of its buffers, and returns at once. The call must
    /// own its buffers.
    ///
    /// Two mistakes are an [invalid argument](crate::ErrorKind::InvalidArgument), and break `comm`:
    ///
    /// - `comm` is not the communicator that prepared the call.
    /// - The call is under way: it has been started, and no test or wait has found it complete.
    ///
    /// ```compile_fail,E0597
    /// # use allfold::{Call, InPlace, op::Sum};
    /// # let comm = allfold::Communicator::from_env().unwrap();
    /// let mut data = vec![1.5; 100];
    /// comm.prepare(Call::allreduce(InPlace, &mut data, Sum)).unwrap().start(&comm);
    /// ```
    pub fn start(&mut self, comm: &Communicator) -> Result<()> {
        self.request.pending.check_ready(&comm.calls)?;
        self.has_begun = false;
        // SAFETY: `check_ready` has checked `comm`, and that no call is under way. All that the
        // call borrows is `'static`.
        unsafe { self.request.begin(&comm.calls, self.arguments, untracked)? };
        self.has_begun = true;
        Ok(())
    }
}

impl<'a, T: 'a, I, O> Persistent<'a, T, I, O> {
    /// Like [`start`](Persistent::start) followed by [`wait`](Self::wait), but takes the faster
    /// path of a blocking call. The call may borrow its buffers.
    pub fn run(&mut self, comm: &Communicator) -> Result<()>
    where
        I: Input<T>,
        O: AsMut<[T]>,
    {
        self.request.pending.check_ready(&comm.calls)?;
        self.has_begun = false;
        // SAFETY: no call is under way, and the new call has ended when `run` returns.
        let outcome = unsafe {
            self.request.work(&comm.calls, self.arguments).and_then(|work| comm.calls.run(&work))
        };
        self.request.pending.record_outcome(outcome.clone());
        self.has_begun = true;
        outcome.map(drop)
    }

    /// See [`Request::test`]. A call that has never been started counts as complete.
    pub fn test(&mut self) -> Result<bool> {
        self.request.test()
    }

    /// Waits until the call is complete. The call keeps its buffers, even after an error.
    pub fn wait(&mut self) -> Result<()> {
        self.wait_for(Duration::MAX).map(drop)
    }

    /// See [`Request::cancel`].
    pub fn cancel(&mut self) -> bool {
        self.request.cancel()
    }

    /// See [`Request::wait_for`].
    pub fn wait_for(&mut self, limit: Duration) -> Result<bool> {
        self.request.wait_for(limit)
    }

    /// The input, to be filled for the next start. If its length changes, the next start may need
    /// a new plan.
    ///
    /// # Panics
    ///
    /// If the call is under way.
    #[track_caller]
    pub fn input_mut(&mut self) -> &mut I {
        // SAFETY: no call is under way, and none can start while we are borrowed.
        unsafe { &mut self.idle_buffers().as_mut().0 }
    }

    /// The output. In an in-place call it is also the input.
    ///
    /// # Panics
    ///
    /// If the call is under way.
    #[track_caller]
    pub fn output_mut(&mut self) -> &mut O {
        // SAFETY: as in `input_mut`.
        unsafe { &mut self.idle_buffers().as_mut().1 }
    }

    /// This rank's result, as [`Outcome::result`](crate::Outcome::result) gives it. It is also `None`
    /// unless the latest start has been found complete.
    pub fn result(&self) -> Option<&[T]>
    where
        O: AsRef<[T]>,
    {
        let bytes = self.request.pending.result_bytes().filter(|_| self.has_begun)?;
        // SAFETY: as in `input_mut`.
        let (_, output) = unsafe { self.request.buffers().as_ref() };
        output.as_ref().get(..bytes / size_of::<T>().max(1))
    }

    /// See [`Request::into_buffers`].
    pub fn into_buffers(self) -> (I, O) {
        self.request.into_buffers()
    }

    #[track_caller]
    fn idle_buffers(&self) -> NonNull<(I, O)> {
        assert!(!self.request.pending.is_under_way(), "the call is under way; wait for it first");
        self.request.buffers()
    }
}

impl<T, I, O> fmt::Debug for Persistent<'_, T, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").finish_non_exhaustive()
    }
}
