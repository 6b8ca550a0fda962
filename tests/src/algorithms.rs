//! The algorithms that the tests force, and what each one promises.

use crate::reference::{Brackets, default_brackets};
use allfold::{Algorithm, Collective};

/// An algorithm to force, or the engine's own choice.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// `None` leaves it to the engine.
    pub algorithm: Option<Algorithm>,
    /// The tree that it evaluates.
    pub brackets: Brackets,
    /// Whether it serves only commutative operators.
    pub needs_commutative: bool,
}

impl Choice {
    /// The engine's own choice.
    pub const AUTO: Self =
        Self { algorithm: None, brackets: default_brackets, needs_commutative: false };
}

/// Every way to carry out `collective`: the engine's own choice, and then each algorithm.
///
/// This is the only list of algorithms in the tests. A new one is held to the default brackets and
/// to rank order, until it is described otherwise here.
pub fn choices(collective: Collective) -> Vec<Choice> {
    let able = Algorithm::ALL.iter().filter(|algorithm| algorithm.serves(collective));
    let forced = able.map(|&algorithm| Choice { algorithm: Some(algorithm), ..Choice::AUTO });
    [Choice::AUTO].into_iter().chain(forced).collect()
}
