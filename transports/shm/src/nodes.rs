//! Finding out which ranks can share memory, by trying.

use crate::segment::{Name, agree_on_all, explain};
use allfold_transport::{ConnectError, Exchange, Group, Rank};

/// For each rank of `group`, the lowest rank whose shared memory it can open. Host names say nothing
/// of that: containers may have the same name and separate memory, or the other way round.
pub fn nodes(group: &Group, exchange: &mut dyn Exchange) -> Result<Vec<Rank>, ConnectError> {
    let sample = Name::create(0).map_err(|error| explain(&error, "shared memory"));
    let offer = sample.as_ref().map(|(name, _)| name.as_str()).map_err(String::as_str);
    let names = agree_on_all(exchange, offer)?;
    let first = names[..group.rank].iter().position(|name| Name::is_ours_to_open(name));
    // The sample stays until all have looked.
    let firsts = agree_on_all(exchange, Ok(&first.unwrap_or(group.rank).to_string()))?;
    Ok(firsts.iter().enumerate().map(|(rank, first)| first.parse().unwrap_or(rank)).collect())
}
