//! A sparse array that is read without locks.

use std::sync::OnceLock;

const PAGE: usize = 256;

/// One more than the largest index.
const SLOTS: usize = u16::MAX as usize + 1;

/// Values by a rule's index, each made on first use and never removed.
pub(crate) struct Slots<T>([OnceLock<Box<[OnceLock<T>; PAGE]>>; SLOTS / PAGE]);

impl<T> Slots<T> {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| OnceLock::new()))
    }

    #[inline]
    pub(crate) fn get(&self, index: u16) -> Option<&T> {
        self.0[usize::from(index) / PAGE].get()?[usize::from(index) % PAGE].get()
    }

    #[inline]
    pub(crate) fn get_or_init(&self, index: u16, make: impl FnOnce() -> T) -> &T {
        self.get(index).unwrap_or_else(|| self.init(index, make))
    }

    #[cold]
    #[inline(never)]
    fn init(&self, index: u16, make: impl FnOnce() -> T) -> &T {
        let page = self.0[usize::from(index) / PAGE].get_or_init(|| Box::new(std::array::from_fn(|_| OnceLock::new())));
        page[usize::from(index) % PAGE].get_or_init(make)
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
