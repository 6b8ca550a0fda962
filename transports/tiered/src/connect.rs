//! Connecting a group over the far transport, and each of its nodes over the near one.

use crate::Tiered;
use allfold_transport::{
    Allocator, Capabilities, ConnectError, Connector, Exchange, Group, Memory, Rank, Transport,
};
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

/// What a rank's part in an allgather starts with, while the nodes connect side by side.
const CONNECTING: u8 = 0;
const CONNECTED: u8 = 1;
const REFUSED: u8 = 2;

/// Connects ranks whose nodes are known.
#[derive(Clone, Debug)]
pub struct TieredConnector<N, F> {
    /// For the ranks of one node. What it makes must not be [`Capabilities::DIRECT`].
    pub near: N,
    /// For all ranks.
    pub far: F,
    /// For each rank of the job, any number that it shares with the others on its node only.
    pub nodes: Arc<[usize]>,
    /// That of the transport.
    pub name: &'static str,
}

impl<N: Connector, F: Connector> Connector for TieredConnector<N, F> {
    type Transport = Tiered<N::Transport, F::Transport>;

    fn connect(
        &self,
        group: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Self::Transport, ConnectError> {
        let mut numbers = BTreeMap::new();
        let mut number = |&job_rank: &Rank| {
            let next = numbers.len();
            *numbers.entry(self.nodes[job_rank]).or_insert(next)
        };
        let nodes: Vec<_> = group.job_ranks.iter().map(&mut number).collect();
        let locals: Vec<_> = (0..group.size()).filter(|&x| nodes[x] == nodes[group.rank]).collect();

        let far = self.far.connect(group, exchange)?;
        let place = locals.partition_point(|&local| local < group.rank);
        let mut node = Group::new(place, locals.iter().map(|&x| group.job_ranks[x]).collect());
        node.first_tag = group.first_tag;
        let near = side_by_side(&locals, exchange, |exchange| self.near.connect(&node, exchange))?;
        assert!(!near.capabilities().contains(Capabilities::DIRECT), "the near tier is direct");
        Ok(Tiered::new(near, far, (nodes, locals), (Arc::clone(&self.nodes), self.name)))
    }
}

/// The near tier's allocator, on every node at once.
pub(crate) struct ByNode {
    pub(crate) near: Box<dyn Allocator>,
    pub(crate) locals: Vec<Rank>,
}

impl Allocator for ByNode {
    fn allocate(
        &self,
        bytes: usize,
        exchange: &mut dyn Exchange,
    ) -> Result<Arc<dyn Memory>, ConnectError> {
        side_by_side(&self.locals, exchange, |exchange| self.near.allocate(bytes, exchange))
    }
}

/// Runs `connect` with an exchange among `members`, while the other ranks do so among theirs. If any
/// of them fails, all do.
fn side_by_side<T>(
    members: &[Rank],
    exchange: &mut dyn Exchange,
    connect: impl FnOnce(&mut dyn Exchange) -> Result<T, ConnectError>,
) -> Result<T, ConnectError> {
    let mut gather = |state: u8, bytes: &[u8]| exchange.allgather(&[&[state], bytes].concat());
    let body = |part: &Vec<u8>| part.get(1..).unwrap_or_default().to_vec();
    let outcome = connect(&mut |mine: &[u8]| {
        let all = gather(CONNECTING, mine)?;
        io::Result::Ok(members.iter().map(|&member| body(&all[member])).collect())
    });
    let (state, told) = match &outcome {
        Ok(_) => (CONNECTED, Vec::new()),
        Err(ConnectError::Exchange(_)) => return outcome,
        Err(ConnectError::Refused { rank, reason }) => (REFUSED, refusal(members[*rank], reason)),
        Err(error) => (REFUSED, refusal(members[0], &format!("is on a node whose {error}"))),
    };
    // Other nodes may need more allgathers than this one.
    loop {
        let all = gather(state, &told)?;
        if all.iter().all(|part| part.first() != Some(&CONNECTING)) {
            let first = all.iter().find(|part| part.first() == Some(&REFUSED)).map(body);
            let Some((rank, reason)) = first.as_ref().and_then(|told| told.split_first_chunk())
            else {
                return outcome;
            };
            let reason = String::from_utf8_lossy(reason).into_owned();
            return Err(ConnectError::Refused { rank: u32::from_le_bytes(*rank) as Rank, reason });
        }
    }
}

fn refusal(rank: Rank, reason: &str) -> Vec<u8> {
    [&(rank as u32).to_le_bytes(), reason.as_bytes()].concat()
}
