//! A limiter's settings.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use actix_web::{HttpRequest, HttpResponse};
use ratelimit_core::{
    ConfigError, FakeClock, Identity, OnError, Overrides, Store,
    adapter::{Engine, EngineConfig, check_attributes},
    bail,
    store::MemoryStore,
};

use super::{Identify, Inner, Limiter, OnReject, WAS_BUILT};
use crate::{
    HeaderStyle, Rejection,
    address::{AddressConfig, Addresses, Ranges},
};

/// Collects a [`Limiter`]'s settings. Mistakes are reported by [`build`](Self::build).
#[derive(Default)]
#[must_use = "call `build`, and register the limiter with `App::app_data`"]
pub struct LimiterBuilder {
    engine: EngineConfig,
    addresses: AddressConfig,
    allowed: Vec<String>,
    header_style: HeaderStyle,
    identify: Option<Box<Identify>>,
    on_reject: Option<Box<OnReject>>,
}

impl LimiterBuilder {
    /// Picks the store: `memory://` (the default), `redis://`, `rediss://`, `redis+sentinel://`,
    /// `redis+cluster://` or `postgres://`. The server need not be up yet.
    pub fn store_url(mut self, url: impl Into<String>) -> Self {
        self.engine.store_url = Some(url.into());
        self
    }

    /// Uses any [`Store`], such as one made from the application's own client or pool.
    pub fn store(mut self, store: impl Store) -> Self {
        self.engine.store = Some(Arc::new(store));
        self
    }

    /// How long a request waits for a shared store. The default is 250 ms.
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        self.engine.store_timeout = timeout;
        self
    }

    /// What starts every key in a shared store, to keep apps apart. The default is `ratelimit`.
    pub fn key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.engine.key_prefix = prefix.into();
        self
    }

    /// What rules without their own `on_error` do while the store is down.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.engine.on_error = on_error;
        self
    }

    /// The memory store that counts while a shared store is down, in place of the process-wide
    /// one. A test that runs several instances in one process gives each its own.
    pub fn local_store(mut self, store: MemoryStore) -> Self {
        self.engine.local_store = Some(store);
        self
    }

    /// How many counters the memory store holds before it evicts. The default is 1,000,000.
    pub fn memory_capacity(mut self, counters: usize) -> Self {
        self.engine.memory_capacity = Some(counters);
        self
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
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.engine.ipv6_prefix = bits;
        self
    }

    /// Exempts addresses and ranges from rules that count by address. Account limits still apply.
    pub fn allow(mut self, addresses: impl IntoIterator<Item: ToString>) -> Self {
        self.allowed.extend(addresses.into_iter().map(|address| address.to_string()));
        self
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
        self.on_reject = Some(Box::new(respond));
        self
    }

    /// The overrides to start with. See [`Limiter::set_overrides`].
    pub fn overrides(mut self, overrides: Overrides) -> Self {
        self.engine.overrides = Some(overrides);
        self
    }

    /// With `false`, turns every limit off, attributes included.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.engine.enabled = enabled;
        self
    }

    /// Checks the settings and the program's attributes. The error names the value and the fix.
    pub fn build(self) -> Result<Limiter, ConfigError> {
        check_attributes()?;
        let addresses = Addresses::new(&self.addresses)?;
        let allowed = Ranges::parse("allow", "to turn limits off, use `enabled(false)`", &self.allowed)?;
        if allowed.has_unix {
            bail!(
                "`allow` holds \"unix\", which is not an address; to read addresses from a proxy on a unix socket, put it in `trusted_proxies`"
            );
        }
        let engine = Engine::new(self.engine)?;
        WAS_BUILT.store(true, Relaxed);
        let Self { header_style, identify, on_reject, .. } = self;
        Ok(Limiter(Arc::new(Inner { engine, addresses, allowed, header_style, identify, on_reject })))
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
        let clock = FakeClock::new();
        let built = self.engine.open_store().and_then(|_| {
            self.engine.store_url = None;
            self.addresses.no_peer_is_loopback = true;
            self.store(MemoryStore::with_clock(MemoryStore::DEFAULT_CAPACITY, clock.clone())).build()
        });
        match built {
            Ok(limiter) => (limiter, clock),
            Err(error) => panic!("{error}"),
        }
    }
}

// The store URL may hold a password.
impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
