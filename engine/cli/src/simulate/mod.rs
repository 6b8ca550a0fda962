//! `allfold simulate`: runs the real schedules in virtual time, on a machine that the flags
//! describe.

mod args;
mod machine;
mod report;
mod units;

use std::collections::HashMap;
use std::process::ExitCode;

use allfold::Order;
use allfold_bench::Result;
use allfold_schedule::cost::{Cluster, Model, Simulator, Vector};
use allfold_schedule::{Method, Shape};

use crate::explain::Selection;
use crate::explain::call::refused;
use crate::explain::fabric::placement_warning;
use crate::explain::job::Job;
use crate::plot::Output;
pub(crate) use args::Args;
use report::{Cell, Report, Row};

impl Args {
    pub(crate) fn execute(&self) -> Result<ExitCode> {
        let (call, ranks) = (self.call.check()?, self.machine.ranks()?);
        let config = self.machine.link.config()?;
        let any_order = self.any_order || config.order == Order::Any;
        let job = |&ranks: &usize| Ok((call.shape(ranks)?, self.machine.job(ranks, &config)?));
        let jobs = ranks.iter().map(job).collect::<Result<Vec<_>>>()?;
        let (vectors, columns) = (self.vectors(&call)?, self.columns(&call, &jobs, &config)?);
        if self.plot.is_some() && ranks.len() > 1 && vectors.len() > 1 {
            return Err(refused(
                "--plot draws over the sizes or over the ranks; give just one of either",
            ));
        }
        let output = Output::new(self.plot.as_deref())?.with_json(self.json.as_deref())?;

        let (_, largest) = &jobs[jobs.len() - 1];
        let mut machine = self.machine.describe(largest, &config);
        machine.extend(placement_warning(&call, &vectors[0], any_order, &largest.nodes));
        machine.extend(call.collective().exchange_of_counts().map(|exchange| {
            format!("the times leave out the exchange of counts, which is a short {exchange}")
        }));
        let report = Report {
            title: format!("Simulated, not measured: {call}"),
            machine,
            rows: jobs
                .iter()
                .flat_map(|job| self.rows(job, &vectors, &columns, any_order))
                .collect(),
            columns,
        };
        if report.cells().all(|cell| cell.time.is_err()) {
            return Err(refused(report.gaps().join("\nallfold: ")));
        }
        output
            .write_json(|| report.json(&call.json(any_order), jobs.iter().map(|(_, job)| job)))?;
        output.deliver(&report.table(), || report.curves().draw())?;
        Ok(ExitCode::SUCCESS)
    }

    /// A row for each vector.
    fn rows(
        &self,
        &(shape, ref job): &(Shape, Job),
        vectors: &[Vector],
        columns: &[Selection],
        any_order: bool,
    ) -> Vec<Row> {
        let (link, nodes) = job.platform.tiering(job.costs);
        let cluster = Cluster {
            node: job.costs.node,
            fabric: job.costs.network,
            piece_bytes: link.piece_bytes,
        };
        let mut model = Model::with_tiers(shape.size, nodes);
        let mut simulators = HashMap::new();
        let mut row = |vector: &Vector| {
            // Cache the times, since the automatic choice often has a column of its own too.
            let mut times = HashMap::new();
            let mut cell = |selection: &Selection| {
                let forced = match *selection {
                    Selection::Auto => None,
                    Selection::Forced(algorithm) => Some(algorithm),
                };
                let in_a_job = model.select(forced, shape, vector, any_order, &link);
                let method = Method { placement: Some(job.nodes.clone()), ..in_a_job.method };
                let algorithm = method.algorithm;
                let simulator = simulators
                    .entry(method.key())
                    .or_insert_with(|| Simulator::new(&method, shape, cluster));
                let piece_bytes = self.machine.piece.unwrap_or(in_a_job.piece_bytes);
                let run = || {
                    simulator.as_ref().map_err(|&large| large)?.run_in_pieces(vector, piece_bytes)
                };
                Cell { algorithm, time: *times.entry(algorithm).or_insert_with(run) }
            };
            let cells = columns.iter().map(&mut cell).collect();
            Row { ranks: shape.size, bytes: vector.bytes(), cells }
        };
        vectors.iter().map(&mut row).collect()
    }
}
