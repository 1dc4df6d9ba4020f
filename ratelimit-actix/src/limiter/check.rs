//! The direct call.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::SystemTime,
};

use actix_web::{HttpRequest, HttpResponse};
use ratelimit_core::{Amount, KeyValues, Permit, Rule, Span};

use super::Limiter;
use crate::{headers, rejection::Rejection};

impl Limiter {
    /// Charges a rule from code: a GraphQL resolver, a websocket message or a job. Awaited, it gives
    /// a [`Permit`] or a [`Rejection`].
    ///
    /// `values` has one value for each placeholder of the rule's key, and they are folded as the
    /// placeholders say. The future is `Send`.
    ///
    /// ```
    /// # use ratelimit_actix::{Limiter, rule};
    /// # actix_web::rt::System::new().block_on(async {
    /// let (limiter, _clock) = Limiter::for_tests();
    /// let mail = rule!(name = "mail", key = "<address>", max = 10, window = "1h");
    ///
    /// let permit = limiter.check(&mail, "ann@example.com").cost(8).await.unwrap();
    /// assert_eq!(permit.remaining(), Some(2));
    /// assert!(limiter.check(&mail, "Ann@Example.com").cost(3).await.is_err());
    ///
    /// permit.refund().await.unwrap();
    /// assert!(limiter.check(&mail, "ann@example.com").cost(10).await.is_ok());
    /// # });
    /// ```
    #[inline]
    pub fn check<'l, 'r, V: KeyValues>(&'l self, rule: &'r Rule, values: V) -> Check<'l, 'r, V> {
        Check { limiter: self, inner: self.core().check(rule, values) }
    }

    /// Puts a direct call's figures in a response's limit headers, as a guard would put its own.
    pub fn add_headers<B>(&self, permit: &Permit<'_>, response: &mut HttpResponse<B>) {
        headers::write(response.headers_mut(), self.header_style(), permit.standings());
    }
}

/// A direct call that has not been decided yet. See [`Limiter::check`].
#[must_use = "nothing is checked or charged until this is awaited"]
pub struct Check<'l, 'r, V> {
    limiter: &'l Limiter,
    inner: ratelimit_core::Check<'l, 'r, V>,
}

impl<'r, V: KeyValues> Check<'_, 'r, V> {
    /// Adds a rule, to be charged all or nothing with the others. The options that follow are its own.
    pub fn and(self, rule: &'r Rule, values: impl KeyValues) -> Self {
        Self { inner: self.inner.and(rule, values), ..self }
    }

    /// This call's allowance, in place of the rule's `max` or `concurrent`.
    pub fn max(self, max: impl Amount) -> Self {
        Self { inner: self.inner.max(max), ..self }
    }

    /// This call's weight, in place of the rule's.
    pub fn cost(self, cost: impl Amount) -> Self {
        Self { inner: self.inner.cost(cost), ..self }
    }

    /// This call's `burst`, if the rule is a bucket.
    pub fn burst(self, burst: impl Amount) -> Self {
        Self { inner: self.inner.burst(burst), ..self }
    }

    /// The end of this call's period, if the rule has `resets_at`.
    pub fn resets_at(self, end: impl Into<SystemTime>) -> Self {
        Self { inner: self.inner.resets_at(end), ..self }
    }

    /// Holds the call if all its rules can fit within this time, in place of their own `wait`.
    /// A span that is not from 1 ms to a day makes the call [`Misconfigured`](crate::Reason::Misconfigured).
    pub fn wait(self, wait: impl Span) -> Self {
        Self { inner: self.inner.wait(wait), ..self }
    }

    /// The request for the closures of the rules so far. They run now, so the future stays `Send`.
    /// A closure for the key runs only if the values are `()`.
    pub fn request(self, request: &HttpRequest) -> Self {
        Self { inner: self.inner.request(request), ..self }
    }
}

impl<'l, V: KeyValues> Future for Check<'l, '_, V> {
    type Output = Result<Permit<'l>, Rejection>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Check { limiter, inner } = self.get_mut();
        Pin::new(inner).poll(context).map_err(|refusal| limiter.reject(refusal).noted())
    }
}

impl<V> fmt::Debug for Check<'_, '_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
