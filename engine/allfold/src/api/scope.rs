//! Started calls that borrow their buffers.

use super::call::{Call, Input};
use super::communicator::Communicator;
use super::request::Request;
use crate::progress::{Shared, Ticket};
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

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
    let scope = scopeguard::guard(&scope, Scope::abandon_all);
    body(*scope)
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
        // SAFETY: what the call borrows outlives the scope, which abandons the ticket as it ends.
        unsafe { Request::start(&comm.calls, call, self.tracker(comm)) }
    }

    /// A function that adds a call's ticket to the scope. Its type is the same for all calls, so they share their code.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn tracker(&self, comm: &Communicator) -> impl FnOnce(&Ticket) {
        let mut started = self.started.borrow_mut();
        if started.len() == started.capacity() {
            // Keeps a long-lived scope from growing with every call.
            started.retain(|(shared, ticket)| !shared.lock().is_ok_and(|q| q.has_ended(ticket)));
            // Without room to spare, each further start would go through the list again.
            let len = started.len();
            started.reserve(len);
        }
        drop(started);
        |ticket| self.started.borrow_mut().push((Arc::clone(&comm.calls.shared), ticket.clone()))
    }
}

impl Scope<'_, '_> {
    /// Inside an operator `abandon` does nothing, but no call can be started there either.
    fn abandon_all(&self) {
        for (shared, ticket) in self.started.take() {
            shared.abandon(&ticket);
        }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
