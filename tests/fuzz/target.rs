// Included by each file of targets. Those are modules of the crates that they test, since parsers are
// private; so they cannot share a crate, and `driver.rs` finds them in a section of the program.

/// Declares targets, as `function: seeds`. The function gives its input to a parser, asserts what must
/// hold, and says whether the input was accepted. Seeds are inputs that are, and make a unit test.
macro_rules! targets {
    ($($name:ident: $seeds:expr),+ $(,)?) => {
        #[used]
        #[unsafe(link_section = "fuzz_targets")]
        static TARGETS: &[(&str, fn(&[u8]) -> bool, fn() -> Vec<Vec<u8>>)] =
            &[$((stringify!($name), $name, || $seeds.into_iter().map(Vec::from).collect())),+];

        #[test]
        fn the_seeds_are_accepted_and_their_beginnings_do_no_harm() {
            for (name, target, seeds) in TARGETS {
                for seed in seeds() {
                    assert!(target(&seed), "{name} refuses {}", seed.escape_ascii());
                    for len in (0..seed.len()).step_by(1 + seed.len() / 16) {
                        target(&seed[..len]);
                    }
                }
            }
        }
    };
}
