//! The exchange of counts with which gatherv, scatterv and alltoallv start.

use allfold::{Algorithm, Collective};
use allfold_kernels::Kernel;
use allfold_schedule::cost::{Picos, Vector};
use allfold_schedule::records::{HEADER_BYTES, record_bytes};

use super::Section;
use super::case::Case;
use super::words::{self, time};

pub(super) struct Exchange {
    pub(super) collective: Collective,
    pub(super) algorithm: Algorithm,
    pub(super) record_bytes: usize,
    pub(super) time: Picos,
    /// Whether the blocks fit in the records, so that the call ends with the exchange.
    pub(super) carries_blocks: bool,
}

impl Exchange {
    pub(super) fn of(case: &Case<'_>) -> Option<Self> {
        let (collective, size, mut shape) = (case.shape.collective, case.shape.size, case.shape);
        shape.collective = collective.exchange_of_counts()?;
        let record_bytes = record_bytes(collective, size);
        let (records, mut model) =
            (Vector::new(record_bytes * size, Kernel::bytes()), case.model());
        let forced = case.forced_by.map(|_| case.method.algorithm);
        let method = model.select(forced, shape, &records, case.any_order, &case.link).method;
        Some(Self {
            collective: shape.collective,
            algorithm: method.algorithm,
            record_bytes,
            time: model.estimate(&method, shape, &records, &case.link).total(),
            carries_blocks: case.vector.bytes().div_ceil(size) <= record_bytes - HEADER_BYTES,
        })
    }
}

pub(super) fn section(case: &Case<'_>) -> Option<Section> {
    let exchange = Exchange::of(case)?;
    let mut lines = vec![format!(
        "{} of a record of {} for each rank, by {}: an estimated {}",
        exchange.collective,
        words::bytes(exchange.record_bytes as u64),
        exchange.algorithm,
        time(exchange.time)
    )];
    if case.shape.collective != Collective::Gatherv {
        let room = words::bytes((exchange.record_bytes - HEADER_BYTES) as u64);
        lines.push(format!("if no block has more than {room}, the blocks travel in the records"));
    }
    let sequel = match exchange.carries_blocks {
        true => "this call ends there; the sections below show what longer blocks would add",
        false => {
            "the sections below show what follows, for equal counts; empty blocks are not sent"
        }
    };
    lines.push(sequel.to_owned());
    Some(Section { title: "first, an exchange of counts".to_owned(), lines })
}
