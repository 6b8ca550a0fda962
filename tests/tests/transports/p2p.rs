//! The suite, on a model of MPI's matching among threads: short messages are buffered, and long ones are
//! read from the sender's memory when they are received.

use allfold_p2p::{Closing, Dial, Fault, Lane, P2pConnector, Wire};
use allfold_transport::{
    ConnectError, Connector, Envelope, Exchange, Group, Rank, Stall, Transport, thread_exchanges,
};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{slice, thread};

const EAGER_BYTES: usize = 4096;

struct Message {
    route: (Rank, Rank, Lane),
    copy: Option<Vec<u8>>,
    address: usize,
    len: usize,
    /// The sender of a long or acknowledged message waits for this to be dropped.
    _receipt: Arc<()>,
}

#[derive(Default)]
struct Network {
    messages: Mutex<Vec<Message>>,
    in_barrier: AtomicUsize,
}

enum Request {
    Send(Arc<()>),
    Receive { from: Rank, lane: Lane, address: usize, len: usize },
    Barrier,
}

struct End {
    rank: Rank,
    size: usize,
    network: Arc<Network>,
    model: Model,
}

// SAFETY: memory is touched in `send` and `test` only, and a send is complete once its message is gone.
unsafe impl Wire for End {
    type Request = Request;

    unsafe fn send(
        &self,
        to: Rank,
        lane: Lane,
        data: NonNull<[u8]>,
        acknowledged: bool,
    ) -> Result<Request, Fault> {
        // SAFETY: the caller's promise.
        let copy = (data.len() <= EAGER_BYTES).then(|| unsafe { data.as_ref() }.to_vec());
        let receipt = Arc::new(());
        let _receipt = if acknowledged || copy.is_none() { receipt.clone() } else { Arc::new(()) };
        let (address, len) = (data.as_ptr().expose_provenance(), data.len());
        let message = Message { route: (self.rank, to, lane), copy, address, len, _receipt };
        self.network.messages.lock().unwrap().push(message);
        Ok(Request::Send(receipt))
    }

    unsafe fn receive(
        &self,
        from: Rank,
        lane: Lane,
        room: NonNull<[u8]>,
    ) -> Result<Request, Fault> {
        Ok(Request::Receive {
            from,
            lane,
            address: room.as_ptr().expose_provenance(),
            len: room.len(),
        })
    }

    fn barrier(&self) -> Result<Request, Fault> {
        self.network.in_barrier.fetch_add(1, SeqCst);
        Ok(Request::Barrier)
    }

    fn test(&self, request: &mut Request) -> Result<bool, Fault> {
        let mut messages = self.network.messages.lock().unwrap();
        let (from, lane, address, len) = match *request {
            Request::Send(ref receipt) => return Ok(Arc::strong_count(receipt) == 1),
            Request::Barrier => return Ok(self.network.in_barrier.load(SeqCst) == self.size),
            Request::Receive { from, lane, address, len } => (from, lane, address, len),
        };
        let fits = |sent: &Message| sent.route == (from, self.rank, lane);
        let Some(at) = messages.iter().position(fits) else { return Ok(false) };
        let message = messages.remove(at);
        assert!(message.len <= len, "a receive is too short");
        let source = message.copy.as_ref().map_or(message.address as *const u8, Vec::as_ptr);
        // SAFETY: both ends have promised to leave their memory alone until now.
        unsafe { source.copy_to_nonoverlapping(address as *mut u8, message.len) };
        Ok(true)
    }

    fn sender(&self, lane: Lane) -> Option<Rank> {
        let messages = self.network.messages.lock().unwrap();
        messages
            .iter()
            .map(|sent| sent.route)
            .find(|route| (route.1, route.2) == (self.rank, lane))
            .map(|route| route.0)
    }

    fn release(self) {
        let is_clean = self.sender(Lane::Data).or(self.sender(Lane::Side)).is_none();
        self.model.released.lock().unwrap().push(is_clean);
    }
}

#[derive(Clone, Default)]
struct Model {
    networks: Arc<Mutex<BTreeMap<Vec<u8>, Arc<Network>>>>,
    /// For each wire that has been released, whether no message was left for it.
    released: Arc<Mutex<Vec<bool>>>,
    closed: Arc<AtomicUsize>,
}

impl Dial for Model {
    type Wire = End;
    const NAME: &str = "model";

    fn dial(&self, group: &Group, exchange: &mut dyn Exchange) -> Result<End, ConnectError> {
        static NAMES: AtomicUsize = AtomicUsize::new(0);
        let name = exchange.allgather(&NAMES.fetch_add(1, SeqCst).to_ne_bytes())?.swap_remove(0);
        let network = self.networks.lock().unwrap().entry(name).or_default().clone();
        Ok(End { rank: group.rank, size: group.size(), network, model: self.clone() })
    }

    fn hang_up(&self, mut closing: Closing<End>) {
        let closed = self.closed.clone();
        thread::spawn(move || {
            while let Some(unfinished) = closing.poll() {
                closing = unfinished;
                thread::sleep(Duration::from_millis(1));
            }
            closed.fetch_add(1, SeqCst);
        });
    }
}

allfold_transport::conformance_tests!(P2pConnector(Model::default()));

/// Runs `body` on two ranks. Returns what `Model::released` has once both have finished closing.
fn released_after(body: impl Fn(Rank, &mut allfold_p2p::P2p<Model>) + Sync) -> Vec<bool> {
    let connector = P2pConnector(Model::default());
    thread::scope(|scope| {
        for (rank, mut exchange) in thread_exchanges(2).into_iter().enumerate() {
            let (connector, body) = (&connector, &body);
            scope.spawn(move || {
                body(
                    rank,
                    &mut connector.connect(&Group::new(rank, vec![0, 1]), &mut exchange).unwrap(),
                );
            });
        }
    });
    let since = Instant::now();
    while connector.0.closed.load(SeqCst) < 2 {
        assert!(since.elapsed().as_secs() < 30, "the ranks never finished closing");
        thread::sleep(Duration::from_millis(1));
    }
    connector.0.released.lock().unwrap().clone()
}

fn write(end: &mut impl Transport, signature: u64, reader: Rank) {
    // SAFETY: it has no bytes.
    unsafe { end.send(Envelope::new(0, signature, 0), slice::from_ref(&reader), [].as_ptr()) }
        .unwrap();
    end.settle().unwrap();
}

#[test]
fn inquiries_are_collected_before_a_wire_is_released() {
    assert_eq!(released_after(|rank, end| assert!(end.inquire(1 - rank))), [true, true]);
}

#[test]
fn a_wire_is_kept_while_a_message_may_be_on_it() {
    assert_eq!(released_after(|rank, end| write(end, 0, 1 - rank)), []);
    let after_an_alarm = released_after(|rank, end| {
        if rank == 0 {
            end.raise_alarm();
        }
    });
    assert_eq!(after_an_alarm, []);
}

#[test]
fn a_mismatch_that_nobody_explains_becomes_a_failure() {
    released_after(|rank, end| {
        if rank == 1 {
            return write(end, 1, 0);
        }
        let mut stalls = Vec::new();
        while stalls.last() != Some(&Stall::Failed) {
            stalls.push(end.receive(Envelope::new(0, 0, 0), 1).unwrap_err());
            thread::sleep(Duration::from_millis(10));
        }
        assert!(stalls.contains(&Stall::Mismatch(1)));
        assert!(end.failure().unwrap().starts_with("rank 1 has made another call"));
    });
}
