//! Sets up, in a thread of its own, the engine of a communicator whose first call is a non-blocking one.

use crate::engine::Engine;
use crate::errors::{Stop, catching, message};
use crate::group::MpiComm;
use crate::set_up::{Finisher, SetUp};
use crate::{lock, progress};
use allfold::transport::support::spawn_without_signals;
use std::mem;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

/// The threads that may still hold an engine.
static THREADS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Starts a call on the engine, or fails the call.
type Start = Box<dyn FnOnce(Result<&Engine, &Stop>) + Send>;

#[derive(Default)]
pub(crate) struct Connecting(Mutex<Outcome>);

#[derive(Default)]
struct Outcome {
    /// The calls that wait for the engine, in the order of their starts.
    queued: Vec<Start>,
    engine: Option<Result<Engine, Stop>>,
}

impl Connecting {
    /// All ranks call this together, and none waits for another.
    pub(crate) fn begin(mpi_comm: MpiComm, is_one_node: bool) -> Result<Arc<Self>, Stop> {
        let set_up = SetUp::begin(mpi_comm, is_one_node, Finisher::Background)?;
        let connecting = Arc::new(Self::default());
        let shared = Arc::clone(&connecting);
        let thread = spawn_without_signals("allfold-set-up", move || {
            // The calls have been started, so they can no longer be forwarded.
            let engine = catching(|| set_up.finish(0).map(Engine::used))
                .map_err(|stop| Stop::Failed(message(stop)));
            let outcome = &mut *lock(&shared.0);
            outcome.queued.drain(..).for_each(|start| start(engine.as_ref()));
            outcome.engine = Some(engine);
        })?;
        let mut threads = lock(&THREADS);
        threads.retain(|thread| !thread.is_finished());
        threads.push(thread);
        Ok(connecting)
    }

    /// Has the thread run `start`. Returns false if the set-up has ended already.
    pub(crate) fn defer(&self, start: Start) -> bool {
        let Outcome { queued, engine: None } = &mut *lock(&self.0) else { return false };
        queued.push(start);
        true
    }

    /// Waits for the engine, and takes it.
    pub(crate) fn wait(&self) -> Result<Engine, Stop> {
        loop {
            if let Some(engine) = lock(&self.0).engine.take() {
                return engine;
            }
            progress::drive();
            thread::yield_now();
        }
    }
}

/// Waits for the threads, whose set-ups have ended if the program has completed its requests.
pub(crate) fn finalize() {
    let threads = mem::take(&mut *lock(&THREADS));
    threads.into_iter().for_each(|thread| _ = thread.join());
}
