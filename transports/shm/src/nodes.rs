//! Finding out which ranks can share memory, by trying.

use crate::region::{Name, explain};
use allfold_transport::support::{agree, kernel_id, with_ulimit_cure};
use allfold_transport::{ConnectError, Exchange, Group, Rank};
use std::io::{self, ErrorKind};

/// Which ranks of a group can share memory. It is the same on all ranks.
#[derive(Debug)]
pub struct Nodes {
    /// For each rank, the lowest rank whose shared memory it can open.
    pub lowest: Vec<Rank>,
    /// If ranks of one machine cannot share memory: a sentence that names the first two, the cause and the cure.
    pub warning: Option<String>,
}

/// Has each rank of `group` make a region and open those of the lower ranks. Host names do not tell who can
/// share memory: containers may have the same name and separate memory, or the other way round.
pub fn nodes(group: &Group, exchange: &mut dyn Exchange) -> Result<Nodes, ConnectError> {
    let kernel = kernel_id().unwrap_or_default();
    let sample = Name::create(0).map_err(|error| explain(&error, "shared memory", 0));
    let offer = |(name, _): &(Name, _)| format!("{} {kernel}", name.as_str()).into();
    let (_sample, offers) = agree(exchange, sample, offer)?;

    let (mut lowest, mut warning) = (group.rank, None);
    for (peer, offer) in offers[..group.rank].iter().enumerate() {
        let offer = String::from_utf8_lossy(offer);
        let (name, peers_kernel) = offer.split_once(' ').unwrap_or_default();
        match Name::check_access(name) {
            Ok(()) => {
                lowest = peer;
                break;
            }
            Err(error) if peers_kernel == kernel => {
                warning.get_or_insert_with(|| why_apart(group.rank, peer, &error));
            }
            Err(_) => {}
        }
    }

    // This allgather also keeps the sample until all ranks have looked.
    let mine = [&lowest.to_le_bytes(), warning.unwrap_or_default().as_bytes()].concat();
    let mut nodes = Nodes { lowest: Vec::new(), warning: None };
    for (rank, report) in exchange.allgather(&mine)?.iter().enumerate() {
        let (lowest, warning) = report.split_first_chunk().unzip();
        nodes.lowest.push(lowest.copied().map_or(rank, Rank::from_le_bytes));
        if let Some(warning @ [_, ..]) = warning {
            nodes.warning.get_or_insert_with(|| String::from_utf8_lossy(warning).into_owned());
        }
    }
    Ok(nodes)
}

/// Explains the `error` that `rank` got from opening the region of `peer`, which runs on the same kernel.
fn why_apart(rank: Rank, peer: Rank, error: &io::Error) -> String {
    let cause = match error.kind() {
        ErrorKind::NotFound => {
            "each has a /dev/shm of its own; give them the same one (for containers, with --ipc=host)"
        }
        ErrorKind::PermissionDenied => {
            "they run as different users, or a security policy forbids it; start all ranks as one user"
        }
        _ => &format!("rank {rank} cannot open a file in /dev/shm: {}", with_ulimit_cure(error, 0)),
    };
    format!(
        "ranks {peer} and {rank} are on one machine, but use the network instead of shared memory: {cause}"
    )
}
