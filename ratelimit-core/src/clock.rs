//! Time, in whole microseconds.

use std::{
    cell::Cell,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use tokio::sync::Notify;

/// A moment or a span in microseconds. Every value fits the 53 bits that Redis's Lua keeps exact.
pub type Micros = u64;

pub(crate) const SECOND: Micros = 1_000_000;

#[inline]
pub(crate) fn micros(span: Duration) -> Micros {
    span.as_secs().saturating_mul(SECOND).saturating_add(span.subsec_micros().into())
}

pub(crate) fn unix_micros(date: SystemTime) -> Micros {
    micros(date.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// A clock that moves only when told to. Clones share one time.
///
/// ```
/// # use std::time::Duration;
/// let clock = ratelimit_core::FakeClock::new();
/// let start = clock.now();
/// clock.advance(Duration::from_secs(2));
/// assert_eq!(clock.now() - start, 2_000_000);
/// ```
#[derive(Clone, Debug)]
pub struct FakeClock(Arc<(AtomicU64, Notify)>);

impl FakeClock {
    /// A clock at a time as large as today's Unix time, so that tests meet real magnitudes.
    pub fn new() -> Self {
        Self(Arc::new((AtomicU64::new(1_800_000_000 * SECOND), Notify::new())))
    }

    /// The current time.
    pub fn now(&self) -> Micros {
        self.0.0.load(Relaxed)
    }

    /// Moves time forward, and wakes the calls that `wait` for it.
    pub fn advance(&self, span: Duration) {
        self.0.0.fetch_add(micros(span), Relaxed);
        self.0.1.notify_waiters();
    }

    /// Sets the date, for calendar windows and `resets_at`. It starts at 2027-01-15T08:00:00Z.
    pub fn set(&self, date: impl Into<SystemTime>) {
        self.0.0.store(unix_micros(date.into()), Relaxed);
        self.0.1.notify_waiters();
    }

    /// The current time as a date.
    pub fn date(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros(self.now())
    }

    /// Moves time back, as a server's clock may be.
    pub fn rewind(&self, span: Duration) {
        self.0.0.fetch_sub(micros(span).min(self.now()), Relaxed);
    }
}

impl Default for FakeClock {
    fn default() -> Self {
        Self::new()
    }
}

/// The process's monotonic clock, or a fake.
#[derive(Clone, Debug)]
pub(crate) enum Clock {
    Monotonic(&'static Monotonic),
    Fake(FakeClock),
}

impl Clock {
    pub(crate) fn monotonic() -> Self {
        static MONOTONIC: LazyLock<Monotonic> = LazyLock::new(|| {
            let counter = quanta::Clock::new();
            let scale = (u128::from(counter.delta_as_nanos(0, 1 << 48)) << 16) / 1000;
            Monotonic {
                start: Instant::now(),
                start_date: unix_micros(SystemTime::now()).max(1 << 50),
                scale: scale.try_into().unwrap_or(u64::MAX),
                counter,
            }
        });
        Self::Monotonic(&MONOTONIC)
    }

    #[inline]
    pub(crate) fn now(&self) -> Micros {
        match self {
            Self::Monotonic(clock) => clock.at(clock.counter.raw()),
            Self::Fake(clock) => clock.now(),
        }
    }

    /// The time since 1970 by the system's calendar, which can be stepped.
    pub(crate) fn date(&self) -> Micros {
        match self {
            Self::Monotonic(_) => unix_micros(SystemTime::now()),
            Self::Fake(clock) => clock.now(),
        }
    }

    pub(crate) async fn sleep_until(&self, time: Micros) {
        loop {
            let moved = if let Self::Fake(clock) = self { Some(clock.0.1.notified()) } else { None };
            match (time.saturating_sub(self.now()), moved) {
                (0, _) => return,
                (_, Some(moved)) => moved.await,
                (left, None) => tokio::time::sleep(Duration::from_micros(left)).await,
            }
        }
    }
}

/// The operating system's monotonic clock. The CPU's own counter is read in a third of the time, but
/// a migration or a resume can restart it. So it only measures from a thread's latest true reading.
#[derive(Debug)]
pub(crate) struct Monotonic {
    start: Instant,
    /// Times count from 1970, since periods and copies of a shared store's hits can begin before the process.
    start_date: Micros,
    counter: quanta::Clock,
    /// Microseconds for each 2^64 ticks of the counter.
    scale: u64,
}

impl Monotonic {
    /// How long a true reading serves.
    const TRUSTED: Micros = 1000;

    #[inline]
    fn at(&self, ticks: u64) -> Micros {
        thread_local!(static LATEST: Cell<Option<(u64, Micros)>> = const { Cell::new(None) });
        // A counter that went back wraps round to a long time.
        let since = |then: u64| ((u128::from(ticks.wrapping_sub(then)) * u128::from(self.scale)) >> 64) as Micros;
        match LATEST.get() {
            Some((then, time)) if since(then) < Self::TRUSTED => time + since(then),
            _ => {
                let time = self.start_date + micros(self.start.elapsed());
                LATEST.set(Some((ticks, time)));
                time
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_on_when_the_counter_restarts_or_leaps() {
        let Clock::Monotonic(clock) = Clock::monotonic() else { unreachable!() };
        for ticks in [1 << 50, 7, 1 << 60, 1 << 40] {
            // This clock is not ours to move.
            std::thread::sleep(Duration::from_millis(3));
            let (before, time, after) = (clock.start.elapsed(), clock.at(ticks), clock.start.elapsed());
            assert!((micros(before)..=micros(after)).contains(&(time - clock.start_date)), "{ticks}");
        }
    }
}
