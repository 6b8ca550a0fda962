//! Bad requests.

use crate::support::refused;

/// Each must end with status 2, and leave no plot.
#[track_caller]
fn all_refused(command: &str, requests: &[(&str, &str)]) {
    for (arguments, cause) in requests {
        let ran = refused(&format!("allfold {command} {arguments} --plot p.svg"), cause);
        assert_eq!((ran.status, ran.files()), (Some(2), 0), "{command} {arguments}");
    }
}

#[test]
fn a_bad_call_is_refused() {
    let requests = [
        ("allreduce", "required"),
        ("shuffle -n 2", "the valid names are allreduce"),
        ("allreduce -n 0", "from 1 to"),
        ("allreduce -n -2", "from 1 to"),
        ("allreduce -n 2 -s -4K", "expected a number of bytes"),
        ("allreduce -n 2 -s 2T", "at most 1 TiB"),
        ("allreduce -n 2 -d f128", "unknown type"),
        ("allreduce -n 2 -o band", "band does not fit f64"),
        ("allreduce -n 2 -o max --non-commutative", "cannot be used with"),
        ("reduce -n 2 -r 2", "--root is 2, but the ranks are 0 to 1"),
        ("allreduce -n 2 --algorithm tree:1", "K at least 2"),
        ("scan --ranks-per-node 3,0", "from 1 to"),
        ("scan -n 4 --ranks-per-node 2 --placement plane", "block or round-robin"),
        ("scan -n 4 --placement round-robin", "not provided:\n  --ranks-per-node"),
        ("scan --ranks-per-node 2,2 --transport shm", "shm cannot connect 2 nodes"),
        ("scan -n 2 --network carrier", "possible values: rdma, tcp"),
        ("scan -n 2 --algorithm ring", "ring cannot do scan; flat, sliced"),
        ("reduce -n 4 -r 1 --non-commutative --algorithm tree:2", "unless the root is 0"),
    ];
    all_refused("explain", &requests);
    all_refused("simulate", &requests);
    for command in ["explain", "simulate"] {
        refused(&format!("ALLFOLD_ORDER=best allfold {command} scan -n 2"), "fixed, any");
        refused(&format!("echo x >t; ALLFOLD_TUNING=t allfold {command} scan -n 2"), "damaged");
    }
}

#[test]
fn what_cannot_be_explained_is_refused() {
    all_refused(
        "explain",
        &[
            ("scan -n 65537", "from 1 to 65536"),
            (
                "scan -N 257 --ranks-per-node 256",
                &format!("65792 ranks, but a job has at most {}", allfold::MAX_RANKS),
            ),
            ("scan -n 33", "at most 32 ranks"),
            ("scan -n 4 --rank 4", "--rank is 4, but the ranks are 0 to 3"),
            ("scan -n 4 -c 18446744073709551615", "at most 1 TiB"),
            ("scan -n 4 -c 1 -s 8", "cannot be used with"),
            ("scan -n 4 --subcube 1", "allreduce only"),
            ("allreduce -n 4 --subcube 1 --algorithm flat", "hypercube can"),
        ],
    );
}

#[test]
fn what_cannot_be_simulated_is_refused() {
    all_refused(
        "simulate",
        &[
            ("scan -n 65537", "from 1 to 65536"),
            ("scan -N 1024 --ranks-per-node 128", "131072 ranks"),
            ("scan -n 2 -N 2", "cannot be used with"),
            ("scan -n 2 --ranks-per-node 0", "from 1 to"),
            ("scan -n 2 --latency 5", "with its unit"),
            ("scan -n 2 --transfer fast", "or a rate"),
            ("scan -n 2 --piece 0", "or whole"),
            ("scan -n 2 -b 2K -e 1K", "is above --maxbytes"),
            ("scan -n 2 -f 1", "above 1"),
            ("scan -n 2 -f 1.0001", "more than 1000 sizes"),
            ("scan -n 2,4", "over the sizes or over the ranks"),
            ("allreduce -n 4,6 -s 8 --non-commutative --algorithm hypercube", "a power of two"),
            ("scan -n 2 -s 1T --piece 8 --algorithm flat", "take longer pieces"),
        ],
    );
}
