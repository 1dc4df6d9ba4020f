//! Keeping this instance's controls and reports in step with the other instances', through the shared store.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use tokio::{sync::Mutex, time::sleep};

use crate::{
    activity::{Report, Tracker},
    background,
    clock::Clock,
    controls::{Control, Controls, Ledger},
    observe,
    store::{Book, Page, Record, Store, StoreError, StoreErrorKind},
};

/// With a round trip, a control then reaches every instance well within a second.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// A server that refuses, for lack of a grant say, is asked in one round of this many.
const ROUNDS_AFTER_REFUSAL: u32 = 5;
const ROUNDS_A_MINUTE: u32 = 150;

/// How long a new limiter waits for the controls, if the store neither gives them nor fails.
const LONGEST_START: Duration = Duration::from_secs(1);

const RECORDS_PER_WRITE: usize = 250;
const KEEP_REPORTS: Duration = Duration::from_secs(3600);

/// For a store of the application's own. The built-in ones give up sooner, and name the cause.
const LONGEST_CALL: Duration = Duration::from_secs(5);

pub(super) struct Fleet {
    store: Arc<dyn Store>,
    clock: Clock,
    controls: Arc<Controls>,
    tracker: Arc<Tracker>,
    control_book: Book,
    activity_book: Book,
    /// Tells this instance's reports from the others'.
    instance: u64,
    /// The control book's origin, and the serial number to which it has been read.
    position: Mutex<(u64, u64)>,
    ledger: parking_lot::Mutex<Ledger>,
    has_loaded: AtomicBool,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Signed {
    instance: u64,
    report: Report,
}

impl Fleet {
    /// Starts following the store, for as long as the result lives. It blocks until the first answer, or
    /// the first requests would pass their blocks, and find the counters from before a `reset_all`.
    pub(super) fn join(
        store: Arc<dyn Store>,
        prefix: &str,
        clock: Clock,
        (controls, tracker): (Arc<Controls>, Arc<Tracker>),
        is_tracking: bool,
    ) -> Arc<Self> {
        let book = |name, is_transient| Book { name: format!("{prefix}:{name}"), is_transient };
        let (control_book, activity_book) = (book("controls", false), book("activity", true));
        let (instance, position) = (random_instance(), Mutex::default());
        let fleet = Arc::new(Self {
            store,
            clock,
            controls,
            tracker,
            control_book,
            activity_book,
            instance,
            position,
            ledger: Default::default(),
            has_loaded: false.into(),
        });
        let (starting, started) = mpsc::channel();
        background::spawn(follow(Arc::downgrade(&fleet), Some(starting)));
        if is_tracking {
            background::spawn(report(Arc::downgrade(&fleet)));
        }
        let _ = started.recv_timeout(LONGEST_START);
        fleet
    }

    /// Applies the controls that have been written since the last time.
    pub(super) async fn catch_up(&self) -> Result<(), StoreError> {
        let Ok(mut position) = tokio::time::timeout(LONGEST_CALL, self.position.lock()).await else {
            return Err(StoreError::timeout("the store is slow to give the controls"));
        };
        loop {
            let (origin, read_to) = *position;
            let page = self.read(&self.control_book, read_to).await?;
            // The store has lost the book, or after a failover its newest part.
            if origin != 0 && (page.origin != origin || page.newest < read_to) {
                self.ledger.lock().doubt_the_store();
                *position = (0, 0);
                continue;
            }
            *position = (page.origin, page.read_to);
            page.values.into_iter().for_each(|value| self.take_in(value));
            if page.read_to >= page.newest {
                break;
            }
        }
        self.has_loaded.store(true, Relaxed);
        let unstored = self.ledger.lock().unstored(self.clock.date());
        self.write(&self.control_book, &unstored).await
    }

    /// Whether the store has ever given all its controls.
    pub(super) fn has_loaded(&self) -> bool {
        self.has_loaded.load(Relaxed)
    }

    fn take_in(&self, value: String) {
        // The lock is held meanwhile, so that versions are applied in their order.
        match self.ledger.lock().take_in(value, self.clock.date()) {
            Ok(news) => news.into_iter().for_each(|control| self.controls.apply(control)),
            Err(_) => observe::unknown_control(),
        }
    }

