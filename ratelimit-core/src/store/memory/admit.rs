//! The short way through the memory store, for hits that leave room for another.
//!
//! Where any counter has less room, nothing is charged and the caller turns to `decide`.

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::{
    MemoryStore, Spot,
    table::{Fingerprint, Shard},
};
use crate::{
    algorithm::{Admission, State, Terms, Verdict},
    clock::Micros,
};

impl MemoryStore {
    /// Records a hit that has a cost.
    pub(crate) fn admit(&self, spot: Spot, terms: &Terms) -> Option<Admission> {
        let mut shard = self.0.shard(spot).lock();
        let entry = shard.find_mut(Fingerprint::new(spot.hash));
        // Read here, the clock's time passes while the entry is on its way from memory.
        let now = self.0.clock.now();
        let Some(entry) = entry else { return self.admit_first(shard, spot, terms, now) };
        if entry.state.has_room_to_spare(terms, now) { Some(entry.admit(terms, now)) } else { None }
    }

    #[inline(never)]
    fn admit_first(
        &self,
        mut shard: MutexGuard<'_, Shard>,
        spot: Spot,
        terms: &Terms,
        now: Micros,
    ) -> Option<Admission> {
        if !State::default().has_room_to_spare(terms, now) {
            return None;
        }
        let admission = self.0.insert(&mut shard, spot, State::default()).admit(terms, now);
        drop(shard);
        self.0.make_room(&[spot]);
        Some(admission)
    }

    /// Records every hit, or none.
    #[inline]
    pub(super) fn admit_all<'t>(
        &self,
        spots: &[Spot],
        terms: impl Iterator<Item = &'t Terms> + Clone,
    ) -> Option<SmallVec<[Verdict; 4]>> {
        let hits = spots.iter().copied().zip(terms);
        let now = self.0.clock.now();
        let mut locked = SmallVec::<[_; 4]>::new();
        for (spot, terms) in hits.clone() {
            // Never waiting, it needs no order. Two hits on one counter also end here.
            let mut shard = self.0.shard(spot).try_lock().filter(|_| terms.cost > 0)?;
            let mut fresh = State::default();
            let state = shard.find_mut(Fingerprint::new(spot.hash)).map_or(&mut fresh, |entry| &mut entry.state);
            if !state.has_room_to_spare(terms, now) {
                return None;
            }
            locked.push(shard);
        }
        let (mut verdicts, mut has_grown) = (SmallVec::new(), false);
        for ((spot, terms), mut shard) in hits.zip(locked) {
            let admission = match shard.find_mut(Fingerprint::new(spot.hash)) {
                Some(entry) => entry.admit(terms, now),
                None => {
                    has_grown = true;
                    self.0.insert(&mut shard, spot, State::default()).admit(terms, now)
                }
            };
            verdicts.push(admission.into());
        }
        if has_grown {
            self.0.make_room(spots);
        }
        Some(verdicts)
    }
}
