//! Seeded random jobs, whose every result must have the reference's bits.

use crate::strategies::{check, check_unshrunk, scripts};
use allfold::Collective::{self, *};
use allfold_harness::types::{COPIED, Closure, EXACT, OWN, Operators, ROUNDED, Type};
use allfold_harness::{Medium, REDUCTIONS};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const COPIES: &[Collective] =
    &[Broadcast, Allgather, Gather, Scatter, Alltoall, Allgatherv, Gatherv, Scatterv, Alltoallv];

fn one_operator(kind: &Type<Operators>) -> impl Strategy<Value = Operators> + use<> {
    select(kind.operators).prop_map(Operators::One)
}

/// Runs of equal operators, some long enough to be vectorised.
fn operator_list(kind: &Type<Operators>) -> impl Strategy<Value = Operators> + use<> {
    let run = (select(kind.operators), select(&[1, 1, 2, 3, 17, 70][..]));
    vec(run, 2..6).prop_map(|runs| {
        Operators::List(runs.into_iter().flat_map(|(operator, len)| vec![operator; len]).collect())
    })
}

fn closure(_: &Type<Closure>) -> impl Strategy<Value = Closure> + use<> {
    any::<(bool, bool)>().prop_map(|(commutative, on_slices)| Closure { commutative, on_slices })
}

#[test]
fn floats_are_rounded_in_the_documented_order() {
    check(150, scripts(Medium::THREADS, 12, &REDUCTIONS, ROUNDED, one_operator));
}

#[test]
fn integers_bools_and_pairs_are_exact() {
    check(100, scripts(Medium::THREADS, 12, &REDUCTIONS, EXACT, one_operator));
}

#[test]
fn each_element_gets_its_own_operator_from_a_list() {
    check(70, scripts(Medium::THREADS, 12, &REDUCTIONS, ROUNDED, operator_list));
    check(30, scripts(Medium::THREADS, 12, &REDUCTIONS, EXACT, operator_list));
}

#[test]
fn closures_see_aligned_operands_in_order() {
    check(120, scripts(Medium::THREADS, 6, &REDUCTIONS, OWN, closure));
}

#[test]
fn collectives_with_no_operator_copy_every_byte() {
    check(100, scripts(Medium::THREADS, 8, &COPIES[..2], COPIED, |_| Just(())));
    check(60, scripts(Medium::THREADS, 8, &COPIES[2..], COPIED, |_| Just(())));
}

/// Each process generates all the earlier scripts of its test again, so these tests are short.
mod processes_get_the_same_results {
    use super::*;

    const PROCESSES: &[Medium] = &[Medium::Processes];

    #[test]
    fn with_floats() {
        check_unshrunk(8, scripts(PROCESSES, 40, &REDUCTIONS, ROUNDED, one_operator));
    }

    #[test]
    fn with_lists_of_operators() {
        check_unshrunk(4, scripts(PROCESSES, 40, &REDUCTIONS, EXACT, operator_list));
    }

    #[test]
    fn with_closures() {
        check_unshrunk(4, scripts(PROCESSES, 20, &REDUCTIONS, OWN, closure));
    }

    #[test]
    fn with_no_operator() {
        check_unshrunk(4, scripts(PROCESSES, 20, COPIES, COPIED, |_| Just(())));
    }
}
