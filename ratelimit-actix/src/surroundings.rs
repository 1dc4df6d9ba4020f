//! What the layers around a request share with the code that runs inside them.
//!
//! A direct call has no request, and its refusal may end up inside an error type that no layer can
//! look into. So each layer makes its surroundings the thread's current ones while it runs the
//! request, as a task-local would, and a refusal reads them and leaves a note there.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use crate::{Meter, headers::RefusalHeaders};

thread_local! {
    static CURRENT: Cell<Frame> = const { Cell::new(Frame::OUTSIDE) };
    /// The latest direct call that was refused inside the current layer.
    static REFUSAL: Cell<Option<Box<RefusalHeaders>>> = const { Cell::new(None) };
    /// The meter that was extracted since the outermost layer last began to run.
    static METER: RefCell<Option<Meter>> = const { RefCell::new(None) };
    /// Whether either of those two may be there. Few requests have one, and this is cheaper to read.
    static HAS_NOTES: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
struct Frame {
    /// The longest wait among the rules that the request has exhausted on its way in, in
    /// microseconds. It is negative outside any layer.
    wait: i64,
    /// The address of the limiter that an outer layer found, before a scope added another.
    limiter: usize,
}

impl Frame {
    const OUTSIDE: Self = Self { wait: -1, limiter: 0 };

    #[inline]
    fn is_in_layer(self) -> bool {
        self.wait >= 0
    }
}

/// One layer's values of the thread-locals, while it is not running. While it is, they are the outer layer's.
pub(crate) struct Surroundings {
    frame: Frame,
    refusal: Option<Box<RefusalHeaders>>,
}

impl Surroundings {
    /// The surroundings of a layer inside the current one.
    #[inline]
    pub(crate) fn new() -> Self {
        let outer = CURRENT.get();
        Self { frame: Frame { wait: outer.wait.max(0), ..outer }, refusal: None }
    }

    /// Makes these the current surroundings, until the result is dropped.
    #[inline]
    pub(crate) fn enter(&mut self) -> Entered<'_> {
        self.swap();
        Entered(self)
    }

    #[inline]
    fn swap(&mut self) {
        self.frame = CURRENT.replace(self.frame);
        if HAS_NOTES.get() || self.refusal.is_some() {
            self.swap_notes();
        }
    }

    #[cold]
    fn swap_notes(&mut self) {
        if !CURRENT.get().is_in_layer() {
            METER.take();
        }
        HAS_NOTES.set(self.refusal.is_some() || METER.with_borrow(Option::is_some));
        self.refusal = REFUSAL.replace(self.refusal.take());
    }
}

/// Puts the outer surroundings back when it is dropped, also in a panic.
pub(crate) struct Entered<'a>(&'a mut Surroundings);

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.swap();
    }
}

/// How long the current request must wait before the layers that it has passed admit it again.
pub(crate) fn wait() -> Duration {
    Duration::from_micros(CURRENT.get().wait.max(0).unsigned_abs())
}

#[cold]
pub(crate) fn lengthen_wait(wait: Duration) {
    change_frame(|frame| frame.wait = frame.wait.max(wait.as_micros() as i64));
}

pub(crate) fn outer_limiter() -> usize {
    CURRENT.get().limiter
}

#[inline]
pub(crate) fn note_limiter(address: usize) {
    change_frame(|frame| frame.limiter = address);
}

#[inline]
fn change_frame(change: impl FnOnce(&mut Frame)) {
    let mut frame = CURRENT.get();
    if frame.is_in_layer() {
        change(&mut frame);
        CURRENT.set(frame);
    }
}

/// Tells the nearest layer, if there is one, about a direct call's refusal.
pub(crate) fn note_refusal(headers: impl FnOnce() -> RefusalHeaders) {
    if CURRENT.get().is_in_layer() {
        REFUSAL.set(Some(Box::new(headers())));
        HAS_NOTES.set(true);
    }
}

#[inline]
pub(crate) fn take_refusal() -> Option<Box<RefusalHeaders>> {
    if HAS_NOTES.get() { REFUSAL.take() } else { None }
}

/// Tells every layer around the current code, if there is one, about the request's meter.
pub(crate) fn note_meter(meter: &Meter) {
    if CURRENT.get().is_in_layer() {
        METER.set(Some(meter.clone()));
        HAS_NOTES.set(true);
    }
}

#[inline]
pub(crate) fn meter() -> Option<Meter> {
    if HAS_NOTES.get() { METER.with_borrow(Option::clone) } else { None }
}
