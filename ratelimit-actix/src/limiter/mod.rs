//! The limiter: the settings and the store that every rule of an app uses.

mod builder;
mod check;
mod operate;
mod permit;

use std::{
    fmt,
    net::IpAddr,
    sync::{
        Arc, LazyLock, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use actix_web::{HttpMessage as _, HttpRequest, HttpResponse, web};
pub use builder::LimiterBuilder;
pub use check::Check;
pub use operate::OperationError;
pub use permit::Permit;
use ratelimit_core::{
    Client, FakeClock, Identity, Rule,
    adapter::{Address, Counter, Engine, Key},
};

use crate::{
    HeaderStyle, Rejection,
    address::{Addresses, Ranges},
};

type Identify = dyn Fn(&HttpRequest) -> Option<Identity> + Send + Sync;
type OnReject = dyn Fn(&Rejection, Option<&HttpRequest>) -> HttpResponse + Send + Sync;

static WAS_BUILT: AtomicBool = AtomicBool::new(false);

/// The store and settings behind an app's rules. Clones share everything.
///
/// Register it with `App::app_data`, bare or in `web::Data`. Without one, rules are enforced in
/// process memory with the default settings.
///
/// ```
/// # use actix_web::App;
/// # use ratelimit_actix::Limiter;
/// let limiter = Limiter::builder().trusted_proxies(["10.0.0.0/8"]).build()?;
/// let app = App::new().app_data(limiter.clone());
/// # Ok::<(), ratelimit_actix::ConfigError>(())
/// ```
#[derive(Clone, Default)]
pub struct Limiter(Arc<Inner>);

#[derive(Default)]
struct Inner {
    engine: Engine,
    addresses: Addresses,
    allowed: Ranges,
    header_style: HeaderStyle,
    identify: Option<Box<Identify>>,
    on_reject: Option<Box<OnReject>>,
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

    /// The limiter that this request's rules use.
    #[inline]
    pub fn of(request: &HttpRequest) -> &Self {
        let wrapped = || request.app_data::<web::Data<Self>>().map(web::Data::get_ref);
        request.app_data::<Self>().or_else(wrapped).unwrap_or_else(|| Self::unregistered())
    }

    /// The address that `<ip>` counts, before IPv6 addresses are grouped.
    pub fn client_ip(&self, request: &HttpRequest) -> Option<IpAddr> {
        self.address(request).map(IpAddr::from)
    }

    /// The value of `<client>`, to keep for direct calls after the request is gone.
    pub fn client(&self, request: &HttpRequest) -> Client {
        Client { identity: self.with_identity(request, |identity| identity.cloned()), address: self.client_ip(request) }
    }

    #[inline]
    fn unregistered() -> &'static Self {
        static DEFAULT: LazyLock<Limiter> = LazyLock::new(Limiter::default);
        static LOGGED: Once = Once::new();
        if WAS_BUILT.load(Relaxed) {
            LOGGED.call_once(|| {
                tracing::error!(
                    target: "ratelimit",
                    "a Limiter was built but this request cannot see it, so its store and settings do not apply; add `.app_data(limiter.clone())` to the App"
                );
            });
        }
        &DEFAULT
    }

    #[inline(always)]
    pub(crate) fn address(&self, request: &HttpRequest) -> Option<Address> {
        self.0.addresses.client(request.head())
    }

    /// Whether that is known without calling `identify`.
    #[inline(always)]
    pub(crate) fn has_no_identity(&self, request: &HttpRequest) -> bool {
        self.0.identify.is_none() && !request.extensions().contains::<Identity>()
    }

    #[inline(always)]
    pub(crate) fn with_identity<R>(&self, request: &HttpRequest, read: impl FnOnce(Option<&Identity>) -> R) -> R {
        let extensions = request.extensions();
        let identified;
        let identity = match (extensions.get(), &self.0.identify) {
            (None, Some(identify)) => {
                // The closure may write to the extensions, as `HttpRequest::cookie` does.
                drop(extensions);
                identified = identify(request);
                identified.as_ref()
            }
            (identity, _) => identity,
        };
        read(identity)
    }

    /// The counter of a key that is this address alone, unless `allow` exempts it.
    #[inline(always)]
    pub(crate) fn counter_of_address(&self, rule: &Rule, address: Address) -> Option<Counter> {
        if self.exempts(Some(address)) { None } else { Some(self.engine().counter_of_address(rule, address)) }
    }

    /// The counter of any key, unless `allow` exempts it.
    #[inline(always)]
    pub(crate) fn counter_of_key(&self, rule: &Rule, key: &Key) -> Option<Counter> {
        (!self.exempts(key.counted_address())).then(|| self.engine().counter(rule, key))
    }

    #[inline(always)]
    fn exempts(&self, address: Option<Address>) -> bool {
        !self.0.allowed.is_empty() && address.is_some_and(|address| self.0.allowed.contains(address))
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    #[inline]
    pub(crate) fn header_style(&self) -> HeaderStyle {
        self.0.header_style
    }

    pub(crate) fn on_reject(&self) -> Option<&OnReject> {
        self.0.on_reject.as_deref()
    }
}

/// Call on the way out, after a rule has gone without an identity.
#[inline]
pub(crate) fn warn_if_identity_came_late(request: &HttpRequest) {
    static LOGGED: Once = Once::new();
    if request.extensions().contains::<Identity>() {
        LOGGED.call_once(|| {
            tracing::warn!(
                target: "ratelimit",
                "an Identity appeared after a rule had counted the request by its address; the last `.wrap` runs first, so wrap auth after `RateLimit`, or with auth as an extractor use a key such as `<user.id>`"
            );
        });
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("header_style", &self.0.header_style).finish_non_exhaustive()
    }
}
