//! Gathers waiting calls into batches, each of which is one transaction.
//!
//! A call on a counter that a running batch holds waits for that batch's connection. So a hot or
//! stuck key occupies one connection, and calls on other keys are not batched with it.

use std::{
    collections::{HashSet, VecDeque},
    pin::pin,
    sync::Arc,
};

use futures_util::{
    StreamExt,
    future::{Either, select},
    stream::FuturesUnordered,
};
use tokio::sync::mpsc;

use super::database::Database;
use crate::store::job::Job;

pub(super) const LANES: usize = 4;
const JOBS_PER_BATCH: usize = 256;

/// A lane is in use while it holds counters.
#[derive(Default)]
struct Lane {
    counters: HashSet<u128>,
    followers: VecDeque<Job>,
}

impl Lane {
    fn holds(&self, job: &Job) -> bool {
        job.charges.iter().any(|charge| self.counters.contains(&charge.digest))
    }
}

#[derive(Default)]
struct Lanes {
    lanes: [Lane; LANES],
    unassigned: VecDeque<Job>,
}

impl Lanes {
    /// The next batch for a free lane, which then holds its counters.
    fn next_batch(&mut self) -> Option<(usize, Vec<Job>)> {
        let index = (0..LANES)
            .filter(|&index| self.lanes[index].counters.is_empty())
            .max_by_key(|&index| self.lanes[index].followers.len())?;
        let followers = &mut self.lanes[index].followers;
        followers.retain(Job::is_wanted);
        let mut batch: Vec<Job> = followers.drain(..followers.len().min(JOBS_PER_BATCH)).collect();
        // With no other lane free, newcomers ride along so that hot keys cannot starve them.
        let is_last_free = self.lanes.iter().filter(|lane| lane.counters.is_empty()).count() == 1;
        if batch.is_empty() || is_last_free {
            let room = batch.len() + JOBS_PER_BATCH;
            while batch.len() < room
                && let Some(job) = self.unassigned.pop_front()
            {
                batch.extend(self.unless_held(job).filter(Job::is_wanted));
            }
        }
        self.lanes[index].counters.extend(batch.iter().flat_map(|job| &job.charges).map(|charge| charge.digest));
        (!batch.is_empty()).then_some((index, batch))
    }

    fn unless_held(&mut self, job: Job) -> Option<Job> {
        match self.lanes.iter_mut().find(|lane| lane.holds(&job)) {
            Some(lane) => lane.followers.push_back(job),
            None => return Some(job),
        }
        None
    }
}

pub(super) async fn serve(database: Arc<Database>, mut waiting: mpsc::UnboundedReceiver<Job>) {
    let (mut lanes, mut running, mut arrived) = (Lanes::default(), FuturesUnordered::new(), Vec::new());
    loop {
        while let Some((index, batch)) = lanes.next_batch() {
            let database = database.clone();
            running.push(async move {
                database.run(batch).await;
                index
            });
        }
        let finished = async { if running.is_empty() { std::future::pending().await } else { running.next().await } };
        let finished = match select(pin!(waiting.recv_many(&mut arrived, usize::MAX)), pin!(finished)).await {
            Either::Left((0, _)) => break,
            Either::Left(_) => None,
            Either::Right((finished, _)) => finished,
        };
        for job in arrived.drain(..) {
            let job = lanes.unless_held(job);
            lanes.unassigned.extend(job);
        }
        if let Some(index) = finished {
            lanes.lanes[index].counters.clear();
        }
    }
    running.count().await;
}
