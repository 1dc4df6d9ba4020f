//! A limiter's settings.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use actix_web::{HttpRequest, HttpResponse};
use ratelimit_core::{ConfigError, Decided, FakeClock, Identity, OnError, Overrides, Store, store::MemoryStore};

use super::{BUILT, Identify, Inner, Limiter, Logged};
use crate::{
    address::{AddressConfig, Addresses},
    headers::HeaderStyle,
    rejection::{OnReject, Rejection},
};

/// Collects a [`Limiter`]'s settings. Mistakes are reported by [`build`](Self::build).
#[derive(Default)]
#[must_use = "call `build`, and register the limiter with `App::app_data`"]
pub struct LimiterBuilder {
    core: ratelimit_core::LimiterBuilder,
    addresses: AddressConfig,
    header_style: HeaderStyle,
    identify: Option<Box<Identify>>,
    on_reject: Option<Arc<OnReject>>,
}

impl Limiter {
    /// Starts from the defaults.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::default()
    }

    /// A limiter with private counters, and the clock that moves its time.
    /// See [`LimiterBuilder::build_for_tests`].
    pub fn for_tests() -> (Self, FakeClock) {
        Self::builder().build_for_tests()
    }
}

impl LimiterBuilder {
    /// Picks the store: `memory://` (the default), `redis://`, `rediss://`, `redis+sentinel://`,
    /// `redis+cluster://` or `postgres://`. The server need not be up yet.
    pub fn store_url(self, url: impl Into<String>) -> Self {
        Self { core: self.core.store_url(url), ..self }
    }

    /// Uses any [`Store`], such as one made from the application's own client or pool.
    pub fn store(self, store: impl Store) -> Self {
        Self { core: self.core.store(store), ..self }
    }

