//! Starting calls from several threads.

use super::call::{Call, Input};
use super::communicator::Communicator;
use super::dispatcher::Dispatcher;
use super::request::Request;
use crate::base::Result;
use crate::progress::Shared;
use allfold_kernels::Kernels;
use std::fmt;
use std::sync::Arc;

/// Starts calls on a communicator from any thread. It can be cloned and shared.
///
/// Collectives match in the order of their starts, so threads that start collectives must keep to one order on all
/// ranks. Sends and receives need only their own tags.
///
/// The rank leaves the communicator when the communicator and all its starters have been dropped. While a starter
/// exists, each blocking collective takes a lock.
///
/// ```
/// use allfold::Call;
///
/// allfold::loopback(2, |comm| {
///     let (starter, peer) = (&comm.starter().unwrap(), 1 - comm.rank());
///     std::thread::scope(|threads| {
///         for tag in 0..4 {
///             threads.spawn(move || {
///                 let swap = starter.start(Call::send_receive([tag], peer, [0], peer, tag));
///                 assert_eq!(swap.wait().unwrap().output, [tag]);
///             });
///         }
///     });
/// });
/// ```
#[derive(Clone)]
pub struct Starter(Arc<Handle>);

/// Keeps the engine in the queue.
struct Handle {
    kernels: Kernels,
    shared: Arc<Shared>,
}

impl Communicator {
    /// A handle through which several threads can start calls on this communicator. It fails only inside an operator.
    pub fn starter(&self) -> Result<Starter> {
        self.calls.with_queue(|queue| {
            queue.add_handle();
            Ok(Starter(Arc::new(Handle {
                kernels: self.calls.kernels,
                shared: Arc::clone(&self.calls.shared),
            })))
        })
    }
}

impl Starter {
    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.shared.roster.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.shared.roster.size()
    }

    /// See [`Communicator::start`].
    pub fn start<T: 'static, I, O>(&self, call: Call<'static, T, I, O>) -> Request<'static, I, O>
    where
        I: Input<T> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.with_dispatcher(|calls| Request::start_static(calls, call))
    }

    /// Not part of the stable API.
    #[doc(hidden)]
    #[inline]
    pub fn with_dispatcher<R>(&self, body: impl FnOnce(&Dispatcher) -> R) -> R {
        body(&Dispatcher::new(None, self.0.kernels, Arc::clone(&self.0.shared)))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Ok(mut queue) = self.shared.lock() {
            queue.drop_handle();
        }
    }
}

impl fmt::Debug for Starter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Starter")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
