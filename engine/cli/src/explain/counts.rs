//! The section on the exchange of counts with which gatherv, scatterv and alltoallv start.

use allfold::Collective;
use allfold_kernels::Kernel;
use allfold_schedule::cost::Vector;
use allfold_schedule::records::{HEADER_BYTES, record_bytes};

use super::Section;
use super::case::Case;
use super::words::{self, time};

pub(super) fn section(case: &Case<'_>) -> Option<Section> {
    let (collective, size, mut shape) = (case.shape.collective, case.shape.size, case.shape);
    shape.collective = collective.exchange_of_counts()?;
    let record = record_bytes(collective, size);
    let (records, mut model) = (Vector::new(record * size, Kernel::bytes()), case.model());
    let forced = case.forced_by.map(|_| case.method.algorithm);
    let method = model.select(forced, shape, &records, case.any_order, &case.link).method;
    let estimate = time(model.estimate(&method, shape, &records, &case.link).total());
    let mut lines = vec![format!(
        "{} of a record of {} for each rank, by {}: an estimated {estimate}",
        shape.collective,
        words::bytes(record as u64),
        method.algorithm
    )];
    let room = record - HEADER_BYTES;
    if collective != Collective::Gatherv {
        let room = words::bytes(room as u64);
        lines.push(format!("if no block has more than {room}, the blocks travel in the records"));
    }
    lines.push(
        match case.vector.bytes().div_ceil(size) <= room {
            true => "this call ends there; the sections below show what longer blocks would add",
            false => {
                "the sections below show what follows, for equal counts; empty blocks are not sent"
            }
        }
        .to_owned(),
    );
    Some(Section { title: "first, an exchange of counts".to_owned(), lines })
}
