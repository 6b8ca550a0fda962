//! Ranks learn from a launcher's key-value store where rank 0 listens, and with which token.
//!
//! Each rank puts an id of its host. Rank 0 reads the ids, and puts a token and its addresses, which
//! all ranks read. The session can then end at once. A rank gets only one session, so the outcome is
//! kept for later calls.

use super::arrivals::Arrivals;
use super::mpi::Mpi;
use super::store::{Job, Store};
use crate::base::{Error, ErrorKind, Result, Roster, check_rank};
use crate::bootstrap::digest::{digest, hex};
use crate::bootstrap::launch::{Launch, cannot_join};
use crate::bootstrap::rendezvous::absence;
use crate::bootstrap::root::{outer_interfaces, random_socket_name};
use allfold_oob::{Deadline, random};
use allfold_transport::support::{ForkGuard, kernel_id, spawn_without_signals};
use socket2::{Domain, Socket, Type};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{fs, io};

/// How often a waiting rank looks which ranks have arrived. Looking less often saves work, but may
/// miss a rank that soon gives up.
const ARRIVAL_INTERVAL: Duration = Duration::from_millis(50);

/// How long the launcher gets to end a session at exit. A longer time may hold up a finished process.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

const THREAD_NAME: &str = "allfold-launch";

const HOST_KEY: &str = "allfold-host";
const ROOT_KEY: &str = "allfold-root";

/// What a session with a launcher has yielded.
pub(super) struct Session {
    /// `None` in a job of one.
    pub(super) launch: Option<Launch>,
    /// This socket is bound and does not listen. It keeps rank 0's port from other programs between calls.
    _reservation: Option<Socket>,
}

static OUTCOME: OnceLock<Result<Session>> = OnceLock::new();

fn launch_of(outcome: &Result<Session>) -> Result<Option<Launch>> {
    outcome.as_ref().map(|session| session.launch.clone()).map_err(Error::clone)
}

/// The outcome of this process's session, if there has been one.
pub(super) fn earlier() -> Option<Result<Option<Launch>>> {
    OUTCOME.get().map(launch_of)
}

/// Runs the session, unless this process has had one.
pub(super) fn once<S: Store>(
    timeout: Option<Duration>,
    open: impl FnOnce(Deadline) -> io::Result<S> + Send + 'static,
) -> Result<Option<Launch>> {
    launch_of(OUTCOME.get_or_init(|| run(Deadline::after(timeout), Box::new(open))))
}

enum Event {
    Opened(Job),
    Ended(io::Result<Session>),
}

/// The session has a thread of its own, which is left behind if the launcher's library never returns.
/// After a failure the session is not ended, so that the launcher ends the ranks that still wait.
pub(super) fn run<S: Store>(
    deadline: Deadline,
    open: Box<dyn FnOnce(Deadline) -> io::Result<S> + Send>,
) -> Result<Session> {
    let failed =
        |error| cannot_join(format_args!("cannot join the job through {}: {error}", S::NAME));
    let (sender, events) = mpsc::channel();
    let thread = spawn_without_signals(THREAD_NAME, move || {
        let outcome = open(deadline).and_then(|mut store| {
            check_rank(store.job().rank, store.job().size).map_err(io::Error::other)?;
            let _ = sender.send(Event::Opened(store.job().clone()));
            let session = share_root(&mut store)?;
            match Mpi::now() {
                Mpi::Loaded if store.can_pass_to_mpi() => leave_at_exit(store),
                _ => store.leave(deadline)?,
            }
            Ok(session)
        });
        let _ = sender.send(Event::Ended(outcome));
    });
    let thread = thread.map_err(failed)?;

    let (mut job, mut arrivals) = (None, None);
    loop {
        match events.recv_timeout(ARRIVAL_INTERVAL) {
            Ok(Event::Opened(opened)) => {
                let Job { name, rank, size, is_one_host } = &opened;
                arrivals =
                    is_one_host.then(|| Arrivals::announce(name, *rank, *size).ok()).flatten();
                job = Some(opened);
            }
            Ok(Event::Ended(Err(error))) if error.kind() == io::ErrorKind::WouldBlock => break,
            Ok(Event::Ended(outcome)) => {
                let _ = thread.join();
                return outcome.map_err(failed);
            }
            Err(RecvTimeoutError::Timeout) if deadline.has_passed() => break,
            Err(RecvTimeoutError::Timeout) => drop(arrivals.as_mut().map(Arrivals::missing)),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(failed(io::Error::other("its thread panicked")));
            }
        }
    }
    let late = |message| Error::local(ErrorKind::TimedOut, message);
    Err(match (job, arrivals.as_mut().map(Arrivals::missing)) {
        (Some(job), Some(absent @ [_, ..])) => {
            absence(&Roster::without_hosts(job.rank, job.size), absent)
        }
        (Some(Job { rank, size, .. }), None) => late(format!(
            "not all {size} ranks joined the job in time, and {} does not tell rank {rank} which are \
             missing: look for those that report no such error",
            S::NAME
        )),
        _ => late(format!("the launcher stopped answering through {} during start-up", S::NAME)),
    })
}

