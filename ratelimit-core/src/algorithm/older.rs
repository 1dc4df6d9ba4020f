//! The entries before a counter's newest, oldest first.

use smallvec::SmallVec;

use crate::clock::Micros;

#[derive(Clone, Copy, Debug)]
pub(super) struct Hit {
    pub at: Micros,
    pub count: u64,
}

/// Two of a counter's other numbers use its spare room, which keeps the whole in one small allocation.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub(super) struct Older {
    /// The first entry's time, copied here to spare most calls a cache miss. With no entries, as in a
    /// bucket, it is the progress towards the next token, in parts of `window`.
    oldest_at_or_credit: u64,
    weight: u64,
    /// The upper bits of the newest entry's weight.
    pub newest_high: u32,
    /// The entries before this index are gone, and their room is reused before the list grows.
    first: u32,
    hits: SmallVec<[Hit; 2]>,
}

impl Older {
    pub(super) fn hits(&self) -> &[Hit] {
        self.hits.get(self.first as usize..).unwrap_or_default()
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    pub(super) fn oldest_at(&self) -> Option<Micros> {
        (self.weight > 0).then_some(self.oldest_at_or_credit)
    }

    pub(super) fn credit(&self) -> u64 {
        if self.weight == 0 { self.oldest_at_or_credit } else { 0 }
    }

    pub(super) fn set_credit(&mut self, credit: u64) {
        if self.weight == 0 {
            self.oldest_at_or_credit = credit;
        }
    }

    /// Empties it, and keeps its room.
    pub(super) fn clear(&mut self) {
        self.hits.clear();
        (self.oldest_at_or_credit, self.weight, self.newest_high, self.first) = (0, 0, 0, 0);
    }

    /// Adds weight to one entry.
    pub(super) fn add(&mut self, index: usize, weight: u64) {
        self.hits[self.first as usize + index].count += weight;
        self.weight += weight;
    }

    pub(super) fn push(&mut self, hit: Hit) {
        // With a quarter gone, the move is paid for by the pushes that it makes room for.
        if self.hits.len() == self.hits.capacity() && self.first as usize > self.hits.len() / 4 {
            let gone = std::mem::take(&mut self.first) as usize;
            self.hits.copy_within(gone.., 0);
            self.hits.truncate(self.hits.len() - gone);
        }
        if self.weight == 0 {
            self.oldest_at_or_credit = hit.at;
        }
        self.weight += hit.count;
        self.hits.push(hit);
    }

    /// Takes up to `weight` from one entry, and the entry itself if none is left.
    pub(super) fn take(&mut self, index: usize, weight: u64) {
        let position = self.first as usize + index;
        let hit = &mut self.hits[position];
        let taken = weight.min(hit.count);
        hit.count -= taken;
        self.weight -= taken;
        match (hit.count, index) {
            (0, 0) => self.first += 1,
            (0, _) => drop(self.hits.remove(position)),
            _ => {}
        }
        self.note_oldest();
    }

    pub(super) fn expire(&mut self, window: Micros, now: Micros) {
        let expired = self.hits().iter().take_while(|hit| hit.at + window <= now);
        let (entries, weight) = expired.fold((0, 0), |(entries, weight), hit| (entries + 1, weight + hit.count));
        self.first += entries;
        self.weight -= weight;
        self.note_oldest();
    }

    fn note_oldest(&mut self) {
        self.oldest_at_or_credit = self.hits().first().map_or(0, |oldest| oldest.at);
    }

    /// The time of the entry that holds the `nth` oldest unit of weight, if it is among these.
    pub(super) fn time_of(&self, nth: u64) -> Option<Micros> {
        if nth > self.weight {
            return None;
        }
        let mut weight = 0;
        let hit = self.hits().iter().find(|hit| {
            weight += hit.count;
            weight >= nth
        });
        hit.map(|hit| hit.at)
    }
}
