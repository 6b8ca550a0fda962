//! Interned expressions over the ranks' inputs. Equal expressions have equal numbers.

use crate::{Brackets, Rank, Shape};
use rustc_hash::FxHashMap;

/// An expression, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Symbol(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Term {
    Input {
        rank: Rank,
        call: usize,
    },
    /// The block of an alltoall's input that is meant for `reader`.
    Addressed {
        input: Symbol,
        reader: Rank,
    },
    Combine(Symbol, Symbol),
    Finish {
        total: Symbol,
        operands: usize,
    },
}

#[derive(Default)]
pub(super) struct Symbols {
    terms: Vec<Term>,
    numbers: FxHashMap<Term, Symbol>,
}

impl Symbols {
    pub(super) fn input(&mut self, rank: Rank, call: usize) -> Symbol {
        self.intern(Term::Input { rank, call })
    }

    /// `block` of the input. Blocks are told apart only in an alltoall, where they change their numbers.
    pub(super) fn input_block(
        &mut self,
        shape: Shape,
        (rank, call): (Rank, usize),
        block: usize,
    ) -> Symbol {
        let input = self.input(rank, call);
        if shape.renumbers_blocks() {
            self.intern(Term::Addressed { input, reader: block })
        } else {
            input
        }
    }

    pub(super) fn combine(&mut self, left: Symbol, right: Symbol) -> Symbol {
        self.intern(Term::Combine(left, right))
    }

    pub(super) fn finish(&mut self, total: Symbol, operands: usize) -> Symbol {
        self.intern(Term::Finish { total, operands })
    }

    pub(super) fn brackets(&mut self, brackets: &Brackets, call: usize) -> Symbol {
        match brackets {
            Brackets::Input(rank) => self.input(*rank, call),
            Brackets::Join(left, right) => {
                let (left, right) = (self.brackets(left, call), self.brackets(right, call));
                self.combine(left, right)
            }
        }
    }

    /// Whether it is a total that has not been finished.
    pub(super) fn is_unfinished(&self, symbol: Symbol) -> bool {
        matches!(self.terms[symbol.0], Term::Combine(..))
    }

    /// Inputs of the second call are shown with a prime.
    pub(super) fn show(&self, symbol: Symbol) -> String {
        match self.terms[symbol.0] {
            Term::Input { rank, call } => format!("{}{}", Brackets::Input(rank), "'".repeat(call)),
            Term::Addressed { input, reader } => format!("{}[{reader}]", self.show(input)),
            Term::Combine(left, right) => format!("({}+{})", self.show(left), self.show(right)),
            Term::Finish { total, operands } => format!("finish({}, {operands})", self.show(total)),
        }
    }

    fn intern(&mut self, term: Term) -> Symbol {
        *self.numbers.entry(term).or_insert_with(|| {
            self.terms.push(term);
            Symbol(self.terms.len() - 1)
        })
    }
}
