//! Copies of a shared store's counters.

use super::{CounterId, MemoryStore, table::Fingerprint};
use crate::algorithm::{Terms, Verdict};

impl MemoryStore {
    /// Replaces the counter's count and block with those of a shared store's verdict.
    pub(crate) fn copy(&self, counter: CounterId, terms: &Terms, verdict: &Verdict) {
        let (mut shard, now) = (self.0.shard(counter).lock(), self.0.clock.now());
        let entry = match shard.find_mut(Fingerprint::new(counter.hash)) {
            Some(entry) => entry,
            None if verdict.used > 0 || verdict.blocked => self.0.insert(&mut shard, counter),
            None => return,
        };
        let mut state = entry.take();
        state.copy(terms, verdict, now);
        entry.put(state, terms);
        entry.note(terms, verdict);
        drop(shard);
        self.0.make_room_for_copy(counter);
    }

    pub(crate) fn take_back_copy(&self, counter: CounterId, terms: &Terms) {
        if let Some(entry) = self.0.shard(counter).lock().find_mut(Fingerprint::new(counter.hash)) {
            let mut state = entry.take();
            state.take_back_copy(terms);
            entry.put(state, terms);
        }
    }
}
