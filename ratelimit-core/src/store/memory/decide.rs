//! Charging and settling counters in memory.

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::{
    CounterId, MemoryStore,
    table::{Fingerprint, Shard},
};
use crate::algorithm::{self, Settlement, State, Terms, Verdict};

/// A charge for the memory store, which writes the verdict in place.
pub(crate) trait MemoryCharge {
    fn parts(&mut self) -> (&CounterId, &Terms, &mut Verdict);
}

impl MemoryStore {
    /// Charges every counter or none, as [`algorithm::charge_all`] does.
    #[inline(always)]
    pub(crate) fn charge_all(&self, charges: &mut [impl MemoryCharge]) {
        match charges {
            [charge] => self.charge_one(charge.parts()),
            _ => self.admit_several(charges).unwrap_or_else(|| self.charge_several(charges)),
        }
    }

    #[inline(always)]
    fn charge_one(&self, (&counter, terms, verdict): (&CounterId, &Terms, &mut Verdict)) {
        let mut shard = self.0.shard(counter).lock();
        let entry = shard.find_mut(Fingerprint::new(counter.hash));
        // Read after the lookup, the clock takes its time while the entry is on its way from RAM.
        let now = self.0.clock.now();
        if let Some(state) = entry.and_then(|entry| entry.with_room_to_spare(terms, now)) {
            let admitted = state.admit(terms, now);
            drop(shard);
            *verdict = admitted;
        } else {
            *verdict = self.update(shard, counter, terms, |state| state.charge(terms, now, || fastrand::u32(..)));
        }
    }

    /// Charges counters that all exist and have room to spare. With any other, it does nothing.
    #[inline(never)]
    fn admit_several(&self, charges: &mut [impl MemoryCharge]) -> Option<()> {
        let (now, mut states) = (self.0.clock.now(), SmallVec::<[_; 4]>::new());
        for (counter, terms, _) in charges.iter_mut().map(MemoryCharge::parts) {
            // A lock that is never waited for needs no order. Two charges of one counter end here too.
            let shard = self.0.shard(*counter).try_lock()?;
            let fingerprint = Fingerprint::new(counter.hash);
            states
                .push(MutexGuard::try_map(shard, |it| it.find_mut(fingerprint)?.with_room_to_spare(terms, now)).ok()?);
        }
        for ((_, terms, verdict), state) in charges.iter_mut().map(MemoryCharge::parts).zip(&mut states) {
            *verdict = state.admit(terms, now);
        }
        Some(())
    }

    pub(crate) fn settle_one(&self, counter: CounterId, terms: &Terms, settlement: Settlement) -> Verdict {
        let shard = self.0.shard(counter).lock();
        let verdict = self.update(shard, counter, terms, |state| state.settle(terms, settlement, self.0.clock.now()));
        if settlement.may_free() {
            self.0.lines.nudge(counter.line());
        }
        verdict
    }

    /// Decides on the counter's state, and adds the counter if that gives it its first hit.
    #[cold]
    #[inline(never)]
    fn update(
        &self,
        mut shard: MutexGuard<'_, Shard>,
        counter: CounterId,
        terms: &Terms,
        decide: impl FnOnce(&mut State) -> Verdict,
    ) -> Verdict {
        let mut entry = shard.find_mut(Fingerprint::new(counter.hash));
        let mut state = entry.as_mut().map(|entry| entry.take()).unwrap_or_default();
        let (verdict, is_new) = (decide(&mut state), entry.is_none());
        let entry = match entry {
            Some(entry) => entry,
            None if verdict.receipt.is_some() => self.0.insert(&mut shard, counter),
            None => return verdict,
        };
        entry.put(state, terms);
        entry.note(terms, &verdict);
        drop(shard);
        if is_new {
            self.0.make_room(&[counter]);
        }
        verdict
    }

    /// Takes the states out of their shards, all of which it locks, and puts them back decided.
    fn charge_several(&self, charges: &mut [impl MemoryCharge]) {
        let counters: SmallVec<[CounterId; 4]> = charges.iter_mut().map(|charge| *charge.parts().0).collect();
        let (mut shards, shard_of) = self.lock_shards(&counters);
        let (mut states, mut indexed) = (SmallVec::<[State; 4]>::new(), SmallVec::<[(usize, Terms); 4]>::new());
        for (position, (counter, terms, _)) in charges.iter_mut().map(MemoryCharge::parts).enumerate() {
            let entry = shards[shard_of[position]].find_mut(Fingerprint::new(counter.hash));
            states.push(entry.map(|entry| entry.take()).unwrap_or_default());
            // A counter that is charged twice has its state at its first position.
            indexed.push((counters.iter().position(|other| other.is(counter)).unwrap_or(position), *terms));
        }
        let verdicts = algorithm::charge_all(&mut states, &indexed, self.0.clock.now(), fastrand::u32(..));
        for (position, ((index, terms), verdict)) in indexed.iter().zip(verdicts).enumerate() {
            let (shard, counter) = (&mut shards[shard_of[position]], counters[position]);
            let state = std::mem::take(&mut states[*index]);
            match shard.find_mut(Fingerprint::new(counter.hash)) {
                Some(entry) => {
                    if *index == position {
                        entry.put(state, terms);
                    }
                    entry.note(terms, &verdict);
                }
                None if verdict.receipt.is_some() => {
                    let entry = self.0.insert(shard, counter);
                    entry.put(state, terms);
                    entry.note(terms, &verdict);
                }
                None => states[*index] = state,
            }
            *charges[position].parts().2 = verdict;
        }
        drop(shards);
        self.0.make_room(&counters);
    }

    /// The locked shards, and for each counter the position of its own among them.
    fn lock_shards(&self, counters: &[CounterId]) -> (SmallVec<[MutexGuard<'_, Shard>; 4]>, SmallVec<[usize; 4]>) {
        let mut wanted: SmallVec<[_; 4]> = counters.iter().map(|counter| self.0.shard(*counter)).zip(0..).collect();
        // Every batch locks in the order of the shards' addresses, so no two can wait for each other.
        wanted.sort_unstable_by_key(|(shard, _)| std::ptr::from_ref(*shard));
        let (mut shards, mut shard_of) = (SmallVec::<[_; 4]>::new(), SmallVec::from_elem(0, counters.len()));
        for (shard, position) in wanted {
            if shards.last().is_none_or(|last| !std::ptr::eq(MutexGuard::mutex(last), shard)) {
                shards.push(shard.lock());
            }
            shard_of[position] = shards.len() - 1;
        }
        (shards, shard_of)
    }
}

impl CounterId {
    fn is(&self, other: &Self) -> bool {
        self.set.index == other.set.index && Fingerprint::new(self.hash) == Fingerprint::new(other.hash)
    }
}
