//! Checks that the manual's commands produce its tables and plots.

use allfold_schedule::cost::Costs;

use crate::support::succeeds;

const MANUAL: &str = include_str!("../../../../docs/simulation.md");

/// The block of commands that makes `file`.
fn commands(file: &str) -> &str {
    let mut blocks = MANUAL.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.contains(file)).unwrap()
}

/// The cells of the table whose first heading is `heading`. Each row starts with an empty one.
fn table<'a>(page: &'a str, heading: &str) -> Vec<Vec<&'a str>> {
    let table = page.lines().skip_while(|line| !line.starts_with(&format!("| {heading} |")));
    let rows = table.skip(2).take_while(|line| line.starts_with('|'));
    rows.map(|line| line.split('|').map(str::trim).collect()).collect()
}

#[test]
fn the_table_of_two_tiers_is_current() {
    let (ran, table) = (succeeds(commands("hierarchical,")), table(MANUAL, "Bytes"));
    assert_eq!((table.len(), ran.rows().len()), (6, 6));
    for (cells, row) in table.iter().zip(ran.rows()) {
        assert_eq!(cells[1..7], [1, 2, 4, 6, 8, 10].map(|column| row[column]));
    }
}

#[test]
fn the_table_of_built_in_costs_is_current() {
    let table = table(include_str!("../../../../docs/algorithms.md"), "Link");
    let nanos = |costs: Costs| {
        [costs.latency, costs.message, costs.transfer].map(|picos| (picos as f64 / 1e3).to_string())
    };
    let built_in = [Costs::SHARED, Costs::CROWDED, Costs::FABRIC, Costs::SOCKETS].map(nanos);
    assert_eq!(Vec::from_iter(table.iter().map(|row| &row[2..5])), built_in);
}

#[test]
fn the_t3e_table_and_plot_are_current() {
    let ran = succeeds(commands("t3e.svg"));
    let table = table(MANUAL, "Ranks");
    let rows = ran.rows();
    let (reduce, allreduce) = rows.split_at(rows.len() / 2);
    assert_eq!((table.len(), reduce.len()), (15, 15));
    for ((cells, reduce), allreduce) in table.iter().zip(reduce).zip(allreduce) {
        let simulated = cells[1..6].iter().filter_map(|cell| cell.split(' ').next());
        let printed = [reduce[0], reduce[3], reduce[5], allreduce[3], allreduce[5]];
        assert_eq!(Vec::from_iter(simulated), printed);
    }
    assert!(ran.read("t3e.svg") == include_str!("../../../../docs/t3e.svg"));
}

#[test]
fn the_table_of_growth_is_current() {
    let table = table(include_str!("../../../../docs/performance.md"), "Call | Size");
    assert_eq!(table.len(), 8);
    for row in table {
        for (cell, ranks) in row[3..].iter().zip([8, 64, 256]) {
            let call = format!("{} -s {} -n {ranks} --cpus {ranks}", row[1], row[2]);
            let text = succeeds(&format!("allfold explain {call}")).stdout;
            let words = |start: &str| {
                let rest = text.lines().find_map(|line| line.strip_prefix(start)).unwrap();
                Vec::from_iter(rest.split_whitespace())
            };
            let [sent, read] = ["  sent", "  received"].map(|row| words(row)[2..4].join(" "));
            let (algorithm, awaited) = (words("algorithm:")[0], words("  messages awaited")[1]);
            assert_eq!(*cell, format!("`{algorithm}`: {sent}, {read}, {awaited}"), "{call}");
        }
    }
}

#[test]
fn the_picture_of_a_schedule_is_current() {
    let drawn = succeeds(commands("rabenseifner.svg")).read("rabenseifner.svg");
    assert!(drawn == include_str!("../../../../docs/rabenseifner.svg"));
}
