//! A limiter's settings.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    Inner, Limiter,
    fleet::Fleet,
    rule_states::RuleStates,
    shared::Shared,
    witness::{Decided, Hook, Witnesses},
};
use crate::{
    activity::Tracker,
    clock::{Clock, FakeClock},
    controls::{Controls, Overrides},
    grammar::{ConfigError, OnError, bail},
    ranges::AddressRanges,
    store::{self, MemoryStore, Store},
    tables,
};

/// Collects a [`Limiter`]'s settings. Mistakes are reported by [`build`](Self::build).
#[must_use = "call `build` to get the limiter"]
pub struct LimiterBuilder {
    store: Option<Arc<dyn Store>>,
    store_url: Option<String>,
    store_timeout: Duration,
    key_prefix: String,
    on_error: OnError,
    local_store: Option<MemoryStore>,
    memory_capacity: Option<usize>,
    ipv6_prefix: u8,
    allowed: Vec<String>,
    overrides: Overrides,
    is_enabled: bool,
    has_leases: Option<bool>,
    has_fleet_controls: bool,
    is_tracking: bool,
    hook: Option<Arc<Hook>>,
}

impl Limiter {
    /// Starts from the defaults.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::default()
    }
}

impl Default for LimiterBuilder {
    fn default() -> Self {
        Self {
            store: None,
            store_url: None,
            store_timeout: Duration::from_millis(250),
            key_prefix: store::DEFAULT_PREFIX.to_owned(),
            on_error: OnError::default(),
            local_store: None,
            memory_capacity: None,
            ipv6_prefix: 56,
            allowed: Vec::new(),
            overrides: Overrides::new(),
            is_enabled: true,
            has_leases: None,
            has_fleet_controls: true,
            is_tracking: false,
            hook: None,
        }
    }
}

/// The default settings: counters in this process's memory.
impl Default for Limiter {
    fn default() -> Self {
        Self::builder().assemble(MemoryStore::process_wide(), None, AddressRanges::default())
    }
}

impl LimiterBuilder {
    /// Picks the store: `memory://` (the default), `redis://`, `rediss://`, `redis+sentinel://`,
    /// `redis+cluster://` or `postgres://`. The server need not be up yet.
    pub fn store_url(self, url: impl Into<String>) -> Self {
        Self { store_url: Some(url.into()), ..self }
    }

    /// Uses any [`Store`], such as one made from the application's own client or pool.
    pub fn store(self, store: impl Store) -> Self {
        Self { store: Some(Arc::new(store)), ..self }
    }

    /// How long a shared store may stay silent before `on_error` decides. The default is 250 ms.
    pub fn store_timeout(self, store_timeout: Duration) -> Self {
        Self { store_timeout, ..self }
    }

    /// Keeps apart the counters of apps that share a store, where it starts every key, or a process.
    /// The default is `ratelimit`.
    pub fn key_prefix(self, prefix: impl Into<String>) -> Self {
        Self { key_prefix: prefix.into().trim().to_owned(), ..self }
    }

