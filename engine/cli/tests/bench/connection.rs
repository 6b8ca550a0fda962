//! The fabric's settings, where no fabric is needed. `fabric_commands.rs` has the rest.

use super::support::{BRIEFLY, refused, succeeds};

/// Makes the loader find an empty file instead of libfabric.
const NO_LIBFABRIC: &str = ": > libfabric.so.1; LD_LIBRARY_PATH=.";

#[test]
fn a_flag_for_the_fabric_never_leads_to_shared_memory() {
    for command in ["bench latency --provider tcp", "bench scan --device lo", "tune --interface lo"]
    {
        refused(&format!("{NO_LIBFABRIC} allfold {command}"), "install libfabric");
        refused(&format!("allfold {command} --transport auto"), "would go unused");
    }
    refused("allfold run -n 2 -- allfold bench links --transport SHM --device lo", "go unused");
    refused("ALLFOLD_TRANSPORT=ofi allfold bench limits", "limits measures shared memory");
}

#[test]
fn a_variable_for_the_fabric_that_went_unused_is_named() {
    let ran = succeeds(&format!(
        "ALLFOLD_TRANSPORT=ofi FI_PROVIDER=verbs ALLFOLD_DEVICE=mlx5_0 \
         allfold bench barrier --transport shm {BRIEFLY}"
    ));
    let note = "FI_PROVIDER=verbs, ALLFOLD_DEVICE=mlx5_0 went unused";
    assert_eq!(ran.stderr.matches(note).count(), 1, "{}", ran.stderr);
    assert!(ran.stdout.contains("no fabric is used"), "{}", ran.stdout);
}

#[test]
fn without_libfabric_info_says_what_to_install_and_fails_only_if_asked_for_it() {
    let ran = succeeds(&format!(
        "{NO_LIBFABRIC} ALLFOLD_PROVIDER=tcp allfold info && \
         ! LD_LIBRARY_PATH=. allfold info --provider tcp > /dev/null"
    ));
    for text in [ran.stdout, ran.stderr] {
        assert!(text.contains("install libfabric"), "{text}");
    }
}

#[test]
fn without_libfabric_a_job_across_hosts_would_use_plain_sockets() {
    let text = succeeds(&format!("{NO_LIBFABRIC} ALLFOLD_INTERFACE=lo allfold info")).stdout;
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(
        words.contains("not used: plain sockets provider tcp device lo interface lo"),
        "{text}"
    );
}
