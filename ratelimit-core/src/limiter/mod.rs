//! The limiter. Every call takes one way: `resolve` makes claims of rules and a subject, and
//! `decide` charges them and concludes with a permit or a refusal.

mod adjust;
mod ask;
mod builder;
mod check;
mod claim;
mod control;
mod decide;
mod describe;
mod fleet;
mod locate;
mod operate;
mod pause;
mod peek;
mod permit;
mod read_key;
mod refusal;
mod resolve;
mod rule_states;
mod settle;
mod shared;
mod standing;
mod steer;
mod subject;
mod wait;
mod witness;

use std::{fmt, pin::Pin, sync::Arc};

pub use builder::LimiterBuilder;
pub use check::Check;
pub use decide::{Deciding, Decision};
pub use describe::RuleInfo;
pub use peek::{OperationError, Peek, Usage};
pub use permit::Permit;
pub use refusal::{Reason, Refusal};
pub use settle::{Outcome, Settled};
pub use standing::Standing;
pub use subject::Subject;
pub use witness::{Decided, Ruling};

use self::{rule_states::RuleStates, shared::Shared};
use crate::{activity::Tracker, controls::Controls, grammar::OnError, ranges::AddressRanges, store::MemoryStore};

/// A store, and the settings and overrides under which rules are applied to it. Clones share
/// everything.
///
/// Limiters that count in memory and have the same `memory_capacity` and `key_prefix` share their
/// counters, so that building one for each thread multiplies no limit. Each has its own overrides.
#[derive(Clone)]
pub struct Limiter(Arc<Inner>);

struct Inner {
    /// The store, or with a shared one, what stands in for it while it is down.
    memory: MemoryStore,
    shared: Option<Arc<Shared>>,
    rules: RuleStates,
    controls: Arc<Controls>,
    tracker: Arc<Tracker>,
    /// With a shared store, unless `fleet_controls` is off.
    fleet: Option<Arc<fleet::Fleet>>,
    witnesses: Option<witness::Witnesses>,
    allowed: AddressRanges,
    is_enabled: bool,
    on_error: OnError,
    ipv6_prefix: u8,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.shared.iter().for_each(Shared::return_leases_at_drop);
    }
}

/// The result of a call that only sometimes has to wait for a shared store.
#[must_use = "a pending answer does nothing until it is awaited"]
pub enum Answer<Now, Later> {
    /// The call is done.
    Ready(Now),
    /// The call is done when this has been awaited, within a Tokio runtime.
    Pending(Pending<Later>),
}

/// The part of a call that waits for a shared store. It borrows nothing.
pub type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

impl Limiter {
    /// Whether the limiter applies any rule. See [`LimiterBuilder::enabled`].
    pub fn is_enabled(&self) -> bool {
        self.0.is_enabled
    }

    /// For an adapter: finishes work that nobody awaits on the limiter's own thread, which outlives every worker.
    pub fn finish_in_background(work: Pending<()>) {
        crate::background::spawn(work);
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("is_enabled", &self.0.is_enabled).finish_non_exhaustive()
    }
}