    /// What rules without their own `on_error` do while the store is down.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { on_error, ..self }
    }

    /// The memory store that counts while a shared store is down, in place of the process's own.
    /// A test that runs several instances in one process gives one to each.
    pub fn local_store(self, store: MemoryStore) -> Self {
        Self { local_store: Some(store), ..self }
    }

    /// How many counters are held in memory before some are evicted. The default is 1,000,000.
    pub fn memory_capacity(self, counters: usize) -> Self {
        Self { memory_capacity: Some(counters), ..self }
    }

    /// How many leading bits of an IPv6 address make one client. The default is 56.
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        Self { ipv6_prefix: bits, ..self }
    }

    /// Exempts addresses and ranges from rules that count by address. Account limits still apply.
    pub fn allow(mut self, addresses: impl IntoIterator<Item: ToString>) -> Self {
        self.allowed.extend(addresses.into_iter().map(|address| address.to_string()));
        self
    }

    /// The overrides to start with. See [`Limiter::set_overrides`].
    pub fn overrides(self, overrides: Overrides) -> Self {
        Self { overrides, ..self }
    }

    /// With `false`, turns every limit off.
    pub fn enabled(self, is_enabled: bool) -> Self {
        Self { is_enabled, ..self }
    }

    /// With `false`, every admission asks the shared store. By default, an instance charges a busy
    /// counter a little ahead, and admits from that. Give all instances the same setting.
    pub fn leases(self, has_leases: bool) -> Self {
        Self { has_leases: Some(has_leases), ..self }
    }

    /// With `false`, the limiter neither reads nor writes operators' controls in a shared store, which
    /// it otherwise asks for five times in two seconds.
    pub fn fleet_controls(self, has_fleet_controls: bool) -> Self {
        Self { has_fleet_controls, ..self }
    }

    /// Counts each rule's decisions, and keeps the text of the keys refused most for an hour, for
    /// [`Limiter::most_refused`] and [`Limiter::activity`]. It is off by default.
    pub fn track_refusals(self, is_tracking: bool) -> Self {
        Self { is_tracking, ..self }
    }

    /// Calls `hook` with each rule's decision, for audit logs and alerts. It runs in the request's
    /// way, so hand anything slow to a channel.
    pub fn on_decision(self, hook: impl Fn(&Decided<'_>) + Send + Sync + 'static) -> Self {
        Self { hook: Some(Arc::new(hook)), ..self }
    }

    /// Makes the limiter. It needs no runtime and no live store. If there is a shared one, it blocks for up
    /// to a second while it reads the operators' controls.
    ///
    /// # Errors
    ///
    /// On a setting that cannot work, and on a mistake among the program's `#[rate_limit]`
    /// attributes that the compiler could not see. The message names the value and the fix.
    pub fn build(self) -> Result<Limiter, ConfigError> {
        self.build_on(None)
    }

    /// Builds with private counters in memory, whatever store is set, and returns the clock that
    /// moves their time.
    ///
    /// # Panics
    ///
    /// If [`build`](Self::build) would return an error.
    #[track_caller]
    pub fn build_for_tests(self) -> (Limiter, FakeClock) {
        let clock = FakeClock::new();
        match self.build_on(Some(clock.clone())) {
            Ok(limiter) => (limiter, clock),
            Err(error) => panic!("{error}"),
        }
    }

    fn build_on(self, test_clock: Option<FakeClock>) -> Result<Limiter, ConfigError> {
        tables::check_attributes()?;
        self.check_ranges()?;
        let allowed = AddressRanges::parse("allow", "to turn limits off, use `enabled(false)`", &self.allowed)?;
        if allowed.contains_unix() {
            bail!(
                "`allow` holds \"unix\", which is not an address; to read addresses from a proxy on a unix socket, put it in `trusted_proxies`"
            );
        }
        let store = match (&self.store, &self.store_url) {
            (Some(_), Some(_)) => bail!("both `store` and `store_url` are set; keep one"),
            (_, Some(url)) => store::open(url)?,
            (store, None) => store.clone(),
        };
        let given = store.as_deref().and_then(Store::as_memory).or(self.local_store.as_ref()).cloned();
        let capacity = match (given.as_ref().map(MemoryStore::capacity), self.memory_capacity) {
            (Some(_), Some(_)) => bail!("`memory_capacity` is set beside a `MemoryStore`, which has its own; keep one"),
            (Some(0), _) | (_, Some(0)) => bail!(
                "the memory's capacity is 0, so nothing would be counted; use a number of counters, such as 100000"
            ),
            (own, set) => own.or(set).unwrap_or(MemoryStore::DEFAULT_CAPACITY),
        };
        let limiter = match test_clock {
            Some(clock) => self.assemble(MemoryStore::with_clock(capacity, clock), None, allowed),
            None => {
                let memory = given.unwrap_or_else(|| MemoryStore::process_wide_with(capacity, &self.key_prefix));
                self.assemble(memory, store.filter(|store| store.as_memory().is_none()), allowed)
            }
        };
        limiter.0.rules.replace_overrides(&self.overrides)?;
        Ok(limiter)
    }

    fn check_ranges(&self) -> Result<(), ConfigError> {
        let prefix = &self.key_prefix;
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
        Ok(())
    }

    fn assemble(&self, memory: MemoryStore, shared: Option<Arc<dyn Store>>, allowed: AddressRanges) -> Limiter {
        // A call that waited for leases would hang a test whose clock stands still.
        let has_leases = self.has_leases.unwrap_or(!matches!(memory.clock(), Clock::Fake(_)));
        let guard = |store| {
            Arc::new(Shared::new(
                store,
                &self.key_prefix,
                self.store_timeout,
                memory.clone(),
                self.on_error,
                has_leases,
            ))
        };
        let clock = memory.clock();
        let (controls, tracker) = match shared {
            Some(_) => (Arc::new(Controls::new(clock.clone())), Arc::new(Tracker::new(clock.clone()))),
            None => memory.controls_and_tracker(),
        };
        let join = |store| {
            Fleet::join(store, &self.key_prefix, clock.clone(), (controls.clone(), tracker.clone()), self.is_tracking)
        };
        let (hook, is_tracking) = (self.hook.clone(), self.is_tracking);
        Limiter(Arc::new(Inner {
            fleet: shared.clone().filter(|_| self.has_fleet_controls).map(join),
            controls,
            tracker,
            witnesses: (hook.is_some() || is_tracking).then_some(Witnesses { hook, is_tracking }),
            shared: shared.map(guard),
            memory,
            rules: RuleStates::new(),
            allowed,
            is_enabled: self.is_enabled,
            on_error: self.on_error,
            ipv6_prefix: self.ipv6_prefix,
        }))
    }
}

// The store URL may hold a password.
impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder").field("key_prefix", &self.key_prefix).finish_non_exhaustive()
    }
}
