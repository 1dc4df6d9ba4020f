//! Reading and emptying one counter, by its rule's name.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::try_join_all;

use super::{Limiter, Pending, claim::Claims, locate::Located, subject::Given};
use crate::{
    algorithm::Settlement,
    grammar::{ConfigError, PerRequest},
    key::KeyValues,
    rule::{Amount, Period, catalog},
    store::{StoreError, StoreErrorKind},
};

/// One counter at one moment. It serialises as plain numbers, with `reset` in seconds, rounded up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// The allowance in use. After an overdraft it is more than `limit`.
    pub used: u64,
    /// The whole allowance, or `None` if each request brings its own and the `peek` brought none.
    pub limit: Option<u64>,
    /// What is left of `limit`. It is zero during a block.
    pub remaining: Option<u64>,
    /// The time until more allowance returns.
    #[serde(serialize_with = "whole_seconds")]
    pub reset: Duration,
    /// Whether a block is in force.
    pub blocked: bool,
}

fn whole_seconds<S: serde::Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(span.as_secs() + u64::from(span.subsec_nanos() > 0))
}

/// Why an operator's call, such as [`Limiter::peek`], failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OperationError {
    /// No rule has that name, or the values do not fit its key.
    #[error(transparent)]
    Invalid(#[from] ConfigError),
    /// The store did not answer.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A reading of one counter that has not been made yet. See [`Limiter::peek`].
#[must_use = "nothing is read until this is awaited"]
pub struct Peek<'a, V> {
    limiter: &'a Limiter,
    name: &'a str,
    given: Given<V>,
    pending: Option<Pending<Result<Usage, StoreError>>>,
}

impl<V: KeyValues> Peek<'_, V> {
    /// The allowance that this key's requests bring, such as a customer's plan.
    pub fn max(mut self, max: impl Amount) -> Self {
        self.given.amounts[PerRequest::Max as usize] = Some(max.amount());
        self
    }

    /// The `burst` that they bring.
    pub fn burst(mut self, burst: impl Amount) -> Self {
        self.given.amounts[PerRequest::Burst as usize] = Some(burst.amount());
        self
    }

    fn start(&self) -> Result<Pending<Result<Usage, StoreError>>, ConfigError> {
        let (rule, Located { mut claims, limit, steering, .. }) = self.limiter.find(self.name, &self.given)?;
        let (limiter, clock) = (self.limiter.clone(), self.limiter.0.memory.clock());
        let to_boundary = match &rule.set.period {
            Period::Calendar(boundaries) => Some(clock.date()).map(|date| boundaries.after(date) - date),
            _ => None,
        };
        Ok(Box::pin(async move {
            match &limiter.0.shared {
                Some(shared) => claims = shared.peek(claims).await?,
                None => limiter.0.memory.charge_all(&mut claims),
            }
            let claim =
                claims.iter().max_by_key(|claim| (claim.verdict.blocked, claim.verdict.used)).unwrap_or(&claims[0]);
            let (mut verdict, mut reset) =
                (claim.verdict, to_boundary.filter(|_| claim.reset() == 0).unwrap_or(claim.reset()));
            if steering.blocked_for > 0 {
                reset = steering.blocked_for.max(if verdict.blocked { reset } else { 0 });
                verdict.blocked = true;
            }
            let (remaining, reset) = (limit.map(|limit| verdict.remaining(limit)), Duration::from_micros(reset));
            Ok(Usage { used: verdict.used, limit, remaining, reset, blocked: verdict.blocked })
        }))
    }
}

// The values are only ever borrowed, never pinned.
impl<V> Unpin for Peek<'_, V> {}

impl<V: KeyValues> Future for Peek<'_, V> {
    type Output = Result<Usage, OperationError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let pending = self.pending.take().map_or_else(|| self.start(), Ok)?;
        self.pending.insert(pending).as_mut().poll(context).map_err(OperationError::Store)
    }
}

impl<V> fmt::Debug for Peek<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peek").field("rule", &self.name).finish_non_exhaustive()
    }
}

impl Limiter {
    /// Reads one counter without charging it, when the result is awaited. `values` are as for
    /// [`check`](Self::check).
    ///
    /// It fails if no rule has the name, the values do not fit its key, or the store does not answer.
    pub fn peek<'a, V: KeyValues>(&'a self, name: &'a str, values: V) -> Peek<'a, V> {
        Peek { limiter: self, name, given: Given::new(values), pending: None }
    }

    /// Empties one counter and lifts its block, an operator's included. Other instances follow within a second.
    ///
    /// # Errors
    ///
    /// As for [`peek`](Self::peek).
    pub async fn reset(&self, name: &str, values: impl KeyValues) -> Result<(), OperationError> {
        let (given, mut claims) = (Given::new(values), Claims::new());
        let (rule, _) = self.find(name, &given)?;
        // A store that has no controls, or refuses to give them, still has counters to empty.
        let has_no_controls =
            |error: &StoreError| matches!(error.kind(), StoreErrorKind::Unsupported | StoreErrorKind::Server);
        self.load_controls().await.or_else(|error| if has_no_controls(&error) { Ok(()) } else { Err(error) })?;
        // A guard or another instance may still apply the rule as it was before it was rebuilt.
        for set in catalog::sets(rule.name()) {
            claims.append(&mut self.locate(&rule.with_set(set), &given)?.claims);
        }
        match &self.0.shared {
            Some(shared) => {
                drop(try_join_all(claims.into_iter().map(|it| shared.clone().settle(it, Settlement::Clear))).await?)
            }
            None => claims.iter().for_each(|it| _ = self.0.memory.settle_one(it.counter, &it.terms, Settlement::Clear)),
        }
        let located = self.locate(&rule, &given)?;
        if located.steering.blocked_for > 0 {
            self.end_control(&rule, located.handle, None).await?;
        }
        Ok(())
    }
}
