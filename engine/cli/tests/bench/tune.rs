//! `allfold tune`.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use allfold::Tuning;

use super::support::{BRIEFLY, refused, succeeds};

#[test]
fn it_writes_a_file_that_jobs_of_any_size_take_on_that_transport() {
    let ran = succeeds(&format!(
        "export ALLFOLD_TOPOLOGY=core:4; allfold tune -n 3 -e 100 \
         && export ALLFOLD_TUNING=allfold-tuning.toml && allfold info \
         && for n in 1 2 4 5; do ALLFOLD_LOG=1 allfold bench allreduce -n $n -e 8 {BRIEFLY} || exit; done \
         && ! allfold bench allreduce --transport tcp --interface lo"
    ));
    let tuning: Tuning = ran.read("allfold-tuning.toml").parse().unwrap();
    assert_eq!((tuning.ranks(), tuning.transport(), ran.files()), (3, "shm", 1));
    assert!(ran.stdout.contains("a file made with 3 ranks over shm"), "{}", ran.stdout);
    assert!(ran.stderr.starts_with("Measured 8 calls on 3 ranks."), "{}", ran.stderr);
    // Only the job of five has more ranks than CPUs.
    let (_, of_five) = ran.stdout.split_once("on 5 ranks").unwrap();
    let warnings =
        [&*ran.stdout, of_five].map(|text| text.matches("built-in costs are used").count());
    assert_eq!(warnings, [1, 1], "{}", ran.stdout);
    let logged =
        "tuning: the built-in costs, since the tuning file was made with a CPU for each rank";
    assert_eq!(ran.stderr.matches(logged).count(), 1, "{}", ran.stderr);
    let cause = "made over shm, and has no costs for this job's transport, tcp";
    assert_eq!(ran.stderr.matches(cause).count(), 1, "{}", ran.stderr);
}

#[test]
fn it_says_that_a_file_from_too_few_cpus_serves_one_size() {
    let ran = succeeds("ALLFOLD_TOPOLOGY=core:1 allfold tune -e 8 -o -");
    assert!(ran.stdout.contains("oversubscribed = true"), "{}", ran.stdout);
    assert!(ran.stderr.contains("serves only such jobs of 2 ranks"), "{}", ran.stderr);
}

#[test]
fn it_replaces_the_damaged_file_that_is_in_use() {
    let ran = succeeds("echo junk > t.toml; ALLFOLD_TUNING=t.toml allfold tune -e 8 -o t.toml");
    assert_eq!(ran.read("t.toml").parse::<Tuning>().unwrap().ranks(), 2);
}

#[test]
fn under_a_launcher_it_tunes_for_that_job() {
    let ran = succeeds("allfold run -n 3 -- allfold tune -e 8 -o -");
    assert_eq!((ran.stdout.parse::<Tuning>().unwrap().ranks(), ran.files()), (3, 0));
}

#[test]
fn what_cannot_work_is_refused_before_measuring() {
    for (arguments, cause) in [
        ("-n 1", "-n must be 2 or more"),
        ("-o no/such/folder/t.toml", "cannot write"),
        ("-e 100000G", "lower --maxbytes"),
    ] {
        assert_eq!(refused(&format!("allfold tune {arguments}"), cause).files(), 0);
    }
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut tune = (Command::new(env!("CARGO_BIN_EXE_allfold")).env("TERM", "xterm"))
        .args(["tune", "-e", "8", "-o", "/dev/null"])
        .stderr(terminal.slave)
        .spawn()
        .unwrap();
    let mut shown = Vec::new();
    // On Linux, reading a closed terminal gives an error instead of an end of file.
    let _ = File::from(terminal.master).read_to_end(&mut shown);
    assert!(tune.wait().unwrap().success());
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains("0/4 calls") && shown.contains("Measured 4 calls"), "{shown}");
}
