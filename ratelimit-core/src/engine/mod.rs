//! From a rule and a key to a decision, on whichever store, whether it is up or not.

mod breaker;
mod claim;
mod operate;
mod overrides;
mod refusals;
mod routine;
mod settle;
mod shared;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

pub use claim::{Claim, Counter, Refusal, Ruling};
pub use operate::Usage;
pub(crate) use overrides::Tuning;
pub use overrides::{Override, Overrides};
pub use routine::{Routine, RoutineTicket};
pub use settle::{Outcome, Ticket};
use smallvec::SmallVec;

use self::{claim::Origin, shared::Shared};
use crate::{
    algorithm::Verdict,
    bail,
    grammar::{ConfigError, OnError},
    key::Key,
    observe,
    store::{self, MemoryStore, Spot, Store},
};

/// The settings of an [`Engine`].
#[allow(missing_docs, reason = "the adapter's builder documents each")]
pub struct EngineConfig {
    pub enabled: bool,
    pub store: Option<Arc<dyn Store>>,
    pub store_url: Option<String>,
    pub store_timeout: Duration,
    pub key_prefix: String,
    pub on_error: OnError,
    pub local_store: Option<MemoryStore>,
    pub memory_capacity: Option<usize>,
    pub ipv6_prefix: u8,
    pub overrides: Option<Overrides>,
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            store: None,
            store_url: None,
            store_timeout: Duration::from_millis(250),
            key_prefix: "ratelimit".to_owned(),
            on_error: OnError::default(),
            local_store: None,
            memory_capacity: None,
            ipv6_prefix: 56,
            overrides: None,
        }
    }
}

impl EngineConfig {
    /// Checks the settings, and opens the store that they name. It does not connect.
    pub fn open_store(&self) -> Result<Option<Arc<dyn Store>>, ConfigError> {
        let prefix = self.key_prefix.trim();
        // Braces would send every key to one slot of a Redis cluster.
        if !(1..=128).contains(&prefix.len())
            || !prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte))
        {
            bail!("`key_prefix` is {prefix:?}; use 1 to 128 letters, digits and `-_.:/`");
        }
        if !(Duration::from_millis(1)..=Duration::from_secs(60)).contains(&self.store_timeout) {
            bail!("`store_timeout` is {:?}; use 1 ms to 60 s", self.store_timeout);
        }
        if !(16..=128).contains(&self.ipv6_prefix) {
            bail!("`ipv6_prefix` is {}; use 16 to 128, such as 56 or 64", self.ipv6_prefix);
        }
        if self.memory_capacity == Some(0) {
            bail!("`memory_capacity` is 0, so nothing would be counted; use a number of counters, such as 100000");
        }
        match (&self.store, &self.store_url) {
            (Some(_), Some(_)) => bail!("both `store` and `store_url` are set; keep one"),
            (_, Some(url)) => store::open(url).map(Some),
            (store, None) => Ok(store.clone()),
        }
    }
}

/// Decides claims. Clones share everything.
#[derive(Clone)]
pub struct Engine {
    /// The store, or with a shared one, what stands in for it while it is down.
    memory: MemoryStore,
    shared: Option<Arc<Shared>>,
    enabled: bool,
    on_error: OnError,
    ipv6_prefix: u8,
}

impl Default for Engine {
    fn default() -> Self {
        let EngineConfig { enabled, on_error, ipv6_prefix, .. } = EngineConfig::default();
        Self { memory: MemoryStore::process_wide(), shared: None, enabled, on_error, ipv6_prefix }
    }
}

impl Engine {
    /// An engine with these settings.
    pub fn new(config: EngineConfig) -> Result<Self, ConfigError> {
        let store = config.open_store()?;
        let in_memory = store.as_ref().and_then(|store| store.as_memory().cloned());
        let shared = store.filter(|_| in_memory.is_none());
        let memory = in_memory.or(config.local_store).unwrap_or_else(MemoryStore::process_wide);
        if config.memory_capacity.is_none() && memory.capacity().load(Relaxed) == 0 {
            bail!(
                "the memory store's capacity is 0, so nothing would be counted; use a number of counters, such as 100000"
            );
        }
        if let Some(overrides) = &config.overrides {
            memory.tuning().replace(overrides)?;
        }
        if let Some(capacity) = config.memory_capacity {
            memory.capacity().store(capacity, Relaxed);
        }
        Ok(Self {
            memory,
            shared: shared.map(|store| Arc::new(Shared::new(store, config.key_prefix.trim(), config.store_timeout))),
            enabled: config.enabled,
            on_error: config.on_error,
            ipv6_prefix: config.ipv6_prefix,
        })
    }

