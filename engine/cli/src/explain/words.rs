//! Formats quantities and ranges for people.

use std::ops::Range;

use allfold_schedule::cost::{Costs, Picos};

/// Formats `value` with four digits, in the largest unit that it reaches. Each unit is `step` times
/// the one before.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len() as i32).take_while(|&power| value >= step.powi(power)).count();
    let value = value / step.powi(power as i32);
    let decimals = 3_usize.saturating_sub(value.max(1.0).log10() as usize);
    let digits = format!("{value:.decimals$}");
    let digits = match decimals {
        0 => &digits,
        _ => digits.trim_end_matches('0').trim_end_matches('.'),
    };
    format!("{digits} {}", units[power])
}

pub(crate) fn time(picos: Picos) -> String {
    match picos {
        0 => "0".to_owned(),
        Picos::MAX => "> 200 days".to_owned(),
        _ => scaled(picos as f64 / 1e3, 1e3, &["ns", "us", "ms", "s"]),
    }
}

pub(crate) fn micros(picos: Picos) -> f64 {
    picos as f64 / 1e6
}

pub(crate) fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

/// Such as `1 rank` or `2 ranks`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as `3` or `4-7`.
pub(crate) fn range(numbers: &Range<usize>) -> String {
    match numbers.len() {
        1 => numbers.start.to_string(),
        _ => format!("{}-{}", numbers.start, numbers.end - 1),
    }
}

/// The costs of a link, without the operator's.
pub(crate) fn link(costs: &Costs) -> String {
    let [latency, message, transfer] = [costs.latency, costs.message, costs.transfer].map(time);
    format!("latency {latency}, {message} per message, {transfer} per byte")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_have_four_digits_and_no_trailing_zeros() {
        let times = [15, 7_400, 150_000, 1_234_567, 2_000_000_000_000_000].map(time);
        assert_eq!(times, ["0.015 ns", "7.4 ns", "150 ns", "1.235 us", "2000 s"]);
        assert_eq!([0, 1000, 1536, 1 << 20].map(bytes), ["0 B", "1000 B", "1.5 KiB", "1 MiB"]);
    }
}
