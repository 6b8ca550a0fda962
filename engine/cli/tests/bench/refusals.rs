//! Bad requests.

use super::support::refused;

#[test]
fn a_bad_request_is_refused_before_ranks_start() {
    for (arguments, cause) in [
        ("", "required"),
        ("shuffle", "the valid names are allreduce"),
        ("allreduce -n 0", "from 1 to"),
        ("allreduce -n -2", "from 1 to"),
        ("allreduce -np 0", "from 1 to"),
        ("allreduce -d f32,f65", "unknown type"),
        ("allreduce -d i32,f32 -o band", "band does not fit f32"),
        ("allreduce -d f32,f64 -o sum,band", "band does not fit f32,f64"),
        ("allreduce --plot out.png", "call the file out.svg"),
        ("barrier --plot svg", "all sizes are 0"),
        ("scan --compare -d f32,f64 --plot svg", "name one of each"),
        ("scan --json - --csv -", "--json and --csv lead to one place"),
        ("scan --csv out --plot out", "--csv and --plot lead to one place"),
        ("allreduce -m 8:1K -e 2K", "cannot be used with"),
        ("latency --plot out.PNG", "draws only SVG; call the file out.svg"),
        ("allreduce -b lots", "expected a number of bytes"),
        ("allreduce -b -4K", "expected a number of bytes"),
        ("allreduce -e 99999999999T", "that large"),
        ("allreduce -e 1000T", "MiB is available"),
        ("allreduce -b 2K -e 1K", "--minbytes (2048) is above --maxbytes (1024)"),
        ("allreduce -f 1", "above 1"),
        ("allreduce -i 0", "at least 1"),
        ("allreduce -i 8 -f 2", "cannot be used with"),
        ("allreduce -d f128", "unknown type"),
        ("allreduce -o band", "band does not fit f64; --op can be sum, prod"),
        ("allreduce --iters 0", "not in 1.."),
        ("allreduce --algorithm binomial", "binomial cannot do allreduce"),
        ("reduce -r 2", "the ranks are 0 to 1"),
        ("allreduce --json missing/out", "No such file"),
        ("allreduce --json .", "is a directory"),
        ("limits --pairs 0", "not in 1.."),
        ("latency -n 1", "2 or more ranks"),
        ("latency --between 1", "such as 0:3"),
        ("latency --between 1:1", "two different ranks"),
        ("latency --between 0:2", "the ranks are 0 to 1"),
        ("latency --provider ''", "expected a name"),
        ("bandwidth --window 0", "not in 1.."),
        ("bandwidth -e 1000T", "lower --maxbytes"),
        ("message-rate -n 3 --between 0:1,2:1", "rank 1 twice"),
        ("links -n 1", "2 or more ranks"),
        ("links --size 0", "at least 1 byte"),
        ("links --size 1000T", "lower --size"),
        ("links --min-bandwidth 10", "with its unit"),
        ("links --json out --plot missing/svg", "No such file"),
        ("links --json out --plot ./out", "give each its own"),
    ] {
        let ran = refused(&format!("allfold bench {arguments}"), cause);
        assert!(!ran.stderr.contains("exited with"), "{}", ran.stderr);
        assert_eq!(ran.files(), 0);
    }
}

#[test]
fn a_bad_environment_is_refused() {
    refused("ALLFOLD_ORDER=best allfold bench scan", "fixed, any");
    refused("OMPI_COMM_WORLD_SIZE=4 allfold bench scan", "cannot join");
}

#[test]
fn in_a_job_only_one_rank_reports_the_error() {
    for (command, cause) in [
        ("allfold bench scan -n 2", "-n is 2, but this is a rank of a job of 3"),
        ("allfold bench scan -b lots", "expected a number of bytes"),
        ("allfold bench scan --json missing/out", "No such file"),
        ("env ALLFOLD_ORDER=best allfold bench scan", "fixed, any"),
    ] {
        refused(&format!("allfold run -n 3 -- {command}"), cause);
    }
}
