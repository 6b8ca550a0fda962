//! What allfold asks of a transport, and the suite that checks it.
//!
//! A transport moves tagged messages between the ranks of one communicator. A transport knows no algorithm
//! and no operator. Implement [`Transport`] and [`Connector`], and run [`conformance`] on them.
//!
//! # Terms
//!
//! - A *message* has one writer and up to [`MAX_FAN`] readers. Both ends compute its [`Envelope`]
//!   independently.
//! - A *round* is a run of up to [`MAX_FAN`] consecutive tags. Ranks go through the same rounds in
//!   the same order, skipping those that they have no part in, and a message is received in the
//!   round in which it is sent. In one round a rank writes at most [`MAX_FAN`] messages, of
//!   [`Limits::round_bytes`] in all, and reads at most [`MAX_FAN`], from distinct writers. Tags
//!   that no rank uses count as rounds too.
//! - A *slot* is transport memory that a writer fills with a message. A *view* is memory from which a reader
//!   reads a message. On a fabric both are registered ahead of time.
//! - A *loan* is a zero-copy message: the readers read it in the writer's shared buffer. Transports need not
//!   offer loans.
//! - A rank's *board* is its status: [`BOARD_WORDS`] words that the rank writes and its peers can copy. From
//!   boards a waiting rank finds out, out of band, what the other ranks are doing.
//! - A *channel* carries *packets* from one rank to another, apart from rounds. A transport with [`Channels`]
//!   can serve sends and receives too.
//!
//! # A round, as the engine runs it
//!
//! 1. [`expect`](Transport::expect) each incoming message, if the transport is
//!    [`DIRECT`](Capabilities::DIRECT).
//! 2. [`send`](Transport::send) each outgoing message, or [`reserve`](Transport::reserve), fill and
//!    [`post`](Transport::post) it. A message of several kilobytes may first be offered to
//!    [`lend`](Transport::lend).
//! 3. [`receive`](Transport::receive) each incoming message, in any order.
//! 4. Compute. The result may go straight into slots reserved for the next round, if the next round starts at
//!    the very next tag. Steps 3 and 4 may alternate.
//! 5. [`confirm`](Transport::confirm) the views if one may be a loan, and
//!    [`release`](Transport::release) them. Then [`reclaim`](Transport::reclaim) what was sent or lent.
//!    The collective call ends with [`settle`](Transport::settle).
//!
//! A transport may rely on this order. All writes of a round come before the round's first receive. Every
//! round that a rank has a part in ends with a release, and by then the rank has received all that it
//! expected.
//!
//! No method blocks, apart from [`Bell::sleep`] and [`Connector::connect`]. A method that cannot finish
//! returns [`Stall::Waiting`], and is called again with the same arguments. A transport with manual progress
//! reads its completion queue in those calls. The engine may call `settle` and `ring` at any time just to
//! make progress.

mod channels;
pub mod conformance;
mod connect;
mod memory;
mod message;
#[doc(hidden)]
pub mod prefetch;
#[doc(hidden)]
pub mod support;
mod threads;
mod transport;

pub use channels::{
    CHANNEL_BYTES, CHANNEL_PACKETS, Channels, PACKET_BYTES, Packet, URGENT_PACKETS,
};
pub use connect::{ConnectError, Connector, Exchange, Group};
pub use memory::{Allocator, Memory};
pub use message::{Envelope, MAX_ALIGN, MAX_FAN, Poll, Rank, Stall, Tag};
pub use threads::{ThreadExchange, thread_exchanges};
pub use transport::{BOARD_WORDS, Bell, Board, Capabilities, Limits, Presence, Transport};
