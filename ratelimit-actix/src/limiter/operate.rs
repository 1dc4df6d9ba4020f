//! Looking at and changing a running limiter.

use std::{
    fmt,
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll},
};

use actix_web::{ResponseError, http::StatusCode};
use ratelimit_core::{Amount, ConfigError, KeyValues, Overrides, RuleInfo, Usage, store::StoreError};

use super::{BUILT, Limiter};

/// Why an operator's call, such as [`Limiter::peek`], failed. In a handler, `?` gives a 400 or a 503 with
/// the message, so keep such routes for operators.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperationError {
    /// No rule has that name, or the values do not fit its key.
    #[error(transparent)]
    Invalid(#[from] ConfigError),
    /// The store did not answer.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<ratelimit_core::OperationError> for OperationError {
    fn from(error: ratelimit_core::OperationError) -> Self {
        match error {
            ratelimit_core::OperationError::Invalid(error) => Self::Invalid(error),
            ratelimit_core::OperationError::Store(error) => Self::Store(error),
        }
    }
}

impl ResponseError for OperationError {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// A reading of one counter that has not been made yet. See [`Limiter::peek`].
#[must_use = "nothing is read until this is awaited"]
pub struct Peek<'a, V>(ratelimit_core::Peek<'a, V>);

impl<V: KeyValues> Peek<'_, V> {
    /// The allowance that this key's requests bring, such as a customer's plan.
    pub fn max(self, max: impl Amount) -> Self {
        Self(self.0.max(max))
    }

    /// The `burst` that they bring.
    pub fn burst(self, burst: impl Amount) -> Self {
        Self(self.0.burst(burst))
    }
}

impl<V: KeyValues> Future for Peek<'_, V> {
    type Output = Result<Usage, OperationError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map_err(Into::into)
    }
}

impl<V> fmt::Debug for Peek<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Limiter {
    /// Reads one counter without charging it, when the result is awaited. `values` are as for [`check`](Self::check).
    ///
    /// ```
    /// # use ratelimit_actix::{Limiter, rule};
    /// # actix_web::rt::System::new().block_on(async {
    /// let (limiter, _clock) = Limiter::for_tests();
    /// let mail = rule!(name = "mail", key = "<address>", max = 10, window = "1h");
    /// limiter.check(&mail, "ann@example.com").await.unwrap();
    ///
    /// assert_eq!(limiter.peek("mail", " Ann@example.com").await.unwrap().used, 1);
    /// limiter.reset("mail", "ann@example.com").await.unwrap();
    /// assert_eq!(limiter.peek("mail", "ann@example.com").await.unwrap().remaining, Some(10));
    /// # });
    /// ```
    ///
    /// It fails if no rule has the name, the values do not fit its key, or the store does not answer.
    pub fn peek<'a, V: KeyValues>(&'a self, name: &'a str, values: V) -> Peek<'a, V> {
        Peek(self.core().peek(name, values))
    }

    /// Empties one counter and lifts its block, an operator's included. Other instances follow within a second.
    ///
    /// # Errors
    ///
    /// As for [`peek`](Self::peek).
    pub async fn reset(&self, name: &str, values: impl KeyValues) -> Result<(), OperationError> {
        Ok(self.core().reset(name, values).await?)
    }

    /// Every rule in the program, by name, whether or not it has served a request.
    pub fn rules(&self) -> Vec<RuleInfo> {
        self.core().rules()
    }

    /// Replaces all overrides of this limiter and its clones, from the next request on. Counts are kept.
    ///
    /// # Errors
    ///
    /// If a name is no rule's or is given twice, or a rule cannot take its changes. The previous overrides then stay in force.
    pub fn set_overrides(&self, overrides: &Overrides) -> Result<(), ConfigError> {
        if BUILT.load(Relaxed) > 1 {
            self.0.logged.partial_overrides.call_once(|| {
                tracing::warn!(
                    target: "ratelimit",
                    "overrides apply to one limiter and its clones, and this process has built several; if each worker builds its own, build one outside `HttpServer::new` and clone it"
                );
            });
        }
        self.core().set_overrides(overrides)
    }

    /// Gives back what is left of this limiter's leases, as dropping its last clone does. Await it
    /// before the process ends, if a clone is in a `static` or may be on another thread.
    pub async fn return_leases(&self) {
        self.core().return_leases().await;
    }

    /// Charges some throwaway counters, to see whether the store works.
    ///
    /// # Errors
    ///
    /// If it fails, or takes longer than `store_timeout`. The error gives the cause.
    pub async fn health(&self) -> Result<(), StoreError> {
        self.core().health().await
    }
}
