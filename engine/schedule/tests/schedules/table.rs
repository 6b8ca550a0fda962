//! What the table says of each algorithm: its name, its reduction order and its restrictions.

use allfold_schedule::Algorithm::{self, *};
use allfold_schedule::Collective::{self, *};
use allfold_schedule::{Reach, Shape, brackets, check, pack, unpack};

fn rooted(size: usize, root: usize) -> Shape {
    let mut shape = Shape::new(Reduce, size);
    shape.root = root;
    shape
}

/// The last rank's reduction order. The verifier shows that the steps follow it.
fn order_text(algorithm: Algorithm, shape: Shape, block: usize) -> String {
    brackets(algorithm, shape, shape.size - 1, block).to_string()
}

#[test]
fn the_reduction_orders_are_those_of_the_manual() {
    const THIRTEEN: &str = "(((a+b)+(c+d))+((e+f)+(g+h)))+(((i+j)+k)+(l+m))";
    for (algorithm, collective, size, expected) in [
        (Flat, Allreduce, 1, "a"),
        (Flat, Allreduce, 13, THIRTEEN),
        (Rabenseifner, Reduce, 13, THIRTEEN),
        (RecursiveDoubling, Allreduce, 13, THIRTEEN),
        (Halving, ReduceScatter, 13, THIRTEEN),
        (RecursiveDoubling, Scan, 7, "((a+b)+(c+d))+((e+f)+g)"),
        (Sliced, Exscan, 8, "((a+b)+(c+d))+((e+f)+g)"),
        (Hypercube, Allreduce, 6, "(a+(b+e))+((c+f)+d)"),
        (Tree(3), Reduce, 8, "(((a+b)+c)+((d+e)+f))+(g+h)"),
        (Tree(3), Allreduce, 8, "(((a+b)+c)+((d+e)+f))+(g+h)"),
        (FullTree, Reduce, 4, "((a+b)+c)+d"),
        (Multiring(-2), Reduce, 8, "(a+(b+(c+d)))+(e+(f+(g+h)))"),
        (Multiring(2), Reduce, 8, "(a+(h+(g+f)))+(e+(d+(c+b)))"),
        (RecursiveHalving, ReduceScatter, 4, "(a+c)+(b+d)"),
        (RecursiveHalving, ReduceScatter, 6, "((a+b)+e)+((c+d)+f)"),
        (Ring, Allreduce, 4, "((b+c)+d)+a"),
        (Chain, Scan, 4, "((a+b)+c)+d"),
    ] {
        assert_eq!(order_text(algorithm, Shape::new(collective, size), 0), expected, "{algorithm}");
    }
    assert_eq!(order_text(Tree(2), rooted(5, 3), 0), "((d+e)+(a+b))+c");
    assert_eq!(order_text(Multiring(1), rooted(4, 1), 0), "b+(a+(d+c))");
    assert_eq!(order_text(Ring, Shape::new(ReduceScatter, 4), 2), "((d+a)+b)+c");
}

#[test]
fn a_short_last_group_has_the_order_of_a_prefix() {
    let mut shape = Shape::new(Allreduce, 15);
    shape.reach = Reach::Subcube(3);
    assert_eq!(order_text(Hypercube, shape, 0), "((i+j)+(k+l))+((m+n)+o)");
    shape.reach = Reach::Segments(2);
    assert_eq!([0, 1].map(|block| order_text(Hypercube, shape, block)), ["o", "(m+n)+o"]);
}

#[test]
fn what_takes_a_non_commutative_operator_keeps_rank_order() {
    let mut taken = 0;
    for size in 1..=20 {
        let unrooted = [Allreduce, Scan, ReduceScatter].map(|of| Shape::new(of, size));
        for shape in (0..size).map(|root| rooted(size, root)).chain(unrooted) {
            for &algorithm in Algorithm::ALL.iter().filter(|&&one| check(one, shape, false).is_ok())
            {
                let operands = brackets(algorithm, shape, size - 1, size - 1).operands();
                assert_eq!(operands, Vec::from_iter(0..size), "{algorithm} on {shape:?}");
                taken += usize::from(!algorithm.keeps_default_bits());
            }
        }
    }
    // Three trees and a multi-ring on two collectives, the chain, and five hypercubes.
    assert_eq!(taken, 20 * (4 * 2 + 1) + 5);
}

#[test]
fn a_refusal_says_why_and_names_those_that_can() {
    let refusal = |algorithm, shape, commutative| {
        check(algorithm, shape, commutative).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(Ring, Shape::new(Scan, 4), true),
        "ring cannot do scan; flat, sliced, pairwise, recursive-doubling, binomial, chain, hierarchical can"
    );
    assert_eq!(
        refusal(RecursiveHalving, Shape::new(ReduceScatter, 4), false),
        "recursive-halving cannot do reduce-scatter with a non-commutative operator; \
         flat, sliced, pairwise, halving, hierarchical can"
    );
    assert_eq!(
        refusal(Tree(4), rooted(4, 1), false),
        "tree:4 cannot do reduce with a non-commutative operator unless the root is 0; \
         flat, sliced, pairwise, binomial, rabenseifner, hierarchical can"
    );
    let six = Shape::new(Allreduce, 6);
    assert!(
        refusal(Hypercube, six, false).contains("unless the number of ranks is a power of two")
    );
    assert!(
        refusal(Multiring(3), six, false).ends_with("tree:full, multiring:-2, hierarchical can")
    );
    assert!(refusal(Tree(1), six, true).contains("since K must be at least 2"));
    assert!(refusal(Multiring(0), six, true).contains("since M must not be 0"));
    let mut groups = six;
    groups.reach = Reach::Subcube(1);
    assert_eq!(refusal(Flat, groups, true), "flat cannot do a sub-cube allreduce; hypercube can");
}

#[test]
fn every_algorithm_survives_being_printed_and_being_packed() {
    for &algorithm in Algorithm::ALL.iter().chain(&[Tree(u32::MAX), Multiring(i32::MIN)]) {
        assert_eq!(algorithm.to_string().parse(), Ok(algorithm));
        assert_eq!(unpack(pack(algorithm)), Some(algorithm));
        assert!((1..1 << 40).contains(&pack(algorithm)));
    }
    assert_eq!([0, 17, 1 << 8 | 1].map(unpack), [None; 3]);
}

#[test]
fn names_are_read_as_people_type_them() {
    for (text, algorithm) in [
        (" Recursive_Doubling\r\n", RecursiveDoubling),
        ("TREE : 3", Tree(3)),
        ("tree: Full", FullTree),
        ("Multi-Ring:-2 ", Multiring(-2)),
        ("multiring:+2", Multiring(2)),
    ] {
        assert_eq!(text.parse(), Ok(algorithm));
    }
    assert_eq!("REDUCESCATTER".parse(), Ok(ReduceScatter));
    assert_eq!("all_reduce".parse::<Collective>(), Ok(Allreduce));
    for text in
        ["flta", "tree", "tree:1", "tree:-3", "tree:K", "multiring:0", "multiring", "ring:2"]
    {
        let error = text.parse::<Algorithm>().unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("unknown algorithm {text:?}; the valid names are flat, "))
        );
        assert!(
            error
                .ends_with("multiring:M, ring, chain, hierarchical, bruck (K at least 2, M not 0)"),
            "{error}"
        );
    }
}
