//! Tables. A run that succeeds has found every element right.

use allfold::{Collective, DataType, Operator};

use super::support::{BRIEFLY, shell, succeeds};

#[test]
fn every_collective_is_right_on_one_two_and_three_ranks() {
    for &collective in Collective::ALL {
        // A form with counts has the buffers of the form without.
        let skipped = if collective == collective.without_counts() { 0 } else { 2 };
        let jobs = [(1, ""), (2, ""), (3, ""), (3, "--in-place")];
        for (ranks, mode) in jobs.into_iter().skip(skipped) {
            let root = ranks - 1;
            let ran = succeeds(&format!(
                "allfold bench {collective} -n {ranks} -r {root} -b 48 -e 192K -f 64 {mode} {BRIEFLY}"
            ));
            let sizes: &[&str] = match collective {
                Collective::Barrier => &["0"],
                _ => &["48", "3072", "196608"],
            };
            assert_eq!(ran.column(0), sizes, "{collective}");
            assert_eq!(ran.column(10), vec!["0"; sizes.len()], "{collective}");
            assert_eq!(ran.stdout.matches("\n# rank ").count(), ranks);
        }
    }
}

#[test]
fn all_means_every_type_with_every_operator_that_fits() {
    let fitting = |&of| Operator::ALL.iter().filter(move |op| op.fits(of)).map(move |op| (of, *op));
    let expected = Vec::from_iter(DataType::ALL.iter().flat_map(fitting));
    for job in ["allreduce -n 2", "scan -n 3 --in-place"] {
        let ran = succeeds(&format!("allfold bench {job} -d all -o all -b 9K -e 9K {BRIEFLY}"));
        let rows = ran.rows();
        let found = rows.iter().map(|row| (row[2].parse().unwrap(), row[3].parse().unwrap()));
        assert_eq!(Vec::<(DataType, Operator)>::from_iter(found), expected);
    }
    let ran = succeeds(&format!("allfold bench reduce -d all -o avg -b 64 -e 64 {BRIEFLY}"));
    assert_eq!(ran.column(2), ["f16", "bf16", "f32", "f64", "c32", "c64"]);
}

#[test]
fn sizes_are_rounded_to_whole_blocks_and_none_comes_twice() {
    let ran = succeeds(&format!("allfold bench Reduce_Scatter -n 3 -b 0 -e 60 -i 10 {BRIEFLY}"));
    assert_eq!([ran.column(0), ran.column(1)], [["0", "24", "48"], ["0", "1", "2"]]);
}

#[test]
fn reused_buffers_are_checked_even_in_place() {
    for mode in ["", "--in-place"] {
        let ran =
            succeeds(&format!("allfold bench allreduce --reuse-buffers {mode} -e 16 {BRIEFLY}"));
        assert!(ran.stdout.contains("buffers reused"), "{}", ran.stdout);
    }
}

#[test]
fn a_row_names_the_algorithm_of_the_timed_call() {
    for mode in ["", "--reuse-buffers"] {
        let ran = succeeds(&format!("allfold bench scan -s 8 --algorithm chain {mode} {BRIEFLY}"));
        assert_eq!(ran.column(13), ["chain"]);
        let [min, mean, max] = [11, 5, 12].map(|x| ran.column(x)[0].parse::<f64>().unwrap());
        assert!(min <= mean && mean <= max, "{}", ran.stdout);
    }
}

/// Which ranks are slow depends on the machine's load, so the bench crate tests that on fixed figures.
#[test]
fn each_rank_gets_its_own_times_and_speeds() {
    let ran =
        succeeds(&format!("allfold bench reduce -e 32M -f 1e9 --per-rank --json - {BRIEFLY}"));
    let document = ran.json();
    for rank in 0..2 {
        let (row, speed) = (&document["rows"][0], &document["rank_speeds"][rank]);
        let own_us = row["rank_mean_us"][rank].as_f64().unwrap();
        assert!(0.0 < own_us && own_us <= row["mean_us"].as_f64().unwrap() + 1e-6, "{row}");
        for figure in ["cpu_share", "cache_gb_per_s", "memory_gb_per_s"] {
            assert!(speed[figure].as_f64().unwrap() > 0.0, "{speed}");
        }
        let line = ran.stderr.lines().find(|line| line.starts_with(&format!("#     {rank} ")));
        let printed: f64 = line.unwrap().split_whitespace().nth(6).unwrap().parse().unwrap();
        assert!((printed - own_us).abs() < 1e-3, "{}", ran.stderr);
    }
}

#[test]
fn a_shell_completes_collectives_and_types_but_no_hidden_command() {
    let complete = |words: &str| {
        let script = format!(
            "source <(allfold completions bash); COMP_WORDS=(allfold {words}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _allfold allfold ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        succeeds(&format!("bash -c '{script}'")).stdout
    };
    assert_eq!(complete("c"), "compare completions\n");
    assert_eq!(complete("bench allr"), "allreduce\n");
    assert_eq!(complete("bench scan -d bo"), "bool\n");
    assert_eq!(complete("bench scan --algorithm rab"), "rabenseifner\n");
}

#[test]
fn a_rank_of_a_job_joins_it() {
    let ran = succeeds(&format!("allfold run -n 3 -- allfold bench scan -e 16 {BRIEFLY}"));
    assert!(ran.stdout.contains("scan on 3 ranks"), "{}", ran.stdout);
    assert_eq!(ran.column(0), ["8", "16"]);
}

#[test]
fn a_closed_stdout_ends_the_run_quietly() {
    for alone in ["", "ALLFOLD_RANK=0 ALLFOLD_SIZE=1"] {
        // Far more rows than a pipe holds.
        let bench = format!("{alone} allfold bench allreduce -d u8 --stepbytes 1 -e 1M {BRIEFLY}");
        let ran = shell(&format!("{{ {bench}; echo $? > status; }} | head -n 1"));
        assert_eq!((&*ran.stderr, &*ran.read("status")), ("", "141\n"));
    }
}

#[test]
fn the_habits_of_other_benchmarks_work() {
    let run = |arguments: &str| succeeds(&format!("allfold bench {arguments} --iters 1 -w 0"));
    assert_eq!(run("bcast -m 16:64").column(0), ["16", "32", "64"]);
    assert!(run("scan -np 3 --bind-to none -s 8").stdout.contains("on 3 ranks"));
    let lists = run("scan -s 8 -d 'f64, I32,f64' -o band,sum");
    assert_eq!([lists.column(2), lists.column(3)], [["f64", "i32", "i32"], ["sum", "band", "sum"]]);
    assert_eq!(run("allreduce -m 16").column(0), ["8", "16"]);
    assert_eq!(run("allreduce -s 1K").column(0), ["1024"]);
    assert_eq!(run("message-rate -b 8K").column(0), ["8192"]);
    let stepped = run("allreduce -e 1008 -i 1000");
    assert_eq!(stepped.column(0), ["8", "1008"]);
    assert_eq!(
        stepped.stderr,
        "allfold: -i adds 1000 bytes to each size; the number of timed calls is --iters\n"
    );
}