    /// An empty key, for the caller to fill.
    #[inline]
    pub fn key(&self) -> Key {
        Key::new(self.ipv6_prefix)
    }

    /// Whether [`decide_now`](Self::decide_now) applies, and not [`decide`](Self::decide).
    #[inline]
    pub fn is_synchronous(&self) -> bool {
        self.shared.is_none()
    }

    /// Charges a batch of one claim in memory. [`Claim::conclude`] gives the decision.
    #[inline(always)]
    pub fn charge_one_now(&self, claim: &Claim) -> Ruling {
        Ruling { verdict: self.memory.charge_one(claim.spot(), &claim.terms), origin: Origin::Memory }
    }

    /// Decides claims in memory, all or nothing, and passes each ruling to `record`.
    #[inline]
    pub fn decide_now(&self, claims: &[Claim], record: impl FnMut(&Claim, Ruling)) -> Result<(), Refusal> {
        self.decide_in_memory(claims, Claim::spot, Origin::Memory, record)
    }

    /// Decides claims on any store, all or nothing, and passes each ruling to `record`.
    pub async fn decide(&self, claims: &[Claim], mut record: impl FnMut(&Claim, Ruling)) -> Result<(), Refusal> {
        let Some(shared) = self.shared.as_ref().filter(|_| !claims.is_empty()) else {
            return self.decide_now(claims, record);
        };
        if let Some(refusing) = shared.refusals.recall(claims) {
            return conclude(refusing.into_iter(), Origin::Shared, &mut record);
        }
        match shared.charge(claims).await {
            Ok(verdicts) => conclude(claims.iter().zip(verdicts), Origin::Shared, &mut record),
            Err(_) => self.decide_without(shared, claims, record),
        }
    }

    fn decide_without(
        &self,
        shared: &Shared,
        claims: &[Claim],
        record: impl FnMut(&Claim, Ruling),
    ) -> Result<(), Refusal> {
        let on_error = |claim: &Claim| match claim.policy.on_error.unwrap_or(self.on_error) {
            OnError::Closed if claim.terms.shadow || claim.terms.cost == 0 => OnError::Open,
            on_error => on_error,
        };
        if let Some(claim) = claims.iter().find(|claim| on_error(claim) == OnError::Closed) {
            observe::fell_back(claim.series, OnError::Closed);
            return Err(Refusal::Unavailable { rule: claim.rule_name() });
        }
        claims.iter().for_each(|claim| observe::fell_back(claim.series, on_error(claim)));
        let local: SmallVec<[Claim; 4]> =
            claims.iter().filter(|claim| on_error(claim) == OnError::Local).copied().collect();
        self.decide_in_memory(&local, |claim| self.memory.spot_of(&shared.charge_for(claim)), Origin::Fallback, record)
    }

    fn decide_in_memory(
        &self,
        claims: &[Claim],
        spot: impl Fn(&Claim) -> Spot,
        origin: Origin,
        mut record: impl FnMut(&Claim, Ruling),
    ) -> Result<(), Refusal> {
        let spots: SmallVec<[Spot; 4]> = claims.iter().map(spot).collect();
        let verdicts = self.memory.charge_many(&spots, claims.iter().map(|claim| &claim.terms));
        conclude(claims.iter().zip(verdicts), origin, &mut record)
    }
}

/// Records every verdict, and picks the refusal with the longest wait.
fn conclude<'a>(
    verdicts: impl Iterator<Item = (&'a Claim, Verdict)>,
    origin: Origin,
    record: &mut impl FnMut(&Claim, Ruling),
) -> Result<(), Refusal> {
    let mut longest = None;
    for (claim, verdict) in verdicts {
        record(claim, Ruling { verdict, origin });
        if verdict.receipt.is_some() {
            observe::admitted(claim.series);
        } else if !verdict.fits
            && let Err(refusal) = claim.refuse(Some(verdict.wait))
            && longest.is_none_or(|(wait, _)| verdict.wait > wait)
        {
            longest = Some((verdict.wait, refusal));
        }
    }
    longest.map_or(Ok(()), |(_, refusal)| Err(refusal))
}
