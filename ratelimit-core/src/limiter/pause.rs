//! A permit whose work starts later than it was admitted.
//!
//! A client that holds back the bodies of its requests could otherwise have them admitted one window
//! after another, and have them all start at once.

use super::{
    Answer,
    claim::{Claim, Claims},
    permit::Permit,
    refusal::Refusal,
    witness::SeenKeys,
};
use crate::{
    algorithm::Verdict,
    clock::{Micros, SECOND},
};

/// A shorter delay is not worth a call. Under a short window, it is a 32nd of that.
const NEGLIGIBLE: Micros = SECOND;

/// Slots and hits that await their outcome count for as long as their work takes.
fn can_expire(claim: &Claim) -> bool {
    claim.verdict.receipt.is_some() && !claim.is_open()
}

impl Permit<'_> {
    /// Notes that the work waits for something that the caller controls. Returns whether that
    /// matters, and so whether [`resume`](Self::resume) must be called.
    pub fn pause(&mut self) -> bool {
        let matters = self.claims.iter().any(can_expire);
        if matters {
            let (now, paused) = (self.limiter.0.memory.clock().now(), &mut self.extra.get_or_insert_default().paused);
            *paused = Some((self.claims.len(), paused.map_or(now, |(_, since)| since)));
        }
        matters
    }

    /// Takes the hits back and charges them anew, unless the delay was negligible. Call it as the
    /// work is about to start.
    ///
    /// # Errors
    ///
    /// If they no longer fit.
    pub async fn resume(&mut self) -> Result<(), Refusal> {
        let Some((count, since)) = self.extra.as_mut().and_then(|extra| extra.paused.take()) else { return Ok(()) };
        let delay = self.limiter.0.memory.clock().now().saturating_sub(since);
        let is_late = |claim: &Claim| can_expire(claim) && delay > NEGLIGIBLE.min(claim.terms.window / 32);
        if !self.claims[..count].iter().any(is_late) {
            return Ok(());
        }
        let (mut stale, mut position) = (self.limiter.empty_permit(), 0);
        self.claims.retain(|claim| {
            position += 1;
            let is_stale = position <= count && can_expire(claim);
            stale.claims.extend(is_stale.then_some(*claim));
            !is_stale
        });
        let anew = |claim: &Claim| Claim { verdict: Verdict::default(), is_remote: false, is_repeat: true, ..*claim };
        let mut repeats: Claims = stale.claims.iter().map(anew).collect();
        // If a refund fails, its hit stays beside the new one.
        drop(stale.refund().await);
        match self.limiter.charge(&mut repeats, &mut SeenKeys::default()) {
            Answer::Ready(result) => result.map(|()| self.claims.extend(repeats)),
            Answer::Pending(pending) => pending.await.map(|permit| self.join(permit)),
        }
    }
}
