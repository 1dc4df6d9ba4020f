//! A sparse array that is read without locks.

use std::sync::OnceLock;

const PAGE: usize = 256;

/// One more than the largest index.
const SLOTS: usize = u16::MAX as usize + 1;

type Page<T> = Box<[OnceLock<T>; PAGE]>;

/// Values by a rule's index, each made on first use and never removed.
pub(crate) struct Slots<T> {
    /// Most programs need no other page, and this one is a step closer.
    first: Page<T>,
    /// By page number. The first place stays empty.
    later: [OnceLock<Page<T>>; SLOTS / PAGE],
}

fn new_page<T>() -> Page<T> {
    Box::new(std::array::from_fn(|_| OnceLock::new()))
}

impl<T> Slots<T> {
    pub(crate) fn new() -> Self {
        Self { first: new_page(), later: std::array::from_fn(|_| OnceLock::new()) }
    }

    pub(crate) fn get(&self, index: u16) -> Option<&T> {
        let index = usize::from(index);
        self.first.get(index).or_else(|| Some(&self.later[index / PAGE].get()?[index % PAGE]))?.get()
    }

    #[inline]
    pub(crate) fn get_or_init(&self, index: u16, make: impl FnOnce() -> T) -> &T {
        self.first
            .get(usize::from(index))
            .and_then(OnceLock::get)
            .unwrap_or_else(|| self.init_or_get_later(index.into(), make))
    }

    #[cold]
    #[inline(never)]
    fn init_or_get_later(&self, index: usize, make: impl FnOnce() -> T) -> &T {
        self.first
            .get(index)
            .unwrap_or_else(|| &self.later[index / PAGE].get_or_init(new_page)[index % PAGE])
            .get_or_init(make)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_index_has_one_value_on_any_page() {
        let (slots, indexes) = (Slots::new(), [0, 1, 255, 256, 257, 512, u16::MAX]);
        for index in indexes {
            assert_eq!(slots.get(index), None);
            assert_eq!(*slots.get_or_init(index, || index), index);
        }
        for index in indexes {
            assert_eq!((slots.get(index), slots.get_or_init(index, || 7)), (Some(&index), &index));
        }
    }
}
