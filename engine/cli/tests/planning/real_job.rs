//! Compares what `explain` says with what a real job runs.

use serde_json::Value;

use crate::support::succeeds;

/// A command that writes a tuning file whose tables have these latencies and operator costs, in nanoseconds.
pub(crate) fn write_tuning(job: &str, tables: &[(&str, u32, f64)]) -> String {
    let table = |(name, latency, operator): &(&str, u32, f64)| {
        format!(
            "{name} = {{ latency_ns = {latency}, message_ns = 1, transfer_ns_per_byte = 0.1, \
             operator_ns_per_byte = {operator} }}\n"
        )
    };
    let tables = String::from_iter(tables.iter().map(table));
    format!("echo 'version = 2\n{tables}job = {{ {job} }}' >tuning; export ALLFOLD_TUNING=tuning;")
}

/// Runs `call` at four sizes in a job that `launcher` starts, and has `explain` describe the job by `flags`. Both run
/// after the commands in `settings`. Their transports, warnings and algorithms must be the same. Returns the algorithms.
#[track_caller]
pub(crate) fn check_explained(
    settings: &str,
    launcher: &str,
    flags: &str,
    call: &str,
) -> Vec<String> {
    let sizes = [32, 1024, 32768, 1 << 20];
    let mut script = format!(
        "set -e; export ALLFOLD_INTERFACE=lo; {settings} \
         {launcher} allfold bench {call} -b 32 -e 1M -f 32 --iters 1 --compare --json job"
    );
    script.extend(
        sizes.map(|size| format!("; allfold explain {call} {flags} -s {size} --json {size}")),
    );
    let ran = succeeds(&script);
    let read = |file: &str| serde_json::from_str::<Value>(&ran.read(file)).unwrap();
    let job = read("job");
    let warnings = job["machine"]["warnings"].as_array().into_iter().flatten();
    let warnings =
        Value::from_iter(warnings.filter(|it| it.as_str().unwrap().contains("tuning")).cloned());
    let algorithm = |(row, size): (usize, &usize)| {
        let (row, explained) = (&job["rows"][row], read(&size.to_string()));
        assert!(row["size_bytes"] == *size && row["wrong"] == 0, "{row}");
        assert_eq!(explained["job"]["transport"], job["machine"]["transport"], "{script}");
        assert_eq!(explained["job"]["warnings"], warnings, "{script}");
        assert_eq!(explained["algorithm"], row["auto"]["algorithm"], "{size} B: {script}");
        explained["algorithm"].as_str().unwrap().to_owned()
    };
    sizes.iter().enumerate().map(algorithm).collect()
}
