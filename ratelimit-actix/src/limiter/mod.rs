//! The limiter: the settings and the store that every rule of an app uses.

mod builder;
mod check;
mod control;
mod lookup;
mod operate;

use std::{
    fmt,
    net::IpAddr,
    sync::{Arc, Once, atomic::AtomicUsize},
};

use actix_web::{HttpMessage as _, HttpRequest};
pub use builder::LimiterBuilder;
pub use check::Check;
pub use operate::{OperationError, Peek};
use ratelimit_core::{Client, Identity, Refusal, client_address};

use crate::{
    address::Addresses,
    headers::HeaderStyle,
    rejection::{OnReject, Rejection},
};

type Identify = dyn Fn(&HttpRequest) -> Option<Identity> + Send + Sync;

/// How many limiters the process has built, to notice one that is forgotten or built in each worker.
static BUILT: AtomicUsize = AtomicUsize::new(0);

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
    core: ratelimit_core::Limiter,
    addresses: Addresses,
    header_style: HeaderStyle,
    identify: Option<Box<Identify>>,
    on_reject: Option<Arc<OnReject>>,
    logged: Logged,
}

/// The mistakes that a limiter logs only once.
pub(crate) struct Logged {
    pub unknown_path_parameter: Once,
    late_identity: Once,
    two_limiters: Once,
    partial_overrides: Once,
}

impl Default for Logged {
    fn default() -> Self {
        let [unknown_path_parameter, late_identity, two_limiters, partial_overrides] = [const { Once::new() }; _];
        Self { unknown_path_parameter, late_identity, two_limiters, partial_overrides }
    }
}

impl Limiter {
    /// The limiter inside this one, for code that knows nothing of HTTP. The two share everything.
    #[inline]
    pub fn core(&self) -> &ratelimit_core::Limiter {
        &self.0.core
    }

    /// The address that `<ip>` counts, before IPv6 addresses are grouped.
    pub fn client_ip(&self, request: &HttpRequest) -> Option<IpAddr> {
        self.address(request).map(client_address)
    }

    /// The client's address as it was sent.
    #[inline]
    pub(crate) fn address(&self, request: &HttpRequest) -> Option<IpAddr> {
        self.0.addresses.client(request.head())
    }

    /// The value of `<client>`, to keep for direct calls after the request is gone.
    pub fn client(&self, request: &HttpRequest) -> Client {
        Client::new(self.with_identity(request, |identity| identity.cloned()), self.address(request))
    }

    /// Whether that is known without calling `identify`.
    #[inline]
    pub(crate) fn has_no_identity(&self, request: &HttpRequest) -> bool {
        self.0.identify.is_none() && !request.extensions().contains::<Identity>()
    }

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

    pub(crate) fn header_style(&self) -> HeaderStyle {
        self.0.header_style
    }

    #[cfg(feature = "utoipa")]
    pub(crate) fn has_own_refusals(&self) -> bool {
        self.0.on_reject.is_some()
    }

    pub(crate) fn logged(&self) -> &Logged {
        &self.0.logged
    }

    /// The refusal of a call on the [`core`](Self::core), as a handler can return it.
    #[cold]
    pub fn reject(&self, refusal: Refusal) -> Rejection {
        Rejection::new(refusal, self.0.header_style, self.0.on_reject.clone())
    }

    /// Call on the way out, after a rule has gone without an identity.
    #[inline]
    pub(crate) fn warn_if_identity_came_late(request: &HttpRequest) {
        if request.extensions().contains::<Identity>() {
            Self::warn_of_late_identity(request);
        }
    }

    #[cold]
    fn warn_of_late_identity(request: &HttpRequest) {
        Self::of(request).0.logged.late_identity.call_once(|| {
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
