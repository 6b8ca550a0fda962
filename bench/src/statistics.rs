//! Summaries of measurements.

/// The fewest measurements from which a noise is reported. Fewer can agree by chance.
pub(crate) const LEAST_FOR_NOISE: usize = 5;

/// One or more measurements, in rising order.
pub(crate) struct Samples(Vec<f64>);

impl Samples {
    pub(crate) fn new(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        assert!(!values.is_empty(), "nothing was measured");
        values.sort_unstable_by(f64::total_cmp);
        Self(values)
    }

    pub(crate) fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// The least and the greatest.
    pub(crate) fn range(&self) -> [f64; 2] {
        [self.0[0], self.0[self.0.len() - 1]]
    }

    pub(crate) fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// Half the distance from the 10th to the 90th percentile, unless there are too few samples.
    pub(crate) fn noise(&self) -> Option<f64> {
        (self.0.len() >= LEAST_FOR_NOISE).then(|| (self.percentile(90) - self.percentile(10)) / 2.0)
    }

    /// The percentile by nearest rank: the least sample that at least `percent` per cent of the
    /// samples do not exceed.
    pub(crate) fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).saturating_sub(1)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let samples = Samples::new((1..=200).rev().map(f64::from));
        assert_eq!([25, 50, 75, 99].map(|p| samples.percentile(p)), [50.0, 100.0, 150.0, 198.0]);
        assert_eq!(Samples::new([7.0]).percentile(25), 7.0);
    }

    #[test]
    fn the_noise_leaves_out_the_tails_and_needs_five_samples() {
        let noise = |count| Samples::new((1..count).map(f64::from).chain([1e6])).noise();
        assert_eq!([noise(100), noise(4)], [Some(40.0), None]);
    }

    #[test]
    fn an_outlier_moves_the_mean_and_the_tail_but_not_the_median() {
        let samples = Samples::new([2.0, 90.0, 1.0, 3.0, 4.0]);
        assert_eq!([samples.mean(), samples.median(), samples.percentile(99)], [20.0, 3.0, 90.0]);
    }
}
