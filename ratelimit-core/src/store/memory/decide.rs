//! Charging and settling counters in memory, whatever state they are in.

use smallvec::SmallVec;

use super::{
    MemoryStore, Spot,
    table::{Fingerprint, Table},
};
use crate::{
    algorithm::{Settlement, State, Terms, Verdict, charge_all},
    clock::Micros,
};

impl MemoryStore {
    #[inline(always)]
    pub(crate) fn charge_one(&self, spot: Spot, terms: &Terms) -> Verdict {
        self.update(
            spot,
            terms,
            #[inline(always)]
            |state, now| state.charge(terms, now, || fastrand::u32(..)),
        )
    }

    pub(crate) fn settle_one(&self, spot: Spot, terms: &Terms, settlement: Settlement) -> Verdict {
        self.update(spot, terms, |state, now| state.settle(terms, settlement, now))
    }

    #[inline(always)]
    fn update(&self, spot: Spot, terms: &Terms, decide: impl FnOnce(&mut State, Micros) -> Verdict) -> Verdict {
        // Being held up between here and the lock looks, from outside, like being held up after it.
        let now = self.0.clock.now();
        let mut shard = self.0.shard(spot).lock();
        let mut fresh = State::default();
        let mut entry = shard.find_mut(Fingerprint::new(spot.hash));
        let verdict = decide(entry.as_mut().map_or(&mut fresh, |entry| &mut entry.state), now);
        match entry {
            Some(entry) => entry.note(terms, &verdict),
            None if verdict.receipt.is_some() => {
                self.0.insert(&mut shard, spot, fresh).note(terms, &verdict);
                drop(shard);
                self.0.make_room(&[spot]);
            }
            None => {}
        }
        verdict
    }

    /// Charges all or nothing, holding the lock of every shard involved.
    pub(crate) fn charge_many<'t>(
        &self,
        spots: &[Spot],
        terms: impl Iterator<Item = &'t Terms> + Clone,
    ) -> SmallVec<[Verdict; 4]> {
        if let Some(verdicts) = self.admit_all(spots, terms.clone()) {
            return verdicts;
        }
        let place = |spot: &Spot| {
            let table = self.0.table(spot.series);
            (table, table.shard_of(Fingerprint::new(spot.hash)))
        };
        let order = |&(table, shard): &(&Table, usize)| (table.series.index, shard);
        let places: SmallVec<[_; 4]> = spots.iter().map(place).collect();
        // One global order, so that two batches cannot each wait for the other.
        let mut sorted = places.clone();
        sorted.sort_unstable_by_key(order);
        sorted.dedup_by_key(|place| order(place));
        let mut locks: SmallVec<[_; 4]> = sorted.iter().map(|(table, shard)| table.shards[*shard].lock()).collect();
        let lock_of = |position: usize| sorted.partition_point(|place| order(place) < order(&places[position]));

        let mut states = SmallVec::<[State; 4]>::new();
        let mut charges = SmallVec::<[(usize, Terms); 4]>::new();
        for ((position, spot), terms) in spots.iter().enumerate().zip(terms.copied()) {
            let entry = locks[lock_of(position)].find_mut(Fingerprint::new(spot.hash));
            states.push(entry.map(|entry| std::mem::take(&mut entry.state)).unwrap_or_default());
            charges.push((spots.iter().position(|other| other.is(spot)).unwrap_or(position), terms));
        }
        let verdicts: SmallVec<_> = charge_all(&mut states, &charges, self.0.clock.now(), fastrand::u32(..)).collect();

        let mut has_grown = false;
        for (position, ((index, terms), verdict)) in charges.iter().zip(&verdicts).enumerate() {
            let (shard, fingerprint) = (&mut locks[lock_of(position)], Fingerprint::new(spots[position].hash));
            let state = &mut states[*index];
            match shard.find_mut(fingerprint) {
                Some(entry) => {
                    if *index == position {
                        entry.state = std::mem::take(state);
                    }
                    entry.note(terms, verdict);
                }
                None if verdict.receipt.is_some() => {
                    self.0.insert(shard, spots[position], std::mem::take(state)).note(terms, verdict);
                    has_grown = true;
                }
                None => {}
            }
        }
        drop(locks);
        if has_grown {
            self.0.make_room(spots);
        }
        verdicts
    }
}

impl Spot {
    fn is(&self, other: &Self) -> bool {
        self.series.index == other.series.index && Fingerprint::new(self.hash) == Fingerprint::new(other.hash)
    }
}
