//! Every layer keeps its permit, in case the handler has a `Meter`. Reusing them spares an allocation.

use std::cell::RefCell;

use ratelimit_core::Permit;

use crate::Limiter;

pub(crate) type BoxedPermit = Box<Permit<'static>>;

const MOST: usize = 256;

thread_local! {
    #[allow(clippy::vec_box, reason = "a box moves in and out without copying its permit")]
    static SPARE: RefCell<Vec<BoxedPermit>> = const { RefCell::new(Vec::new()) };
}

/// An empty permit of this limiter.
#[inline(always)]
pub(crate) fn take(limiter: &Limiter) -> BoxedPermit {
    let spare = SPARE.with_borrow_mut(Vec::pop).filter(|permit| permit.is_from(limiter.core()));
    spare.unwrap_or_else(|| allocate(limiter))
}

#[cold]
fn allocate(limiter: &Limiter) -> BoxedPermit {
    Box::new(limiter.core().empty_permit().into_owned())
}

/// Does what dropping the permit would.
#[inline]
pub(crate) fn put_back(mut permit: BoxedPermit) {
    permit.clear();
    // This fails only while the thread ends.
    let _ = SPARE.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        (spare.len() < MOST).then(|| spare.push(permit))
    });
}
