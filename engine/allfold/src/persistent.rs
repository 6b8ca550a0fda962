//! Calls that are planned once, and started often.

use crate::call::Recipe;
use crate::plan::Pin;
use crate::{Call, Communicator, Input, Request, Result};
use std::fmt;
use std::ptr::NonNull;
use std::time::Duration;

/// A call that has been [prepared](Communicator::prepare), with its buffers. Its plan is kept for as
/// long as it lives, however many other kinds of call are made, so no start plans or allocates.
///
/// Each start is a call like any other: it matches a peer's blocking, started or persistent call, and
/// moves on as a [`Request`] does. Like that, it must not be dropped while it is under way.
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
pub struct Persistent<T: 'static, I, O> {
    request: Request<'static, I, O>,
    recipe: NonNull<Recipe<'static, T>>,
    /// Whether it has been started, or has been run without a panic.
    has_begun: bool,
    _plan: Pin,
}

// SAFETY: the recipe belongs to the request, which is `Send` on these terms.
unsafe impl<T, I: Send, O: Send> Send for Persistent<T, I, O> {}

impl Communicator {
    /// Checks and plans a call that owns its buffers. It neither sends nor waits, and other ranks need
    /// not do the same. Bad arguments break the communicator, as in any call.
    pub fn prepare<T, I, O>(&self, call: Call<'static, T, I, O>) -> Result<Persistent<T, I, O>>
    where
        T: 'static,
        I: Input<T> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        let (mut request, recipe) = Request::unstarted(self, call);
        // SAFETY: the request is new, the recipe is its own, and the task is only planned.
        let task = unsafe { request.task(self, recipe)? };
        Ok(Persistent { _plan: self.pin(&task)?, request, recipe, has_begun: false })
    }
}

impl<T, I, O> Persistent<T, I, O>
where
    I: Input<T> + Send + 'static,
    O: AsMut<[T]> + Send + 'static,
{
    /// Starts the call on what its buffers hold now, and returns at once.
    ///
    /// It is an [invalid argument](crate::ErrorKind::InvalidArgument) if `comm` is not the communicator
    /// that prepared it, or if it is under way: started, and not yet found complete by a test or wait.
    pub fn start(&mut self, comm: &Communicator) -> Result<()> {
        self.request.pending.check_ready(comm)?;
        self.has_begun = true;
        // SAFETY: that is what has been checked, and the call borrows nothing that ends.
        unsafe { self.request.begin(comm, self.recipe)? };
        self.request.pending.nudge();
        Ok(())
    }

    /// Like [`start`](Self::start) and then [`wait`](Self::wait), but by a blocking call's shorter way.
    pub fn run(&mut self, comm: &Communicator) -> Result<()> {
        self.request.pending.check_ready(comm)?;
        self.has_begun = false;
        // SAFETY: no call is under way, and the task has ended when `block_on` returns.
        let outcome =
            unsafe { self.request.task(comm, self.recipe).and_then(|task| comm.block_on(task)) };
        self.request.pending.note(&outcome);
        self.has_begun = true;
        outcome
    }
}

impl<T, I, O> Persistent<T, I, O> {
    /// See [`Request::test`]. A call that has never been started counts as complete.
    pub fn test(&mut self) -> Result<bool> {
        self.request.test()
    }

    /// Waits until the call is complete. It keeps its buffers, also after an error.
    pub fn wait(&mut self) -> Result<()> {
        self.wait_for(Duration::MAX).map(drop)
    }

    /// See [`Request::wait_for`].
    pub fn wait_for(&mut self, limit: Duration) -> Result<bool> {
        self.request.wait_for(limit)
    }

    /// The input, to be filled for the next start. With another length, that start needs another plan.
    ///
    /// # Panics
    ///
    /// If the call is under way.
    #[track_caller]
    pub fn input_mut(&mut self) -> &mut I {
        // SAFETY: no call is under way, and none can start while we are borrowed.
        unsafe { &mut self.idle_buffers().as_mut().0 }
    }

    /// The output, which in place is also the input.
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
        let is_valid = self.has_begun && self.request.pending.has_succeeded();
        let bytes = self.request.result_bytes.filter(|_| is_valid)?;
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

impl<T, I, O> fmt::Debug for Persistent<T, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").finish_non_exhaustive()
    }
}
