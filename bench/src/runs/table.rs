//! Prints a comparison.

use super::differences::{differences, warnings};
use super::{Comparison, LEAST_DIFFERENCE, Time, Verdict};
use crate::hosts::printable;
use std::fmt;

/// The most rows that are all printed. Of a longer table, such as that of a large job's links, the
/// rows within noise are left out.
const MOST_ROWS: usize = 250;

const SIDES: [&str; 2] = ["A", "B"];

impl Comparison {
    /// Lines that name the runs, say what differs between them, and warn of faults in either.
    pub fn notes(&self) -> Vec<String> {
        let runs = || SIDES.into_iter().zip(&self.runs);
        let mut lines = Vec::from_iter(runs().map(|(side, run)| {
            let date = run.report.date.as_deref().unwrap_or("date not recorded");
            let transport = &run.report.machine.transport;
            format!("{side}: {}; {} over {transport}; {date}", run.name, run.report.title())
        }));
        let differences = differences(&self.runs);
        if differences.is_empty() {
            lines.push("the runs record the same machine and settings".to_owned());
        }
        lines
            .extend(differences.iter().map(|(name, [a, b])| format!("{name}: {a} in A; {b} in B")));
        for (side, run) in runs() {
            lines.extend(warnings(run).iter().map(|line| format!("in {side}, {line}")));
        }
        lines.iter().map(|line| printable(line)).collect()
    }

    fn pairs(&self) -> impl Iterator<Item = (&Time, &Time)> {
        self.rows.iter().filter_map(|(_, [a, b])| a.as_ref().zip(b.as_ref()))
    }

    fn summary(&self) -> String {
        let count = |verdict| self.pairs().filter(|(a, b)| Verdict::of(a, b) == verdict).count();
        let mut text = format!(
            "rows in which B is faster: {}; slower: {}; within noise: {}",
            count(Verdict::Faster),
            count(Verdict::Slower),
            count(Verdict::WithinNoise)
        );
        if let unknown @ 1.. = count(Verdict::NoiseUnknown) {
            text += &format!("; noise unknown: {unknown}");
        }
        let logarithms = Vec::from_iter(self.pairs().filter_map(|(a, b)| ratio(a, b)).map(f64::ln));
        if !logarithms.is_empty() {
            let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
            text += &format!("\n# geometric mean of B/A: {mean:.2}");
        }
        text
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.notes().iter().try_for_each(|line| writeln!(f, "# {line}"))?;
        writeln!(
            f,
            "# times are medians; a difference counts if it exceeds both runs' noise together, and {:.0}%",
            100.0 * LEAST_DIFFERENCE
        )?;
        for (side, _) in SIDES.iter().zip(&self.runs).filter(|(_, run)| run.has_estimated_noise) {
            writeln!(f, "# {side} records no noise, so it is estimated from the 99th percentile")?;
        }
        let cases = self.rows.iter().map(|(key, _)| key.case.chars().count());
        let width = cases.max().filter(|&most| most > 0).map_or(0, |most| most + 2);
        let blank = " ".repeat(width);
        writeln!(f, "#\n#      size{blank}           A   noise           B   noise     B/A  B is")?;
        writeln!(f, "#       (B){blank}        (us)     (%)        (us)     (%)")?;
        let is_long = self.rows.len() > MOST_ROWS;
        for (key, [a, b]) in &self.rows {
            let pair = a.as_ref().zip(b.as_ref());
            if is_long && pair.is_some_and(|(a, b)| Verdict::of(a, b) == Verdict::WithinNoise) {
                continue;
            }
            let ratio =
                pair.and_then(|(a, b)| ratio(a, b)).map_or("-".into(), |x| format!("{x:.2}"));
            let remark = match pair {
                Some((a, b)) => remark(a, b),
                None => if a.is_some() { "missing" } else { "new" }.to_owned(),
            };
            write!(f, "{:11}{:>width$}", key.size_bytes, printable(&key.case))?;
            writeln!(f, "{}{} {ratio:>7}  {remark}", cells(a.as_ref()), cells(b.as_ref()))?;
        }
        let left_out = if is_long { " the rows within noise are left out" } else { "" };
        writeln!(f, "#{left_out}\n# {}", self.summary())
    }
}

/// B's time divided by A's. A coarse clock can give a time of zero, which has no ratio.
fn ratio(a: &Time, b: &Time) -> Option<f64> {
    (a.median_us > 0.0 && b.median_us > 0.0).then(|| b.median_us / a.median_us)
}

fn cells(time: Option<&Time>) -> String {
    let share = time.and_then(|time| Some(time.noise_us? / time.median_us));
    let noise = share.filter(|x| x.is_finite()).map_or("-".into(), |x| format!("{:.1}", 100.0 * x));
    let median = time.map_or("-".into(), |time| format!("{:.3}", time.median_us));
    format!(" {median:>11} {noise:>7}")
}

fn remark(a: &Time, b: &Time) -> String {
    let verdict = match Verdict::of(a, b) {
        Verdict::Faster => "faster",
        Verdict::Slower => "slower",
        Verdict::WithinNoise => "within noise",
        Verdict::NoiseUnknown if b.median_us < a.median_us => "faster? (noise unknown)",
        Verdict::NoiseUnknown => "slower? (noise unknown)",
    };
    match (&a.algorithm, &b.algorithm) {
        (Some(a), Some(b)) if a != b => printable(&format!("{verdict}; {a} in A, {b} in B")),
        _ => verdict.to_owned(),
    }
}
