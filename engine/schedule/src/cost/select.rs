//! Turns the model's choices into ranges of counts, so that a call needs only a look-up.
//!
//! The model is asked at powers of two. Where two neighbouring powers get different methods, one
//! *switch point* is found between them. A count's method therefore never depends on which counts
//! were asked for before.

use super::model::LEAST_PIECE_BYTES;
use super::switch_points::range_around;
use super::{Link, Model, Vector};
use crate::{Algorithm, Method, Shape};
use std::ops::RangeInclusive;

/// A range is followed up to this many bytes, or to this multiple of the count asked for, whichever
/// is more. Following it further would spare a later call its planning, and slow the first call.
const REACH_BYTES: usize = 1 << 20;
const REACH_FACTOR: usize = 16;

/// How the calls in a range of counts are carried out.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The algorithm and its parameters.
    pub method: Method,
    /// The most bytes in a piece.
    pub piece_bytes: usize,
    /// Counts that all get this method and this length of piece. Longer vectors may get them too.
    pub counts: RangeInclusive<usize>,
}

impl Model {
    /// How a job carries out a call: with the `forced` algorithm, which must serve `shape`, or else
    /// with the one that the model [chooses](Self::choose) near the call's count.
    pub fn select(
        &mut self,
        forced: Option<Algorithm>,
        shape: Shape,
        vector: &Vector,
        any_order: bool,
        link: &Link,
    ) -> Selection {
        let mut choice_at = |count| {
            let vector = Vector { count, ..*vector };
            let algorithm = forced.unwrap_or_else(|| self.choose(shape, &vector, any_order, link));
            let method = self.method(algorithm, shape, &vector, any_order, link);
            (self.piece_bytes(&method, shape, &vector, link), method)
        };
        let reach = match forced {
            // Short vectors need no estimate, for which the model would build the root's schedule.
            Some(_) if vector.bytes() <= LEAST_PIECE_BYTES => {
                LEAST_PIECE_BYTES / vector.element_bytes / 2 + 1
            }
            _ => {
                (REACH_BYTES / vector.partial_bytes).max(vector.count.saturating_mul(REACH_FACTOR))
            }
        };
        let (power, counts) = range_around(vector.count, reach, |count| {
            let (piece_bytes, method) = choice_at(count);
            (piece_bytes, method.key())
        });
        let (piece_bytes, method) = choice_at(power);
        Selection { method, piece_bytes, counts }
    }
}
