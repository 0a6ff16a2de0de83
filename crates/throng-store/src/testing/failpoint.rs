//! Faults for one chosen write or swap of a simulated client.

use std::time::Duration;

use crate::WriteBatch;

/// A call that can change the cluster.
#[derive(Clone, Copy, Debug)]
pub enum MutatingCall<'a> {
    /// A write of rows.
    Write(&'a WriteBatch),
    /// A swap or a removal of the named register.
    Swap(&'a str),
}

/// What happens to a call, whatever the [`NetworkFaults`](super::NetworkFaults).
#[derive(Clone, Copy, Debug)]
pub struct Failpoint {
    /// Where and when the call takes effect.
    pub delivery: Delivery,
    /// Whether the client is disconnected once it has sent the call, as if its process had crashed.
    pub is_crash: bool,
}

/// Where and when a call takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It has no effect.
    Lost,
    /// It reaches every replica after this delay.
    After(Duration),
    /// Its rows reach one replica at once, so that only some reads see them. A swap is lost.
    OneReplica,
}

pub(super) type FailpointSelector = Box<dyn FnMut(MutatingCall) -> Option<Failpoint> + Send>;

impl Delivery {
    /// The delay until the call reaches `replica`, if it does.
    pub(super) fn get_delay(self, replica: Option<usize>) -> Option<Duration> {
        match self {
            Self::Lost => None,
            Self::After(delay) => Some(delay),
            Self::OneReplica => (replica == Some(0)).then_some(Duration::ZERO),
        }
    }
}
