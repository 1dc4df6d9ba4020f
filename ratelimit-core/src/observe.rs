//! Logs and metrics. They carry rule names and never key values.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use crate::{
    clock::{Clock, Micros, SECOND},
    grammar::OnError,
    rule::Series,
    store::StoreError,
};

const TARGET: &str = "ratelimit";

/// Lets one event through every ten seconds, and counts the rest.
#[derive(Debug, Default)]
pub(crate) struct Throttle {
    quiet_until: AtomicU64,
    events: AtomicU64,
}

impl Throttle {
    const QUIET: Micros = 10 * SECOND;

    pub(crate) const fn new() -> Self {
        Self { quiet_until: AtomicU64::new(0), events: AtomicU64::new(0) }
    }

    /// If it is time to log, the number of events since the last time, this one included.
    fn pass(&self) -> Option<u64> {
        self.events.fetch_add(1, Relaxed);
        let now = Clock::monotonic().now();
        let is_due =
            self.quiet_until.fetch_update(Relaxed, Relaxed, |until| (until <= now).then_some(now + Self::QUIET));
        is_due.ok().map(|_| self.events.swap(0, Relaxed))
    }
}

macro_rules! measure {
    ($kind:ident!($($key:tt)+).$method:ident($value:expr)) => {
        #[cfg(feature = "metrics")]
        metrics::$kind!($($key)+).$method($value);
    };
}

#[inline(always)]
#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
pub(crate) fn admitted(series: &Series) {
    measure!(counter!("ratelimit_decisions_total", "rule" => series.name, "decision" => "admitted").increment(1));
}

pub(crate) fn refused(series: &Series, shadow: bool) {
    let decision = if shadow { "shadow_refused" } else { "refused" };
    if let Some(requests) = series.refusal_log.pass() {
        tracing::info!(target: TARGET, rule = series.name, decision, requests, "requests are over a rate limit");
    }
    measure!(counter!("ratelimit_decisions_total", "rule" => series.name, "decision" => decision).increment(1));
}

pub(crate) fn fell_back(series: &Series, on_error: OnError) {
    if let Some(requests) = series.fallback_log.pass() {
        tracing::warn!(target: TARGET, rule = series.name, %on_error, requests, "deciding without the store");
    }
    measure!(
        counter!("ratelimit_fallbacks_total", "rule" => series.name, "on_error" => on_error.as_str()).increment(1)
    );
}

pub(crate) fn evicted(series: &Series, log: &Throttle) {
    if let Some(evictions) = log.pass() {
        tracing::warn!(
            target: TARGET, rule = series.name, evictions,
            "the memory store is full and forgets live counters; raise `memory_capacity`, or pair the rule with one on <ip>"
        );
    }
    measure!(counter!("ratelimit_evictions_total", "rule" => series.name).increment(1));
}

#[inline]
pub(crate) fn store_answered(elapsed: Duration) {
    tracing::trace!(target: TARGET, ?elapsed, "the store answered");
    measure!(histogram!("ratelimit_store_duration_seconds").record(elapsed));
}

pub(crate) fn store_failed(error: &StoreError, log: &Throttle) {
    if let Some(failures) = log.pass() {
        tracing::error!(target: TARGET, cause = ?error.to_string(), failures, "the rate-limit store failed");
    }
    measure!(counter!("ratelimit_store_errors_total").increment(1));
}

pub(crate) fn breaker_opened(error: &StoreError, log: &Throttle) -> bool {
    measure!(gauge!("ratelimit_breaker_open").set(1));
    let is_logged = log.pass().is_some();
    if is_logged {
        tracing::warn!(target: TARGET, cause = ?error.to_string(), "the breaker is open: `on_error` decides until the store is back");
    }
    is_logged
}

pub(crate) fn breaker_closed(opening_was_logged: bool) {
    measure!(gauge!("ratelimit_breaker_open").set(0));
    if opening_was_logged {
        tracing::info!(target: TARGET, "the breaker is closed: the rate-limit store is back");
    }
}

#[cfg(any(feature = "redis", feature = "postgres"))]
pub(crate) fn corrupt_counter() {
    static LOG: Throttle = Throttle::new();
    if let Some(counters) = LOG.pass() {
        tracing::warn!(target: TARGET, counters, "a stored counter was corrupt or of an unknown version, and starts afresh");
    }
}

pub(crate) fn name_clash(message: &str) {
    tracing::error!(target: TARGET, "{message}");
}
