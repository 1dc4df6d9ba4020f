//! The 429 and the 503.

use std::{any::Any, borrow::Cow, collections::BTreeSet, fmt, mem, sync::Mutex, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    body::{BoxBody, MessageBody as _},
    http::{
        StatusCode,
        header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, RETRY_AFTER},
    },
};
use ratelimit_core::{Outcome, Rule, adapter::Refusal};

use crate::{
    Limiter,
    headers::{Stamp, number, whole_seconds},
};

/// The store is probed several times in this span.
const RETRY_AFTER_OUTAGE: Duration = Duration::from_secs(1);

const USUAL_BODY_BYTES: usize = 192;

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The allowance is used up: 429 with `Retry-After`.
    Exhausted,
    /// The cost is beyond the whole allowance, or `max` is 0: 429 without `Retry-After`.
    NeverFits,
    /// The store is down and the rule is `on_error = "closed"`: 503 with `Retry-After`.
    StoreUnavailable,
    /// The rule cannot be applied, for lack of a key say: 503 that names the cause.
    Misconfigured,
}

/// A refused request. In a handler, `?` turns it into the response that a guard would give.
#[derive(Clone)]
pub struct Rejection(Box<Inner>);

#[derive(Clone)]
struct Inner {
    limiter: Limiter,
    rule: &'static str,
    reason: Reason,
    wait: Option<Duration>,
    detail: Cow<'static, str>,
    stamp: Stamp,
}

/// The `application/problem+json` body of a refusal (RFC 9457).
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// Always `about:blank`: the status says what happened.
    pub r#type: Cow<'static, str>,
    /// The status's reason phrase.
    pub title: Cow<'static, str>,
    /// 429 or 503.
    pub status: u16,
    /// One or two sentences for a person.
    pub detail: Cow<'static, str>,
    /// Seconds to wait, if waiting helps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<u32>,
}

impl Rejection {
    /// Why the request was refused.
    pub fn reason(&self) -> Reason {
        self.0.reason
    }

