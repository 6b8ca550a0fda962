//! The manual's T3E table and pictures are what its commands give.

use crate::support::succeeds;

const MANUAL: &str = include_str!("../../../../docs/simulation.md");

/// The block of commands that makes `file`.
fn commands(file: &str) -> &str {
    let mut blocks = MANUAL.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.contains(file)).unwrap()
}

#[test]
fn the_t3e_table_and_plot_are_current() {
    let ran = succeeds(commands("t3e.svg"));
    let table = MANUAL.lines().skip_while(|line| !line.starts_with("| Ranks |")).skip(2);
    let table = table.take_while(|line| line.starts_with('|'));
    let table = Vec::from_iter(table.map(|line| Vec::from_iter(line.split('|').map(str::trim))));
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
fn the_picture_of_a_schedule_is_current() {
    let drawn = succeeds(commands("rabenseifner.svg")).read("rabenseifner.svg");
    assert!(drawn == include_str!("../../../../docs/rabenseifner.svg"));
}
