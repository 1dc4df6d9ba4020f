//! Looking at and changing a running limiter.

use actix_web::{ResponseError, http::StatusCode};
use ratelimit_core::{ConfigError, KeyValues, Overrides, RuleInfo, Usage, store::StoreError};

use super::Limiter;

/// Why [`Limiter::peek`] or [`Limiter::reset`] failed. In a handler, `?` gives a 400 or a 503 with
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

impl ResponseError for OperationError {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Limiter {
    /// Reads one counter without charging it. `values` are as for [`check`](Self::check).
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
    pub async fn peek(&self, name: &str, values: impl KeyValues) -> Result<Usage, OperationError> {
        let (claim, limit) = self.engine().locate(name, &values)?;
        Ok(Usage::new(&self.engine().peek(&claim).await?, limit))
    }

    /// Empties one counter and lifts its block. Other instances follow within a second.
    pub async fn reset(&self, name: &str, values: impl KeyValues) -> Result<(), OperationError> {
        let (claim, _) = self.engine().locate(name, &values)?;
        Ok(self.engine().reset(&claim).await?)
    }

    /// Every rule in the program, by name, whether or not it has served a request.
    pub fn rules(&self) -> Vec<RuleInfo> {
        self.engine().rules()
    }

    /// Replaces all overrides in this process, from the next request on. Counts are kept.
    ///
    /// An unknown rule name is an error, and leaves the previous overrides in force.
    pub fn set_overrides(&self, overrides: &Overrides) -> Result<(), ConfigError> {
        self.engine().set_overrides(overrides)
    }

    /// Whether the store takes a charge within `store_timeout`. The error gives the cause.
    pub async fn health(&self) -> Result<(), StoreError> {
        self.engine().health().await
    }
}
