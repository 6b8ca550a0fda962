//! The user's own operators.

use std::panic::{AssertUnwindSafe, catch_unwind};

use allfold_kernels::op::{Op, from_fn, from_slices};
use allfold_kernels::{Kernels, Pair};
use bytemuck::{Pod, Zeroable};

use crate::harness::{fold, pass};

/// Composes the maps x -> ax + b, which does not commute.
fn compose(&[a, b]: &[u64; 2], &[c, d]: &[u64; 2]) -> [u64; 2] {
    [a * c, b * c + d]
}

fn compose_slices(left: &[[u64; 2]], right: &mut [[u64; 2]]) {
    assert!(!left.is_empty() && left.len() == right.len());
    for (left, right) in left.iter().zip(right) {
        *right = compose(left, right);
    }
}

/// Folds vectors 0 and 1 of three into vector `output`.
fn check_order(op: impl Op<[u64; 2]>, output: usize) {
    let kernel = op.kernel(Kernels::best()).unwrap();
    for count in [0, 1, 37] {
        let mut vectors = [[[10_u64, 1]; 38], [[10, 2]; 38], [[0, 0]; 38]];
        let mut expected = vectors;
        expected[output][..count].fill([100, 12]);
        let pointers = vectors.each_mut().map(|vector| vector.as_mut_ptr());
        let inputs = [pointers[0].cast_const(), pointers[1]];
        // SAFETY: the vectors are long enough, and the tests alias only what the kernel allows.
        unsafe { kernel.run(&pass(&inputs, pointers[output], count)) };
        assert_eq!(vectors, expected);
    }
}

#[test]
fn operands_keep_their_order_wherever_the_output_is() {
    for output in 0..3 {
        check_order(from_fn(compose), output);
    }
    for output in 1..3 {
        check_order(from_slices(compose_slices), output);
    }
}

#[test]
fn closures_describe_themselves() {
    let (by_value, by_slice) = (from_fn(compose), from_slices(compose_slices).commutative());
    let by_value = by_value.kernel(Kernels::best()).unwrap();
    let by_slice = by_slice.kernel(Kernels::best()).unwrap();
    assert!(!by_value.is_commutative() && by_value.may_overwrite_left());
    assert!(by_slice.is_commutative() && !by_slice.may_overwrite_left());
    for kernel in [by_value, by_slice] {
        assert_eq!((kernel.element_size(), kernel.partial_size()), (16, 16));
        assert_eq!((kernel.max_inputs(), kernel.list_len()), (2, None));
        assert!(!kernel.finishes() && !kernel.is_exact());
    }
}

#[test]
fn a_closure_may_borrow_and_take_padded_elements() {
    let offset = Box::new(100);
    let op = from_fn(|a: &Pair<u8, i64>, b| Pair::new(a.value, b.index + *offset));
    let (a, b) = ([Pair::new(1, 2)], [Pair::new(3, 4)]);
    assert_eq!(fold(Kernels::best(), op, &[&a, &b]), [Pair::new(1, 104)]);
    assert_eq!(fold(Kernels::best(), op, &[&a]), a);
}

#[test]
fn a_panic_passes_through() {
    let op = from_fn(|_: &u8, _| panic!("the user's own"));
    let run = AssertUnwindSafe(|| fold(Kernels::best(), op, &[&[1], &[2]]));
    let payload = catch_unwind(run).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"the user's own"));
}

#[test]
fn elements_larger_than_the_stack_stay_off_it() {
    const SIZE: usize = 16 << 20;
    type Large = [u8; SIZE];
    let op = from_slices(|left: &[Large], right: &mut [Large]| right[0][SIZE - 1] += left[0][0]);
    let (left, right, mut output) = (vec![1_u8; SIZE], vec![2_u8; SIZE], vec![0_u8; SIZE]);
    let pass = pass(&[left.as_ptr(), right.as_ptr()], output.as_mut_ptr(), 1);
    // SAFETY: each vector is one element.
    unsafe { op.kernel(Kernels::best()).unwrap().run(&pass) };
    assert_eq!(output[SIZE - 2..], [2, 3]);
}

#[test]
fn impossible_layouts_are_refused() {
    fn refusal<T: Pod>() -> Option<String> {
        let op = from_slices(|_: &[T], _| {});
        op.kernel(Kernels::best()).err().map(|e| e.to_string())
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C, align(64))]
    struct Line([u8; 64]);
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C, align(128))]
    struct TwoLines([u8; 128]);

    assert_eq!(refusal::<Line>(), None);
    assert_eq!(refusal::<[u8; 1 << 30]>(), None);
    assert!(refusal::<TwoLines>().unwrap().contains("aligned to 128"));
    assert!(refusal::<()>().unwrap().contains("have 0 bytes"));
    assert!(refusal::<[u8; (1 << 30) + 1]>().is_some());
    assert!(refusal::<[u8; (1 << 32) + 8]>().is_some());
}
