//! The 429 and the 503.

use std::{borrow::Cow, error::Error, fmt, sync::Arc, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    body::BoxBody,
    http::{
        StatusCode,
        header::{CONTENT_TYPE, HeaderValue},
    },
};
use ratelimit_core::{Reason, Refusal};

use crate::{
    headers::{HeaderStyle, RefusalHeaders, whole_seconds},
    surroundings,
};

const USUAL_BODY_BYTES: usize = 192;

pub(crate) type OnReject = dyn Fn(&Rejection, Option<&HttpRequest>) -> HttpResponse + Send + Sync;

/// A refused request. In a handler, `?` turns it into the response that a guard would give.
#[derive(Clone)]
pub struct Rejection(Box<Inner>);

#[derive(Clone)]
struct Inner {
    refusal: Refusal,
    wait: Option<Duration>,
    /// The wait of the layers that the request had passed, which its response must cover too.
    outer_wait: Duration,
    header_style: HeaderStyle,
    on_reject: Option<Arc<OnReject>>,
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
    pub(crate) fn new(refusal: Refusal, header_style: HeaderStyle, on_reject: Option<Arc<OnReject>>) -> Self {
        let (wait, outer_wait) = (refusal.retry_after(), surroundings::wait());
        Self(Box::new(Inner { refusal, wait, outer_wait, header_style, on_reject }))
    }

    /// Why the request was refused.
    pub fn reason(&self) -> Reason {
        self.0.refusal.reason()
    }

    /// The name of the refusing rule.
    pub fn rule(&self) -> &'static str {
        self.0.refusal.rule()
    }

    /// 503 if the store is down or overloaded or the rule cannot be applied, and otherwise 429.
    pub fn status(&self) -> StatusCode {
        // An error type that asks for this is making the response, and may pass on nothing else.
        surroundings::note_refusal(|| self.headers());
        self.code()
    }

    fn code(&self) -> StatusCode {
        match self.reason() {
            Reason::StoreUnavailable | Reason::Overloaded | Reason::Misconfigured => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::TOO_MANY_REQUESTS,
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
            title: self.code().canonical_reason().unwrap_or_default().into(),
            status: self.code().as_u16(),
            detail: self.0.refusal.to_string().into(),
            retry_after: self.0.wait.map(seconds),
        }
    }

    /// The default response, for an `on_reject` that changes only some refusals.
    pub fn default_response(&self) -> HttpResponse {
        let mut body = Vec::with_capacity(USUAL_BODY_BYTES);
        // Neither these fields nor a `Vec` can fail.
        drop(serde_json::to_writer(&mut body, &self.problem()));
        let mut response = HttpResponse::with_body(self.code(), BoxBody::new(body));
        response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/problem+json") });
        response
    }

    /// Lets the nearest layer add the headers, in case the application's own error type hides this.
    pub(crate) fn noted(self) -> Self {
        surroundings::note_refusal(|| self.headers());
        self
    }

    pub(crate) fn render(mut self, request: Option<&HttpRequest>) -> HttpResponse {
        self.0.wait = self.wait_over_layers();
        let mut response = match &self.0.on_reject {
            Some(on_reject) => on_reject(&self, request),
            None => self.default_response(),
        };
        self.headers().add_to(&mut response);
        response
    }

    fn wait_over_layers(&self) -> Option<Duration> {
        self.0.wait.map(|own| own.max(self.0.outer_wait).max(surroundings::wait()))
    }

    fn headers(&self) -> RefusalHeaders {
        let (style, standings) = (self.0.header_style, self.0.refusal.standings().into());
        RefusalHeaders { status: self.code(), retry_after: self.wait_over_layers().map(seconds), style, standings }
    }
}

fn seconds(wait: Duration) -> u32 {
    whole_seconds(wait).max(1)
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.refusal.fmt(f)
    }
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.refusal.fmt(f)
    }
}

impl Error for Rejection {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.refusal.source()
    }
}

impl ResponseError for Rejection {
    fn status_code(&self) -> StatusCode {
        self.status()
    }

    fn error_response(&self) -> HttpResponse {
        self.clone().render(None)
    }
}
