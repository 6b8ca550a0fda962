//! A communicator's access to its job's record.

use super::communicator::Communicator;
use crate::base::Result;
use crate::record::Statistics;

impl Communicator {
    /// Where this rank's time has gone so far, on all its communicators. `None` unless the settings have
    /// [`report`](crate::Config::report) or [`trace`](crate::Config::trace). It does not communicate.
    ///
    /// ```
    /// use allfold::{Builder, Config, Report, op::Sum};
    ///
    /// let mut config = Config::default();
    /// config.report = Report::Quiet;
    /// let comm = Builder::new(0, 1).config(config).connect(|mine| Ok(vec![mine.to_vec()]))?;
    /// comm.allreduce_scalar(1.5, Sum)?;
    /// let allreduce = &comm.statistics().unwrap().calls[0];
    /// assert_eq!((&*allreduce.name, allreduce.count, allreduce.bytes), ("allreduce", 1, 8));
    /// # Ok::<(), allfold::Error>(())
    /// ```
    pub fn statistics(&self) -> Option<Statistics> {
        self.context.record.as_ref().map(|record| record.recorder.statistics())
    }

    /// What follows the barrier of `finish`: the job's first communicator ends the record. Not part of the stable API.
    #[doc(hidden)]
    pub fn end_record(&self) -> Result<()> {
        let Some(record) = self.context.record.as_ref().filter(|_| self.id == 1) else {
            return Ok(());
        };
        record.end(|mine| {
            let mut lens = vec![0; if self.rank() == 0 { self.size() } else { 0 }];
            self.gather([mine.len()].as_slice(), &mut lens, 0)?;
            let mut all = vec![0; lens.iter().sum()];
            self.gatherv(mine, &mut all, &lens, 0)?;
            let mut rest = &all[..];
            Ok(lens.iter().map(|&len| rest.split_off(..len).unwrap_or_default().to_vec()).collect())
        })
    }
}
