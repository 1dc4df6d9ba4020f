//! Routing calls in a Redis Cluster.
//!
//! The `redis` crate's cluster client sends a call again after a lost reply, which would charge
//! twice. This one follows only redirects, which say that nothing ran.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use dashmap::DashMap;
use futures_util::future::join_all;
use parking_lot::RwLock;
use redis::cluster_routing::Slot;
use tokio::sync::Mutex;

use super::{
    access::{Access, Address},
    failure::{Failure, is_split},
    link::Role,
    node::Node,
    slots::{Owners, known_host},
};
use crate::{
    background,
    clock::{FakeClock, Micros},
    store::{
        Charge, Receipt, Settlement, StoreError, Verdict,
        job::{PATIENCE, only, patience},
        pulse::Pulse,
    },
};

const MAX_REDIRECTS: usize = 5;
const LEAST_REFRESH_INTERVAL: Duration = Duration::from_millis(200);

/// When the slots were last read, and how that went.
type Refresh = (Instant, Result<(), StoreError>);

pub(super) struct Cluster {
    pub access: Access,
    clock: Option<FakeClock>,
    nodes: DashMap<Address, Arc<Node>>,
    owners: RwLock<Owners>,
    /// Unset for one endpoint until it redirects a call, as it may list addresses that only it can reach.
    reads_slots: AtomicBool,
    /// Locked while the slots are read.
    refreshed: Arc<Mutex<Option<Refresh>>>,
    refresh_pulse: Pulse,
}

impl Cluster {
    pub(super) fn new(access: Access, reads_slots: bool, clock: Option<FakeClock>) -> Arc<Self> {
        let owners = if reads_slots { Owners::default() } else { Owners::endpoint(access.seeds[0].clone()) };
        Arc::new(Self {
            access,
            clock,
            nodes: DashMap::new(),
            owners: owners.into(),
            reads_slots: reads_slots.into(),
            refreshed: Arc::default(),
            refresh_pulse: Pulse::default(),
        })
    }

    /// That of the most silent node among those that these charges may be waiting for.
    pub(super) fn progress(&self, charges: &[Charge]) -> Option<Micros> {
        let progress = |charge: &Charge| match self.owners.read().of(Slot::for_key(charge.key())) {
            Some(owner) => self.nodes.get(&owner)?.progress(),
            None => Some(self.refresh_pulse.progress()),
        };
        charges.iter().filter_map(progress).min()
    }

    /// Counters in different slots cannot be charged in one step: all are charged at once, and
    /// if one refuses or fails, the others are refunded.
    pub(super) async fn charge(self: &Arc<Self>, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        if charges.iter().all(|charge| charge.main_digest() == charges[0].main_digest()) {
            match self.call(charges, None).await {
                // A counter and its leases are on two nodes while their slot moves.
                Err(error) if is_split(&error) && charges.iter().any(|it| it.digest != charges[0].digest) => {}
                result => return result,
            }
        }
        Box::pin(self.charge_apart(charges)).await
    }

    async fn charge_apart(self: &Arc<Self>, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        let mut groups: Vec<Vec<Charge>> = Vec::new();
        let place = |charge: &Charge| {
            let group = groups.iter().position(|group| group[0].digest == charge.digest).unwrap_or_else(|| {
                groups.push(Vec::new());
                groups.len() - 1
            });
            groups[group].push(charge.clone());
            (group, groups[group].len() - 1)
        };
        let places: Vec<_> = charges.iter().map(place).collect();
        let recorded = Recorded { cluster: self, hits: Default::default() };
        let mut all = pin!(join_all(groups.iter().map(|group| recorded.charge(group))));
        let Ok(results) = tokio::time::timeout(patience(charges[0].timeout), &mut all).await else {
            recorded.refund();
            all.await;
            return Err(StoreError::timeout("Redis Cluster: a node did not answer in time"));
        };
        recorded.hits.lock().clear();
        let verdicts =
            places.iter().map(|&(group, position)| results[group].as_ref().map(|verdicts| verdicts[position]));
        let answers: Vec<_> = charges.iter().zip(verdicts).collect();
        let is_admitted =
            answers.iter().all(|(charge, verdict)| verdict.is_ok_and(|verdict| verdict.fits || charge.terms.shadow));
        let conclude = async |(charge, verdict): (&Charge, Result<Verdict, &StoreError>)| {
            let verdict = verdict.map_err(Clone::clone)?;
            let Some(receipt) = verdict.receipt.filter(|_| !is_admitted) else { return Ok(verdict) };
            // A refund that fails leaves a charge too many, and must not hide the refusal.
            Ok(self.settle(charge, Settlement::Refund(receipt)).await.unwrap_or(Verdict { receipt: None, ..verdict }))
        };
        join_all(answers.into_iter().map(conclude).collect::<Vec<_>>()).await.into_iter().collect()
    }