fn share_root(store: &mut impl Store) -> io::Result<Session> {
    let Job { rank, size, .. } = *store.job();
    if size == 1 {
        return Ok(Session { launch: None, _reservation: None });
    }
    let here = host_id();
    store.put(HOST_KEY, &here)?;
    store.barrier()?;
    let mut reservation = None;
    if rank == 0 {
        let mut is_one_host = true;
        for peer in 1..size {
            is_one_host = is_one_host && store.get(peer, HOST_KEY)? == here;
        }
        let mut entry = hex(&random()?);
        if is_one_host {
            entry += &format!(",{}", random_socket_name()?);
        } else {
            let port = reservation.insert(reserve_port()?).local_addr()?.as_socket();
            entry += &address_list(
                port.map_or(0, |at| at.port()),
                store.longest_value().saturating_sub(entry.len()),
            )?;
        }
        store.put(ROOT_KEY, &entry)?;
    }
    store.barrier()?;
    let entry = store.get(0, ROOT_KEY)?;
    let (token, root) =
        entry.split_once(',').ok_or_else(|| io::Error::other("rank 0's address is garbled"))?;
    let (root, token) = (root.to_owned(), Some(token.to_owned()));
    let launch = Launch { rank, size, is_one_host: root.starts_with('@'), root, token };
    Ok(Session { launch: Some(launch), _reservation: reservation })
}

/// An id that is equal in processes that share their abstract Unix sockets: one kernel, one network namespace.
fn host_id() -> String {
    digest(&format!("{:?} {:?}", kernel_id().ok(), fs::read_link("/proc/self/ns/net").ok()))
}

/// A port that is free on all of this host's addresses.
fn reserve_port() -> io::Result<Socket> {
    let reserve = |anywhere: SocketAddr| {
        let socket = Socket::new(Domain::for_address(anywhere), Type::STREAM, None)?;
        if anywhere.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&anywhere.into())?;
        // Set after binding, so that no other socket has the port and rank 0 can still listen there.
        socket.set_reuse_address(true)?;
        io::Result::Ok(socket)
    };
    reserve((Ipv6Addr::UNSPECIFIED, 0).into())
        .or_else(|_| reserve((Ipv4Addr::UNSPECIFIED, 0).into()))
}

/// As many of this host's addresses as fit into `room`, each after a comma.
fn address_list(port: u16, room: usize) -> io::Result<String> {
    let mut list = String::new();
    for interface in outer_interfaces()? {
        // Without its scope, which would mean another interface on another host.
        let item = format!(",{}", SocketAddr::new(interface.ip, port));
        if list.len() + item.len() <= room {
            list += &item;
        }
    }
    match list.is_empty() {
        true => Err(io::Error::other("the job spans hosts, but rank 0's has only loopback")),
        false => Ok(list),
    }
}

/// Leaves the session open for `MPI_Init`, which may never come.
fn leave_at_exit<S: Store>(store: S) {
    type Leave = Box<dyn FnOnce(Deadline) + Send>;
    static SESSION: Mutex<Option<ForkGuard<Option<Leave>>>> = Mutex::new(None);

    extern "C" fn leave() {
        let session = SESSION.try_lock().ok().and_then(|mut session| session.take());
        // A forked child must not speak for the rank.
        let session = session.filter(|session| !session.is_inherited());
        let Some(leave) = session.and_then(|mut session| session.take()) else { return };
        let (working, done) = mpsc::sync_channel::<()>(0);
        let _ = spawn_without_signals(THREAD_NAME, move || {
            leave(Deadline::after(Some(EXIT_TIMEOUT)));
            drop(working);
        });
        let _ = done.recv_timeout(EXIT_TIMEOUT);
    }

    if let Ok(mut session) = SESSION.lock() {
        let leave: Leave = Box::new(|deadline| drop(store.leave(deadline)));
        *session = Some(ForkGuard::new(Some(leave)));
    }
    // Destructors run after all exit handlers, one of which may be MPI's.
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static DESTRUCTOR: extern "C" fn() = leave;
    std::hint::black_box(&DESTRUCTOR);
    if !S::ENDS_AFTER_MPI {
        // SAFETY: `leave` does not unwind, and the C library runs it before it unloads this code.
        unsafe { nix::libc::atexit(leave) };
    }
}
