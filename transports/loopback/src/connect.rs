//! How threads find the state of their group.

use crate::shared::{Station, lock};
use crate::{Loopback, Options};
use allfold_transport::{ConnectError, Connector, Exchange, Group};
use std::fmt;
use std::sync::{Arc, Mutex, Weak};

/// The least `round_bytes` that the contract allows.
const MIN_ROUND_BYTES: usize = 64;

/// Connects threads. Each rank needs a clone of the same connector.
#[derive(Clone)]
pub struct LoopbackConnector {
    pub(crate) options: Options,
    /// The groups that a rank 0 has made. The links are weak, so a group ends with its last user.
    groups: Arc<Mutex<Vec<Weak<[Station]>>>>,
}

/// A group's address names it: no other can have it while a link to the group exists.
fn name(stations: *const [Station]) -> [u8; size_of::<usize>()] {
    stations.addr().to_ne_bytes()
}

impl LoopbackConnector {
    /// A connector whose transports behave as `options` say.
    pub fn new(options: Options) -> Self {
        Self { options, groups: Arc::default() }
    }

    fn make(&self, size: usize) -> Arc<[Station]> {
        let stations = (0..size).map(|_| Station::new()).collect();
        let mut groups = lock(&self.groups);
        groups.retain(|group| group.strong_count() > 0);
        groups.push(Arc::downgrade(&stations));
        stations
    }

    fn find(&self, wanted: &[u8]) -> Option<Arc<[Station]>> {
        let groups = lock(&self.groups);
        let found = groups.iter().find(|group| name(group.as_ptr()) == wanted);
        found?.upgrade()
    }
}

impl fmt::Debug for LoopbackConnector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("LoopbackConnector");
        tuple.field(&self.options).finish()
    }
}

impl Connector for LoopbackConnector {
    type Transport = Loopback;

    fn connect(
        &self,
        group: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Loopback, ConnectError> {
        let made = (group.rank == 0).then(|| self.make(group.size()));
        let offer = made.as_ref().map(|stations| name(Arc::as_ptr(stations)));
        let offers = exchange.allgather(&offer.unwrap_or_default())?;

        let round_bytes = self.options.round_bytes;
        let outcome = match self.find(&offers[0]) {
            _ if round_bytes < MIN_ROUND_BYTES => {
                Err(format!("round_bytes is {round_bytes}; set it to {MIN_ROUND_BYTES} or more"))
            }
            Some(stations) => Ok(Loopback::new(self.clone(), group, stations)),
            None => Err("its loopback connector is not a clone of rank 0's".to_owned()),
        };

        // This also keeps rank 0, and with it the group, alive until everyone has found it.
        let reason = outcome.as_ref().err().map_or("", String::as_str);
        let reasons = exchange.allgather(reason.as_bytes())?;
        let refused = |rank, reason| ConnectError::Refused { rank, reason };
        match reasons.iter().position(|reason| !reason.is_empty()) {
            Some(rank) => Err(refused(rank, String::from_utf8_lossy(&reasons[rank]).into())),
            None => outcome.map_err(|reason| refused(group.rank, reason)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use allfold_transport::thread_exchanges;

    #[test]
    fn groups_do_not_pile_up() {
        let connector = LoopbackConnector::new(Options::default());
        let mut exchange = thread_exchanges(1).remove(0);
        for _ in 0..10 {
            let group = Group::new(0, vec![0]);
            drop(connector.connect(&group, &mut exchange).unwrap());
        }
        let groups = lock(&connector.groups);
        assert_eq!(groups.len(), 1);
        assert_eq!(groups[0].strong_count(), 0);
    }
}