    async fn settle(self: &Arc<Self>, charge: &Charge, settlement: Settlement) -> Result<Verdict, StoreError> {
        only(self.call(std::slice::from_ref(charge), Some(settlement)).await?)
    }

    /// Sends charges on one counter to the node that has it.
    pub(super) async fn call(
        self: &Arc<Self>,
        charges: &[Charge],
        settlement: Option<Settlement>,
    ) -> Result<Vec<Verdict>, StoreError> {
        let timeout = charges[0].timeout;
        let (mut address, mut is_migrating) = (self.owner(&charges[0].key(), timeout).await?, false);
        for _ in 0..MAX_REDIRECTS {
            let node = self.node(&address);
            let mut answer = pin!(node.call(charges, settlement, is_migrating));
            // A node that has frozen gives no error, and a replica may be taking its place.
            let in_time = tokio::time::timeout(timeout, &mut answer).await.inspect_err(|_| self.refresh_soon(timeout));
            match if let Ok(result) = in_time { result } else { answer.await } {
                Ok(verdicts) => return Ok(verdicts),
                Err(Failure::Redirected { address: (host, port), is_for_good }) => {
                    if is_for_good {
                        self.reads_slots.store(true, Relaxed);
                        self.refresh_soon(timeout);
                    }
                    (address, is_migrating) = (Arc::new((known_host(host, &address), port)), !is_for_good);
                }
                Err(failure) => {
                    self.refresh_soon(timeout);
                    return Err(failure.into());
                }
            }
        }
        Err(StoreError::new("Redis Cluster: too many redirects"))
    }

    pub(super) async fn owner(self: &Arc<Self>, key: &str, timeout: Duration) -> Result<Arc<Address>, StoreError> {
        let known = || self.owners.read().of(Slot::for_key(key));
        if let Some(address) = known() {
            return Ok(address);
        }
        self.refresh_soon(timeout);
        let refreshed = self.refreshed.lock().await;
        known().ok_or_else(|| match &*refreshed {
            Some((_, Err(error))) => error.clone(),
            _ => StoreError::new("Redis Cluster: no node serves the counter's slot").unsent(),
        })
    }

    fn node(&self, address: &Address) -> Arc<Node> {
        if let Some(node) = self.nodes.get(address) {
            return node.clone();
        }
        let node = || Arc::new(Node::new(Role::Shard(self.access.clone(), address.clone()), self.clock.clone()));
        self.nodes.entry(address.clone()).or_insert_with(node).clone()
    }

    /// In the background, so that a caller's deadline does not cut it short.
    pub(super) fn refresh_soon(self: &Arc<Self>, timeout: Duration) {
        let Ok(mut refreshed) = self.refreshed.clone().try_lock_owned() else { return };
        if self.reads_slots.load(Relaxed)
            && refreshed.as_ref().is_none_or(|(at, _)| at.elapsed() >= LEAST_REFRESH_INTERVAL)
        {
            let cluster = self.clone();
            background::spawn(async move {
                let result = cluster.refresh_pulse.connect(timeout, cluster.refresh()).await;
                *refreshed = Some((Instant::now(), result));
            });
        }
    }

    async fn refresh(&self) -> Result<(), StoreError> {
        let mut servers: Vec<Address> = self.nodes.iter().map(|node| node.key().clone()).collect();
        servers.extend_from_slice(&self.access.seeds);
        servers.sort_unstable();
        servers.dedup();
        let owners = Owners::read(&self.access, &servers).await?;
        self.nodes.retain(|address, _| owners.includes(address));
        *self.owners.write() = owners;
        Ok(())
    }
}

/// The hits of a batch that still awaits some node. If that takes too long, they are refunded.
struct Recorded<'a> {
    cluster: &'a Arc<Cluster>,
    hits: parking_lot::Mutex<Vec<(Charge, Receipt)>>,
}

impl Recorded<'_> {
    async fn charge(&self, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        let verdicts = self.cluster.call(charges, None).await?;
        self.hits.lock().extend(
            charges.iter().zip(&verdicts).filter_map(|(charge, verdict)| Some((charge.clone(), verdict.receipt?))),
        );
        Ok(verdicts)
    }

    fn refund(&self) {
        for (charge, receipt) in self.hits.lock().drain(..) {
            let cluster = self.cluster.clone();
            background::spawn(async move {
                tokio::time::timeout(PATIENCE, cluster.settle(&charge, Settlement::Refund(receipt))).await
            });
        }
    }
}

impl Drop for Recorded<'_> {
    fn drop(&mut self) {
        self.refund();
    }
}