    /// How long a shared store may stay silent before `on_error` decides. The default is 250 ms.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        Self { core: self.core.store_timeout(timeout), ..self }
    }

    /// Keeps apart the counters of apps that share a store, where it starts every key, or a process.
    /// The default is `ratelimit`.
    pub fn key_prefix(self, prefix: impl Into<String>) -> Self {
        Self { core: self.core.key_prefix(prefix), ..self }
    }

    /// What rules without their own `on_error` do while the store is down.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { core: self.core.on_error(on_error), ..self }
    }

    /// The memory store that counts while a shared store is down, in place of the process-wide
    /// one. A test that runs several instances in one process gives each its own.
    pub fn local_store(self, store: MemoryStore) -> Self {
        Self { core: self.core.local_store(store), ..self }
    }

    /// How many counters the memory store holds before it evicts. The default is 1,000,000.
    pub fn memory_capacity(self, counters: usize) -> Self {
        Self { core: self.core.memory_capacity(counters), ..self }
    }

    /// The peers whose forwarding header is believed: addresses, CIDR ranges, `"loopback"`,
    /// `"private"` and `"unix"`.
    pub fn trusted_proxies(mut self, proxies: impl IntoIterator<Item: ToString>) -> Self {
        self.addresses.trusted_proxies.extend(proxies.into_iter().map(|proxy| proxy.to_string()));
        self
    }

    /// Takes the client from the `hops`-th entry from the right of the forwarding header, whoever
    /// the peer is. Use it only if the app cannot be reached except through those proxies.
    pub fn trusted_hops(mut self, hops: usize) -> Self {
        self.addresses.trusted_hops = Some(hops);
        self
    }

    /// The one forwarding header that is read. The default is `x-forwarded-for`.
    pub fn client_ip_header(mut self, name: impl Into<String>) -> Self {
        self.addresses.header = Some(name.into());
        self
    }

    /// How many leading bits of an IPv6 address make one client. The default is 56.
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        Self { core: self.core.ipv6_prefix(bits), ..self }
    }

    /// Exempts addresses and ranges from rules that count by address. Account limits still apply.
    pub fn allow(self, addresses: impl IntoIterator<Item: ToString>) -> Self {
        Self { core: self.core.allow(addresses), ..self }
    }

    /// Finds the caller of a request that has no [`Identity`] in its extensions. Return only what
    /// you have verified: an invented identity is a fresh allowance.
    pub fn identify(mut self, identify: impl Fn(&HttpRequest) -> Option<Identity> + Send + Sync + 'static) -> Self {
        self.identify = Some(Box::new(identify));
        self
    }

    /// Which limit headers responses carry.
    pub fn headers(mut self, style: HeaderStyle) -> Self {
        self.header_style = style;
        self
    }

    /// Makes the response to a refusal. `Retry-After`, `Cache-Control` and the limit headers are
    /// added unless it sets them. There is no request for a direct call's refusal.
    ///
    /// ```
    /// # use actix_web::HttpResponse;
    /// # use ratelimit_actix::Limiter;
    /// let builder = Limiter::builder()
    ///     .on_reject(|rejection, _request| HttpResponse::build(rejection.status()).body("Slow down."));
    /// ```
    pub fn on_reject(
        mut self,
        respond: impl Fn(&Rejection, Option<&HttpRequest>) -> HttpResponse + Send + Sync + 'static,
    ) -> Self {
        self.on_reject = Some(Arc::new(respond));
        self
    }

    /// The overrides to start with. See [`Limiter::set_overrides`].
    pub fn overrides(self, overrides: Overrides) -> Self {
        Self { core: self.core.overrides(overrides), ..self }
    }

    /// With `false`, turns every limit off, attributes included.
    pub fn enabled(self, enabled: bool) -> Self {
        Self { core: self.core.enabled(enabled), ..self }
    }

    /// With `false`, every admission asks the shared store. By default, an instance charges a busy
    /// counter a little ahead, and admits from that. Give all instances the same setting.
    pub fn leases(self, has_leases: bool) -> Self {
        Self { core: self.core.leases(has_leases), ..self }
    }

    /// With `false`, the limiter neither reads nor writes operators' controls in a shared store, which
    /// it otherwise asks for five times in two seconds.
    pub fn fleet_controls(self, has_fleet_controls: bool) -> Self {
        Self { core: self.core.fleet_controls(has_fleet_controls), ..self }
    }

    /// Counts each rule's decisions, and keeps the text of the keys refused most for an hour, for
    /// [`Limiter::most_refused`] and [`Limiter::activity`]. It is off by default.
    pub fn track_refusals(self, is_tracking: bool) -> Self {
        Self { core: self.core.track_refusals(is_tracking), ..self }
    }

    /// Calls `hook` with each rule's decision, for audit logs and alerts. It runs in the request's
    /// way, so hand anything slow to a channel.
    pub fn on_decision(self, hook: impl Fn(&Decided<'_>) + Send + Sync + 'static) -> Self {
        Self { core: self.core.on_decision(hook), ..self }
    }

    /// Makes the limiter. It needs no runtime and no live store. If there is a shared one, it blocks for up
    /// to a second while it reads the operators' controls.
    ///
    /// # Errors
    ///
    /// On a setting that cannot work, and on a mistake among the program's attributes that the
    /// compiler could not see. The message names the value and the fix.
    pub fn build(mut self) -> Result<Limiter, ConfigError> {
        let core = std::mem::take(&mut self.core).build()?;
        self.around(core)
    }

    /// Builds with private counters in memory, whatever store is set, and returns the clock that
    /// moves their time. A request without a peer, such as a default `TestRequest`, counts as
    /// loopback.
    ///
    /// # Panics
    ///
    /// If [`build`](Self::build) would return an error.
    #[track_caller]
    pub fn build_for_tests(mut self) -> (Limiter, FakeClock) {
        let (core, clock) = std::mem::take(&mut self.core).build_for_tests();
        self.addresses.no_peer_is_loopback = true;
        match self.around(core) {
            Ok(limiter) => (limiter, clock),
            Err(error) => panic!("{error}"),
        }
    }

    fn around(self, core: ratelimit_core::Limiter) -> Result<Limiter, ConfigError> {
        let (addresses, Self { header_style, identify, on_reject, .. }) = (Addresses::new(&self.addresses)?, self);
        BUILT.fetch_add(1, Relaxed);
        Ok(Limiter(Arc::new(Inner { core, addresses, header_style, identify, on_reject, logged: Logged::default() })))
    }
}

impl std::fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LimiterBuilder").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
