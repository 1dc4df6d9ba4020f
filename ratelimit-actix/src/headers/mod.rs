//! The limit headers.
//!
//! Layers meet in the response itself: each one, on the way out, replaces what an inner one wrote
//! only if its own rule is closer to exhaustion.

mod ietf;

use std::{cmp::Reverse, sync::LazyLock};

use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use ratelimit_core::{
    adapter::Claim,
    store::{Micros, Verdict},
};

use self::ietf::{Policy, write_policies};

/// Which headers tell a client about its allowance. Times are in seconds from now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeaderStyle {
    /// `RateLimit-Limit`, `RateLimit-Remaining` and `RateLimit-Reset`, for the rule closest to
    /// exhaustion.
    #[default]
    RateLimit,
    /// The same three, as `X-RateLimit-*`.
    XRateLimit,
    /// The IETF draft's `RateLimit-Policy` and `RateLimit`, which list every rule by name.
    Ietf,
    /// None. A refusal still has `Retry-After`.
    None,
}

const PLAIN: [HeaderName; 3] = [
    HeaderName::from_static("ratelimit-limit"),
    HeaderName::from_static("ratelimit-remaining"),
    HeaderName::from_static("ratelimit-reset"),
];
const PREFIXED: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];

#[derive(Clone, Copy, Debug, Default)]
struct Standing {
    limit: u32,
    remaining: u32,
    reset: u32,
}

impl Standing {
    /// Less is closer to exhaustion.
    #[inline]
    fn slack(self) -> (u32, Reverse<u32>) {
        (self.remaining, Reverse(self.reset))
    }
}

/// What one layer will write. It is part of every guard's future, and so is kept small.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stamp {
    /// A limit of zero means that no rule shows.
    closest: Standing,
    style: HeaderStyle,
    #[allow(clippy::box_collection, reason = "one word, and empty but in the IETF style")]
    policies: Option<Box<Vec<Policy>>>,
}

impl Stamp {
    #[inline(always)]
    pub(crate) fn add(&mut self, style: HeaderStyle, claim: &Claim, verdict: &Verdict) {
        if !claim.shows_in_headers() || style == HeaderStyle::None {
            return;
        }
        let limit = claim.terms.capacity;
        let standing = Standing { limit, remaining: verdict.remaining(limit), reset: whole_seconds(verdict.reset) };
        if style == HeaderStyle::Ietf {
            let policy = Policy {
                name: claim.rule_name(),
                quota: claim.terms.max,
                window: whole_seconds(claim.terms.window),
                standing,
            };
            self.policies.get_or_insert_default().push(policy);
        } else if self.closest.limit == 0 || standing.slack() < self.closest.slack() {
            (self.closest, self.style) = (standing, style);
        }
    }

    #[inline(always)]
    pub(crate) fn apply(&self, headers: &mut HeaderMap) {
        if self.closest.limit > 0 {
            match self.style {
                HeaderStyle::XRateLimit => write_closest::<true>(headers, &self.closest),
                _ => write_closest::<false>(headers, &self.closest),
            }
        } else if let Some(policies) = &self.policies {
            write_policies(headers, policies);
        }
    }
}

fn write_closest<const IS_PREFIXED: bool>(headers: &mut HeaderMap, standing: &Standing) {
    let [limit, remaining, reset] = if IS_PREFIXED { PREFIXED } else { PLAIN };
    let read = |name: &HeaderName| {
        let digit = |number: u32, byte: &u8| number.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?);
        headers.get(name)?.as_bytes().iter().try_fold(0, digit)
    };
    let is_inner_closer = read(&remaining).is_some_and(|inner| {
        inner < standing.remaining
            || (inner == standing.remaining && read(&reset).is_some_and(|inner| inner >= standing.reset))
    });
    if !is_inner_closer {
        headers.insert(limit, number(standing.limit));
        headers.insert(remaining, number(standing.remaining));
        headers.insert(reset, number(standing.reset));
    }
}

#[inline]
pub(crate) fn whole_seconds(span: Micros) -> u32 {
    span.div_ceil(1_000_000).try_into().unwrap_or(u32::MAX)
}

/// A header value, without allocating if the number has up to four digits.
#[inline(always)]
pub(crate) fn number(value: u32) -> HeaderValue {
    static SMALL: LazyLock<Box<[HeaderValue]>> = LazyLock::new(small_numbers);
    match SMALL.get(value as usize) {
        Some(small) => small.clone(),
        None => HeaderValue::from_str(itoa::Buffer::new().format(value)).unwrap_or_else(|_| value.into()),
    }
}

/// Their text is static, so that a clone counts no references.
fn small_numbers() -> Box<[HeaderValue]> {
    let text: String = (0..10_000).map(|value| format!("{value} ")).collect();
    text.leak().split_terminator(' ').map(HeaderValue::from_static).collect()
}