    /// The name of the refusing rule.
    pub fn rule(&self) -> &'static str {
        self.0.rule
    }

    /// 429 or 503.
    pub fn status(&self) -> StatusCode {
        match self.0.reason {
            Reason::Exhausted | Reason::NeverFits => StatusCode::TOO_MANY_REQUESTS,
            Reason::StoreUnavailable | Reason::Misconfigured => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// The exact wait, if waiting helps. `Retry-After` is this, rounded up.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.wait
    }

    /// The default body.
    pub fn problem(&self) -> Problem {
        Problem {
            r#type: "about:blank".into(),
            title: self.status().canonical_reason().unwrap_or_default().into(),
            status: self.status().as_u16(),
            detail: self.0.detail.clone(),
            retry_after: self.0.wait.map(seconds),
        }
    }

    /// The default response, for an `on_reject` that changes only some refusals.
    pub fn default_response(&self) -> HttpResponse {
        let mut response = HttpResponse::with_body(self.status(), BoxBody::new(self.default_body()));
        response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/problem+json") });
        response
    }

    fn default_body(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(USUAL_BODY_BYTES);
        // Neither these fields nor a `Vec` can fail.
        drop(serde_json::to_writer(&mut body, &self.problem()));
        body
    }

    fn new(
        limiter: &Limiter,
        rule: &'static str,
        reason: Reason,
        wait: Option<Duration>,
        detail: Cow<'static, str>,
    ) -> Self {
        Self(Box::new(Inner { limiter: limiter.clone(), rule, reason, wait, detail, stamp: Stamp::default() }))
    }

    pub(crate) fn refused(limiter: &Limiter, refusal: Refusal) -> Self {
        let (rule, reason, wait, detail) = match refusal {
            Refusal::Exhausted { rule, wait } => (
                rule,
                Reason::Exhausted,
                Some(Duration::from_micros(wait)),
                "The rate limit is used up. Try again later.",
            ),
            Refusal::NeverFits { rule } => (
                rule,
                Reason::NeverFits,
                None,
                "This request costs more than the whole allowance, so waiting will not help.",
            ),
            Refusal::Unavailable { rule } => (
                rule,
                Reason::StoreUnavailable,
                Some(RETRY_AFTER_OUTAGE),
                "The rate limit cannot be checked right now. Try again later.",
            ),
        };
        Self::new(limiter, rule, reason, wait, detail.into())
    }

    #[cold]
    pub(crate) fn misconfigured(limiter: &Limiter, rule: &'static str, cause: String) -> Self {
        static LOGGED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        if LOGGED.lock().is_ok_and(|mut rules| rules.insert(rule)) {
            tracing::error!(target: "ratelimit", rule, "{cause}");
        }
        Self::new(limiter, rule, Reason::Misconfigured, None, cause.into())
    }

    #[cold]
    pub(crate) fn needs_request(limiter: &Limiter, rule: &Rule) -> Self {
        let cause = "The rate limit computes its `max`, `cost` or `when` from something that this check lacks. A closure must \
                     take an `HttpRequest`, and a direct call must add `.request(&req)`, `.max(..)` or `.cost(..)`.";
        Self::misconfigured(limiter, rule.name(), cause.to_owned())
    }

    /// A shadow rule refuses nothing, not even when it cannot be applied.
    pub(crate) fn unless_shadow(self, rule: &Rule) -> Result<(), Self> {
        if self.0.limiter.engine().is_shadow(rule) { Ok(()) } else { Err(self) }
    }

    pub(crate) fn stamped(mut self, stamp: Stamp) -> Self {
        self.0.stamp = stamp;
        self
    }

    pub(crate) fn waiting_at_least(mut self, wait: Duration) -> Self {
        self.0.wait = self.0.wait.map(|own| own.max(wait));
        self
    }

    pub(crate) fn render(&self, request: Option<&HttpRequest>) -> HttpResponse {
        let mut response = match self.0.limiter.on_reject() {
            Some(on_reject) => on_reject(self, request),
            None => self.default_response(),
        };
        let headers = response.headers_mut();
        if let Some(wait) = self.0.wait.filter(|_| !headers.contains_key(RETRY_AFTER)) {
            headers.insert(RETRY_AFTER, number(seconds(wait)));
        }
        if !headers.contains_key(CACHE_CONTROL) {
            headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
        }
        self.0.stamp.apply(headers);
        response.extensions_mut().insert(Outcome::Neither);
        response
    }

    /// A direct call does not know the layers around it, so they correct the wait that it told.
    pub(crate) fn lengthen_wait<B: 'static>(response: &mut HttpResponse<B>, wait: Duration) {
        let Some(Told(told)) = response.extensions_mut().remove() else { return };
        let longer = told.clone().waiting_at_least(wait);
        let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
        if header.is_some_and(|header| header < seconds(wait)) {
            response.headers_mut().insert(RETRY_AFTER, number(seconds(wait)));
        }
        // A body that `on_reject` or a middleware has made is not ours to change.
        if longer.retry_after() != told.retry_after()
            && let Some(response) = (response as &mut dyn Any).downcast_mut::<HttpResponse>()
        {
            let correct = |bytes| if bytes == told.default_body() { longer.default_body().into() } else { bytes };
            *response = mem::replace(response, HttpResponse::new(told.status()))
                .map_body(|_, body| body.try_into_bytes().map(correct).map_or_else(|body| body, BoxBody::new));
        }
        response.extensions_mut().insert(Told(longer));
    }
}

/// In the extensions of a direct call's refusal, for the layers around it.
struct Told(Rejection);

fn seconds(wait: Duration) -> u32 {
    whole_seconds(wait.as_micros().try_into().unwrap_or(u64::MAX)).max(1)
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.detail)
    }
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { rule, reason, wait, detail, .. } = &*self.0;
        f.debug_struct("Rejection")
            .field("rule", rule)
            .field("reason", reason)
            .field("wait", wait)
            .field("detail", detail)
            .finish()
    }
}

impl std::error::Error for Rejection {}

impl ResponseError for Rejection {
    fn status_code(&self) -> StatusCode {
        self.status()
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = self.render(None);
        response.extensions_mut().insert(Told(self.clone()));
        response
    }
}
