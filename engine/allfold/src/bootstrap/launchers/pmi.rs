//! A client of the PMI-1 wire protocol, as Flux's RFC 13 describes it: lines of `key=value` words,
//! one answer to each request.

use super::mpi::Mpi;
use super::store::{Job, Store};
use crate::base::Variables;
use crate::bootstrap::root::Root;
use crate::bootstrap::wire::{self, Timed};
use allfold_oob::Deadline;
use allfold_transport::Rank;
use nix::libc::{F_DUPFD_CLOEXEC, F_GETFD, FD_CLOEXEC, fcntl};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use socket2::{Socket, Type};
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::str::FromStr;

/// No launcher's answer comes near this length. It bounds what a launcher can make a rank read.
const MAX_LINE_BYTES: usize = 1 << 16;

/// Slurm reads lines of 1,024 bytes, whatever it says of values, and the other words need room too.
const MAX_VALUE_BYTES: usize = 640;

pub(super) struct Pmi {
    line: Line,
    job: Job,
    longest_value: usize,
}

/// A copy of the socket that `PMI_FD` names, or why there is none. A program that a rank starts may
/// inherit the variable alone, and have a file of its own under that number.
pub(super) fn inherited_socket(variables: &Variables) -> Result<Socket, String> {
    let text = variables.get("PMI_FD").ok_or("PMI_FD is not set")?;
    let copy = |number: RawFd| {
        // SAFETY: neither call touches memory or changes the descriptor, which may be closed.
        let (flags, copy) = unsafe { (fcntl(number, F_GETFD), fcntl(number, F_DUPFD_CLOEXEC, 0)) };
        // SAFETY: the copy is new, and so ours alone.
        let socket = (copy >= 0).then(|| unsafe { Socket::from_raw_fd(copy) })?;
        let is_stream = socket.r#type().ok()? == Type::STREAM && socket.peer_addr().ok()?.is_unix();
        let maker = getsockopt(&socket, PeerCredentials).ok()?.pid();
        let is_inherited = flags & FD_CLOEXEC == 0 || Mpi::now() == Mpi::Initialized;
        (is_stream && is_inherited && maker.cast_unsigned() != std::process::id()).then_some(socket)
    };
    text.parse().ok().and_then(copy).ok_or_else(|| {
        format!(
            "PMI_FD={text} is not its launcher's socket: MPI_Finalize, or a program between the two, \
             has closed it"
        )
    })
}

/// The id of the process that serves `PMI_FD`, if it can be seen from here.
pub(super) fn server_process(variables: &Variables) -> Option<i32> {
    let server = getsockopt(&inherited_socket(variables).ok()?, PeerCredentials).ok()?;
    Some(server.pid()).filter(|&process| process != 0)
}

impl Pmi {
    pub(super) fn on_socket(
        socket: Socket,
        (rank, size): (Rank, usize),
        deadline: Deadline,
    ) -> io::Result<Self> {
        let line = Line { socket, deadline };
        // Slurm never answers a second `init`.
        if Mpi::now() != Mpi::Initialized {
            line.ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        }
        let limit: usize = line.ask("cmd=get_maxes", "maxes")?.field("vallen_max")?;
        let name: String = line.ask("cmd=get_my_kvsname", "my_kvsname")?.field("kvsname")?;
        line.send(&format!("cmd=get kvsname={name} key=PMI_process_mapping"))?;
        let mapping = line.receive()?.field::<String>("value");
        let is_one_host = mapping.is_ok_and(|mapping| is_one_node(&mapping));
        // The limit counts a C string's end.
        let longest_value = MAX_VALUE_BYTES.min(limit.saturating_sub(1));
        Ok(Self { line, job: Job { name, rank, size, is_one_host }, longest_value })
    }

    /// For Hydra's `-pmi-port`, where the launcher tells process `id` its rank.
    pub(super) fn at_port(port: &str, id: usize, deadline: Deadline) -> io::Result<Self> {
        let unreachable = |error| io::Error::other(format!("PMI_PORT={port}: {error}"));
        if Mpi::now() == Mpi::Initialized {
            return Err(unreachable(io::Error::other(
                "MPI has the one connection that a rank gets",
            )));
        }
        let addresses = Root::resolve(port).map_err(unreachable)?.addresses;
        let dial =
            |socket: io::Result<Socket>, address| socket.or_else(|_| wire::dial(address, deadline));
        let socket = addresses.iter().fold(Err(io::ErrorKind::NotFound.into()), dial);
        let line = Line { socket: socket.map_err(unreachable)?, deadline };
        // The socket stays open, like an inherited one. Hydra kills a rank that hangs up after a
        // failure, before the rank can say why.
        std::mem::forget(line.socket.try_clone()?);
        line.ask(&format!("cmd=initack pmiid={id}"), "initack")?;
        let set = || line.receive()?.expect("set");
        let (size, rank, _debug) = (set()?.field("size")?, set()?.field("rank")?, set()?);
        Self::on_socket(line.socket, (rank, size), deadline)
    }
}