    /// Gives the controls to every instance. This one has them on return.
    pub(super) async fn publish(&self, controls: Vec<Control>) -> Result<(), StoreError> {
        self.catch_up().await?;
        let version = |control| self.ledger.lock().next_version(control, self.clock.date());
        let versions: Vec<Record> = controls.into_iter().map(version).collect();
        self.write(&self.control_book, &versions).await?;
        versions.into_iter().for_each(|version| self.take_in(version.value));
        Ok(())
    }

    /// The other instances' reports.
    pub(super) async fn reports(&self) -> Result<Vec<Report>, StoreError> {
        let (mut latest, mut read_to) = (std::collections::HashMap::new(), 0);
        loop {
            let page = self.read(&self.activity_book, read_to).await?;
            for Signed { instance, report } in page.values.iter().flat_map(|value| serde_json::from_str(value)) {
                // A report that is rewritten meanwhile comes again on a later page.
                latest.insert((instance, report.minute, report.rule.clone()), report);
            }
            read_to = page.read_to;
            if read_to >= page.newest {
                latest.retain(|(instance, ..), _| *instance != self.instance);
                return Ok(latest.into_values().collect());
            }
        }
    }

    async fn write_reports(&self, reports: Vec<Report>) -> Result<(), StoreError> {
        let record = |report: Report| Record {
            name: format!("{}:{}:{}", self.instance, report.minute, report.rule),
            value: serde_json::to_string(&Signed { instance: self.instance, report }).unwrap_or_default(),
            keep_for: KEEP_REPORTS,
        };
        self.write(&self.activity_book, &reports.into_iter().map(record).collect::<Vec<_>>()).await
    }

    async fn read(&self, book: &Book, after: u64) -> Result<Page, StoreError> {
        with_retry(|| self.store.read_records(book, after)).await
    }

    async fn write(&self, book: &Book, records: &[Record]) -> Result<(), StoreError> {
        for some in records.chunks(RECORDS_PER_WRITE) {
            with_retry(|| self.store.write_records(book, some)).await?;
        }
        Ok(())
    }
}

/// From the system's randomness, since instances that start alike must still differ.
fn random_instance() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

/// Unlike a charge, these calls can be repeated. So a connection that broke while it was idle fails none.
async fn with_retry<T, F: Future<Output = Result<T, StoreError>>>(call: impl Fn() -> F) -> Result<T, StoreError> {
    let attempt = || async {
        let in_time = tokio::time::timeout(LONGEST_CALL, call()).await;
        in_time.unwrap_or_else(|_| Err(StoreError::timeout("the store did not answer in time")))
    };
    match attempt().await {
        Err(error) if error.kind() == StoreErrorKind::Connection => {}
        result => return result,
    }
    attempt().await
}

/// Logs the first of a run of refusals, and returns how long to rest. Charges report an outage.
fn rest_after(result: &Result<(), StoreError>, was_refused: &mut bool) -> Duration {
    let refusal = result.as_ref().err().filter(|error| error.kind() == StoreErrorKind::Server);
    refusal.filter(|_| !*was_refused).inspect(|error| observe::records_refused(error));
    *was_refused = refusal.is_some();
    POLL_INTERVAL * if *was_refused { ROUNDS_AFTER_REFUSAL } else { 1 }
}

/// `starting` is dropped after the first round.
async fn follow(fleet: Weak<Fleet>, mut starting: Option<mpsc::Sender<()>>) {
    let (mut was_refused, mut round) = (false, 0);
    while let Some(fleet) = fleet.upgrade() {
        let result = fleet.catch_up().await;
        drop(starting.take());
        if result.as_ref().is_err_and(|error| error.kind() == StoreErrorKind::Unsupported) {
            return;
        }
        round = (round + 1) % ROUNDS_A_MINUTE;
        if round == 0 {
            fleet.controls.drop_ended();
            fleet.ledger.lock().drop_ended(fleet.clock.date());
        }
        drop(fleet);
        sleep(rest_after(&result, &mut was_refused)).await;
    }
}

async fn report(fleet: Weak<Fleet>) {
    let (mut was_refused, mut is_behind) = (false, false);
    while let Some(fleet) = fleet.upgrade() {
        let unsent = fleet.tracker.take_unsent();
        let result = fleet.write_reports(if is_behind { fleet.tracker.reports() } else { unsent }).await;
        is_behind = result.is_err();
        drop(fleet);
        sleep(POLL_INTERVAL + rest_after(&result, &mut was_refused)).await;
    }
}
