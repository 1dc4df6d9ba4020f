//! The client's own count of what was admitted, held against the documented bounds.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

pub(crate) const MAX: usize = 5;
pub(crate) const LEASED_MAX: usize = 1000;

/// Shorter than a killed Redis stays down, so no window holds hits from before and after a restart.
pub(crate) const WINDOW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Tally {
    /// For each key under attack, when each counted request was sent and when it was answered.
    admissions: BTreeMap<String, Vec<(Instant, Instant)>>,
    slowest: Duration,
}

impl Tally {
    pub(crate) fn record(&mut self, path: String, status: u16, sent: Instant) {
        self.slowest = self.slowest.max(sent.elapsed());
        if path.starts_with("/flood") {
            assert_eq!(status, 200, "a new key was refused");
        } else if status == if path.starts_with("/login") { 401 } else { 200 } {
            self.admissions.entry(path).or_default().push((sent, Instant::now()));
        }
    }

    pub(crate) fn check(&self, instances: usize) {
        println!("slowest response: {:.0?}", self.slowest);
        let routes =
            [("/closed", MAX, 1), ("/login", MAX, 1), ("/leased", LEASED_MAX, 1), ("/local", MAX, instances + 1)];
        for (route, max, bound) in routes.map(|(route, max, times)| (route, max, max * times)) {
            let keys = self.admissions.iter().filter(|(path, _)| path.starts_with(route));
            let total: usize = keys.clone().map(|(_, admissions)| admissions.len()).sum();
            let most = keys.map(|(_, admissions)| most_in_a_window(admissions)).max().unwrap_or(0);
            println!("{route}: {total} admitted, at most {most} for one key in one window; the bound is {bound}");
            assert!((max..=bound).contains(&most));
        }
    }
}

/// Counts the requests that were certainly decided within one window.
fn most_in_a_window(admissions: &[(Instant, Instant)]) -> usize {
    let within = |start: Instant| {
        let answered_by = |time| admissions.partition_point(|(_, answered)| *answered < time);
        admissions[answered_by(start)..answered_by(start + WINDOW)].iter().filter(|(sent, _)| *sent >= start).count()
    };
    admissions.iter().map(|(sent, _)| within(*sent)).max().unwrap_or(0)
}
