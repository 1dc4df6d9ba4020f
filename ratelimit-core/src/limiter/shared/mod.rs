//! Calls to a store that can be busy, slow or down.
//!
//! A charge is answered by a lease or a remembered refusal, or waits for its turn and goes to the store.
//! Only the store's own errors and silence are an outage. What cannot get through a store that works is
//! shed, since counting it locally would let a flood multiply every limit.

mod breaker;
mod charging;
mod deadline;
mod leases;
mod leasing;
mod recovery;
mod refusals;
mod settling;
mod slots;
mod turns;

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

pub(super) use charging::Charging;
use parking_lot::Mutex;
pub(super) use slots::HeldSlot;
use tokio::sync::Semaphore;

use self::{breaker::Breaker, deadline::Deadline, leases::Leases, refusals::Refusals, turns::Turns};
use super::claim::{Claim, Claims};
use crate::{
    algorithm::{Settlement, Verdict},
    background,
    clock::{Clock, Micros},
    grammar::OnError,
    observe,
    store::{Charge, MemoryStore, Store, StoreError},
};

/// How long, and for how many calls at once, an answer is awaited after its caller has left.
const LATEST_ANSWER: Duration = Duration::from_secs(86_400);
const MOST_LATE_CALLS: usize = 8192;

/// Why a call has no answer.
pub(super) enum Failure {
    /// The store failed or was silent, and `on_error` decides.
    Down(StoreError),
    /// More calls are waiting than a store that works can take.
    Overloaded,
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Down(error) => error,
            Failure::Overloaded => Self::timeout("more calls are waiting than the store can take"),
        }
    }
}

pub(super) struct Shared {
    store: Arc<dyn Store>,
    pub prefix: &'static str,
    deadline: Deadline,
    /// Holds a copy of what the store last said, for `on_error = "local"` to go on from.
    memory: MemoryStore,
    on_error: OnError,
    refusals: Refusals,
    /// `None` if they are turned off.
    leases: Option<Leases>,
    turns: Arc<Turns>,
    late_calls: Arc<Semaphore>,
    breaker: Breaker,
    postponed: Mutex<Vec<(Claim, Settlement)>>,
    is_recovering: AtomicBool,
    releases: slots::Releases,
}

impl Shared {
    pub(super) fn new(
        store: Arc<dyn Store>,
        prefix: &str,
        timeout: Duration,
        memory: MemoryStore,
        on_error: OnError,
        has_leases: bool,
    ) -> Self {
        Self {
            store,
            prefix: intern(prefix),
            deadline: Deadline(timeout),
            refusals: Refusals::new(memory.clock().clone()),
            leases: has_leases.then(|| Leases::new(memory.clock().clone())),
            memory,
            on_error,
            turns: Turns::new(),
            late_calls: Arc::new(Semaphore::new(MOST_LATE_CALLS)),
            breaker: Breaker::default(),
            postponed: Mutex::default(),
            is_recovering: false.into(),
            releases: Default::default(),
        }
    }

    /// Whether this instance's leases admit every claim, which then has its verdict.
    #[inline]
    pub(super) fn admit_from_leases(&self, claims: &mut [Claim]) -> bool {
        self.leases.as_ref().is_some_and(|leases| leases.admit(claims))
    }

    /// The verdicts of claims that cost nothing. What is left of this instance's own leases is not in use.
    pub(super) async fn peek(self: &Arc<Self>, claims: Claims) -> Result<Claims, StoreError> {
        let left = |claim: &Claim| self.leases.as_ref().map_or(0, |leases| leases.left(claim));
        let left_before: Vec<u64> = claims.iter().map(left).collect();
        let mut charging = Charging::new(self.clone(), claims);
        charging.answer().await?;
        for (claim, before) in charging.claims.iter_mut().zip(left_before) {
            // A lease that began or ended meanwhile may not be in the verdict.
            claim.verdict.used = claim.verdict.used.saturating_sub(left(claim).min(before));
        }
        Ok(charging.claims.clone())
    }

    /// Whether any claim is known to be refused. If so, only those are left, with their verdicts.
    pub(super) fn recall_refusals(&self, claims: &mut Claims, waiting_since: Option<Micros>) -> bool {
        let recalled = claims.iter_mut().map(|claim| self.refusals.recall(claim, waiting_since));
        let is_any_refused = recalled.fold(false, |any, it| any | it);
        claims.retain(|claim| claim.is_remote == is_any_refused);
        is_any_refused
    }

    fn charge_for(&self, claim: &Claim) -> Charge {
        let (set, prefix, timeout) = (claim.counter.set, self.prefix, self.deadline.0);
        Charge { terms: claim.terms, set, prefix, digest: claim.digest, timeout }
    }

    /// Brings this instance's view of a counter up to date.
    fn note_verdict(&self, claim: &Claim, verdict: &Verdict) {
        self.leases.iter().for_each(|leases| leases.note_verdict(claim, verdict));
        if claim.policy.on_error.unwrap_or(self.on_error) == OnError::Local && !claim.is_slot() {
            self.memory.copy(claim.counter, &claim.terms, verdict);
        }
    }

    /// A missing verdict must not pass for an admission.
    async fn charge_checked(&self, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        let verdicts = self.store.charge(charges).await?;
        if verdicts.len() != charges.len() {
            return Err(StoreError::new(format_args!(
                "the store gave {} verdicts for {} charges",
                verdicts.len(),
                charges.len()
            )));
        }
        Ok(verdicts)
    }

    /// Awaits an answer within the deadline, and tells the breaker how it went.
    async fn guarded<T>(
        self: &Arc<Self>,
        answer: impl Future<Output = Result<T, StoreError>>,
        progress: impl Fn() -> u64,
    ) -> Result<T, Failure> {
        let clock = Clock::monotonic();
        let started = clock.now();
        let result = self.deadline.in_store(answer, progress).await;
        match &result {
            Ok(_) => {
                self.breaker.succeeded();
                observe::store_answered(Duration::from_micros(clock.now().saturating_sub(started)));
            }
            Err(Failure::Down(error)) if self.breaker.failed(error) => self.start_recovery(),
            Err(_) => {}
        }
        result
    }

    /// Goes on with a call that nobody waits for. Past the bounds it is dropped, and its charge stays.
    fn finish_late(&self, call: impl Future<Output: Send> + Send + 'static) {
        if let Ok(place) = self.late_calls.clone().try_acquire_owned() {
            background::spawn(async move { drop((tokio::time::timeout(LATEST_ANSWER, call).await, place)) });
        }
    }
}

/// A program has few prefixes, and a plain reference spares every charge a reference count.
fn intern(prefix: &str) -> &'static str {
    static PREFIXES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut prefixes = PREFIXES.lock();
    let prefix = prefixes.get(prefix).copied().unwrap_or_else(|| prefix.to_owned().leak());
    prefixes.insert(prefix);
    prefix
}