impl Store for Pmi {
    const NAME: &str = "PMI-1";
    const ENDS_AFTER_MPI: bool = true;

    fn job(&self) -> &Job {
        &self.job
    }

    fn longest_value(&self) -> usize {
        self.longest_value
    }

    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        let Job { name, rank, .. } = &self.job;
        let request = format!("cmd=put kvsname={name} key={key}-{rank} value={value}");
        self.line.ask(&request, "put_result").map(drop)
    }

    fn barrier(&mut self) -> io::Result<()> {
        self.line.ask("cmd=barrier_in", "barrier_out").map(drop)
    }

    fn get(&mut self, rank: Rank, key: &str) -> io::Result<String> {
        let request = format!("cmd=get kvsname={} key={key}-{rank}", self.job.name);
        self.line.ask(&request, "get_result")?.field("value")
    }

    /// Slurm, whose stores are named `job.step`, never answers a second `init`. On a closed session
    /// `MPI_Init` fails instead of waiting for ever.
    fn can_pass_to_mpi(&self) -> bool {
        let numbers = self.job.name.split_once('.');
        !numbers.is_some_and(|(job, step)| [job, step].iter().all(|n| n.parse::<u32>().is_ok()))
    }

    fn leave(self, deadline: Deadline) -> io::Result<()> {
        match Mpi::now() {
            Mpi::Initialized => Ok(()),
            _ => Line { deadline, ..self.line }.ask("cmd=finalize", "finalize_ack").map(drop),
        }
    }
}

/// Whether each block of `(vector,(first node,nodes,ranks on each),...)` is node 0 alone.
pub(super) fn is_one_node(mapping: &str) -> bool {
    let blocks = mapping.strip_prefix("(vector,(");
    blocks.is_some_and(|blocks| blocks.split('(').all(|block| block.starts_with("0,1,")))
}

struct Line {
    socket: Socket,
    deadline: Deadline,
}

impl Line {
    fn ask(&self, request: &str, command: &str) -> io::Result<Answer> {
        self.send(request)?;
        self.receive()?.expect(command)
    }

    fn send(&self, request: &str) -> io::Result<()> {
        // Slurm needs a request in one piece.
        let line = format!("{request}\n");
        Timed(&self.socket, self.deadline).write_all(line.as_bytes()).map_err(explain)
    }

    /// Byte by byte, so that nothing is taken that belongs to the socket's next user.
    fn receive(&self) -> io::Result<Answer> {
        let mut line = Vec::new();
        while line.len() < MAX_LINE_BYTES && !self.deadline.has_passed() {
            let mut byte = [0];
            Timed(&self.socket, self.deadline).read_exact(&mut byte).map_err(explain)?;
            if byte == *b"\n" {
                return Ok(Answer(String::from_utf8_lossy(&line).into_owned()));
            }
            line.extend(byte);
        }
        Err(match self.deadline.has_passed() {
            true => io::ErrorKind::WouldBlock.into(),
            false => io::Error::other("the launcher's answer has no end"),
        })
    }
}

fn explain(error: io::Error) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionReset | UnexpectedEof => io::Error::other(
            "the launcher has closed the connection, as it does when the job ends, or when one \
             program of this rank has used it",
        ),
        _ => error,
    }
}

struct Answer(String);

impl Answer {
    fn word(&self, key: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    fn field<T: FromStr>(&self, key: &str) -> io::Result<T> {
        let value = self.word(key).and_then(|value| value.parse().ok());
        value.ok_or_else(|| self.instead_of(&format!("a value for {key}")))
    }

    fn expect(self, command: &str) -> io::Result<Self> {
        match (self.word("cmd") == Some(command), self.word("rc")) {
            (true, None | Some("0")) => Ok(self),
            _ => Err(self.instead_of(&format!("a successful {command}"))),
        }
    }

    fn instead_of(&self, wanted: &str) -> io::Error {
        let start = &self.0[..self.0.floor_char_boundary(200)];
        io::Error::other(format!("the launcher answered {start:?} instead of {wanted}"))
    }
}
