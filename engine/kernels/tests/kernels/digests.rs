//! Digests of results, by which `ci/aarch64.sh` compares two architectures. The oracle cannot do
//! that, since it computes on the same CPU as the kernels.

use crate::built_in::{for_each_operator, long_count, raw};
use crate::harness::{Case, Placement, Random, instruction_sets};

/// FNV-1a, which unlike the standard library's hash is the same for every compiler.
fn digest(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

#[test]
fn all_instruction_sets_give_the_same_bits() {
    let random = &mut Random(7);
    for_each_operator(|data_type, operator, kernels| {
        let operators = vec![operator; long_count(data_type)];
        let cases =
            [2, 3, 4].map(|n| Case::random(data_type, &operators, &kernels[0], raw(n), random));
        let digests = Vec::from_iter(kernels.iter().map(|kernel| {
            let results = cases.each_ref().map(|case| {
                // SAFETY: `check_with` builds a valid pass.
                let run = |pass: &_| unsafe { kernel.run(pass) };
                case.check_with(kernel, operators.len(), Placement::default(), run)
            });
            // As text, floats differ whenever their bits do, except that all NaNs are alike.
            digest(&format!("{results:?}"))
        }));
        for (kernels, digest) in instruction_sets().zip(&digests) {
            println!("digest {} {data_type} {operator} {digest:016x}", kernels.simd());
            assert_eq!(*digest, digests[0], "{operator} of {data_type} on {}", kernels.simd());
        }
    });
}
