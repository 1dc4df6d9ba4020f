//! The limit headers.
//!
//! Layers meet in the response itself: each one, on the way out, replaces what an inner one wrote
//! only if its own rule is closer to exhaustion.

mod ietf;

use std::{
    cmp::{self, Reverse},
    sync::LazyLock,
    time::{Duration, UNIX_EPOCH},
};

use actix_web::{
    HttpResponse,
    http::{
        StatusCode,
        header::{CACHE_CONTROL, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    },
};
use ratelimit_core::{Outcome, Standing};
use smallvec::SmallVec;

/// Which headers tell a client about its allowance. Times are in seconds from now, unless a
/// style says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeaderStyle {
    /// `RateLimit-Limit`, `RateLimit-Remaining` and `RateLimit-Reset`, for the rule closest to
    /// exhaustion.
    #[default]
    RateLimit,
    /// The same three, as `X-RateLimit-*`.
    XRateLimit,
    /// `X-RateLimit-*` with the reset as a Unix time, as clients of GitHub's API expect.
    XRateLimitUnixTime,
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

#[cfg(feature = "utoipa")]
impl HeaderStyle {
    /// Each header of this style, and what it means.
    pub(crate) fn described(self) -> Vec<(HeaderName, &'static str)> {
        let reset = match self {
            Self::XRateLimitUnixTime => "The Unix time at which more allowance returns.",
            _ => "The seconds until more allowance returns.",
        };
        let meanings = ["The allowance of the limit that is closest to exhaustion.", "What is left of it.", reset];
        match self {
            Self::RateLimit => PLAIN.into_iter().zip(meanings).collect(),
            Self::XRateLimit | Self::XRateLimitUnixTime => PREFIXED.into_iter().zip(meanings).collect(),
            Self::Ietf => vec![(ietf::POLICY, "Each limit, by name."), (ietf::STATE, "What is left of each limit.")],
            Self::None => Vec::new(),
        }
    }
}

/// The three numbers of one rule, as the headers give them.
#[derive(Clone, Copy)]
struct Figures {
    limit: u64,
    remaining: u64,
    reset: u64,
}

impl Figures {
    /// Less is closer to exhaustion.
    #[inline]
    fn slack(self) -> (u64, Reverse<u64>) {
        (self.remaining, Reverse(self.reset))
    }

    /// Whether these are closer to exhaustion than the figures in a response, or those are no numbers.
    #[inline(never)]
    fn is_closer_than(self, remaining: &HeaderValue, reset: Option<&HeaderValue>) -> bool {
        let read = |value: &HeaderValue| value.to_str().ok()?.parse().ok();
        let reset = reset.and_then(read).unwrap_or(0);
        read(remaining).is_none_or(|remaining| self.slack() < Self { limit: 0, remaining, reset }.slack())
    }
}

/// Writes one layer's limit headers.
#[inline(never)]
pub(crate) fn write(headers: &mut HeaderMap, style: HeaderStyle, standings: impl Iterator<Item = Standing>) {
    if style == HeaderStyle::Ietf {
        std::hint::cold_path();
        return ietf::write(headers, &standings.collect::<Vec<_>>());
    }
    let figures = |it: Standing| Figures {
        limit: it.limit(),
        remaining: it.remaining(),
        reset: if style == HeaderStyle::XRateLimitUnixTime { unix_time_after(it.reset()) } else { it.reset_seconds() },
    };
    // `Iterator::min_by_key` is not inlined, and passing its state through memory costs 10 ns.
    let (mut all, closer) =
        (standings.map(figures), |one, other| cmp::min_by_key(one, other, |it: &Figures| it.slack()));
    let closest = all.next().map(|first| all.fold(first, closer));
    match (closest, style) {
        (None, _) | (_, HeaderStyle::None) => {}
        (Some(closest), HeaderStyle::RateLimit) => write_closest::<false>(headers, closest),
        (Some(closest), _) => write_closest::<true>(headers, closest),
    }
}

/// With the names known at compile time, none is cloned.
fn write_closest<const IS_PREFIXED: bool>(headers: &mut HeaderMap, own: Figures) {
    static NAMES: [[HeaderName; 3]; 2] = [PLAIN, PREFIXED];
    let (names @ [_, remaining, reset], names_before) = (&NAMES[usize::from(IS_PREFIXED)], headers.len_keys());
    if headers.get(remaining).is_some_and(|inner| !own.is_closer_than(inner, headers.get(reset))) {
        return;
    }
    // actix appends a new name faster than it inserts one, and most responses have none of these.
    let [limit, remaining, reset] = if IS_PREFIXED { PREFIXED } else { PLAIN };
    headers.append(limit, number(own.limit));
    headers.append(remaining, number(own.remaining));
    headers.append(reset, number(own.reset));
    if headers.len_keys() < names_before + names.len() {
        drop_earlier_values(headers, names);
    }
}

#[inline(never)]
fn drop_earlier_values(headers: &mut HeaderMap, names: &[HeaderName; 3]) {
    for name in names {
        headers.remove(name).last().into_iter().for_each(|latest| headers.append(name.clone(), latest));
    }
}

/// What every refusal's response carries, whoever made its body.
pub(crate) struct RefusalHeaders {
    /// The refusal's own status, by which a layer recognises its response.
    pub status: StatusCode,
    pub retry_after: Option<u32>,
    pub style: HeaderStyle,
    pub standings: SmallVec<[Standing; 1]>,
}

impl RefusalHeaders {
    /// Leaves alone a `Retry-After`, a `Cache-Control` or an `Outcome` that the application has set.
    pub(crate) fn add_to<B>(&self, response: &mut HttpResponse<B>) {
        let headers = response.headers_mut();
        if let Some(seconds) = self.retry_after.filter(|_| !headers.contains_key(RETRY_AFTER)) {
            headers.insert(RETRY_AFTER, number(seconds.into()));
        }
        if !headers.contains_key(CACHE_CONTROL) {
            headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
        }
        write(headers, self.style, self.standings.iter().copied());
        response.extensions_mut().get_or_insert(Outcome::Neither);
    }
}

#[cold]
fn unix_time_after(span: Duration) -> u64 {
    whole_seconds(UNIX_EPOCH.elapsed().unwrap_or_default() + span).into()
}

/// The span in seconds, rounded up.
#[inline]
pub(crate) fn whole_seconds(span: Duration) -> u32 {
    (span.as_secs() + u64::from(span.subsec_nanos() > 0)).try_into().unwrap_or(u32::MAX)
}

/// A header value, without allocating if the number has up to four digits. Out of line, it clones
/// straight into the caller's argument; a copy just after the clone would stall the CPU.
#[inline(never)]
fn number(value: u64) -> HeaderValue {
    // Their text is static, so that a clone counts no references.
    static SMALL: LazyLock<Box<[HeaderValue]>> = LazyLock::new(|| {
        let text: String = (0..10_000).map(|value| format!("{value} ")).collect();
        text.leak().split_terminator(' ').map(HeaderValue::from_static).collect()
    });
    match SMALL.get(usize::try_from(value).unwrap_or(usize::MAX)) {
        Some(small) => small.clone(),
        None => large_number(value),
    }
}

/// It allocates once, where `HeaderValue::from` would twice.
#[cold]
fn large_number(value: u64) -> HeaderValue {
    HeaderValue::from_str(itoa::Buffer::new().format(value)).unwrap_or_else(|_| value.into())
}
