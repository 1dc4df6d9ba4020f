//! Holding a call until its rules have room for it.

use futures_util::future::join_all;

use super::{
    Answer, Limiter,
    claim::{Claim, Claims},
    decide::{Deciding, Decision, longest_refusal},
    witness::SeenKeys,
};
use crate::{
    algorithm::{AWAITED_WAIT, Settlement, Terms, Verdict},
    clock::{Micros, micros},
    grammar::Algorithm,
    lines::{LineId, Place},
};

/// Another instance's release cannot be heard, so the first in line asks again: after this long, and
/// then after twice as long each time, up to the longest.
const FIRST_RECHECK: Micros = 100_000;
const LONGEST_RECHECK: Micros = 800_000;

impl Claim {
    fn may_wait(&self) -> bool {
        self.policy.wait_ms > 0 && self.can_refuse()
    }

    /// The same claim, whose refusal starts no block.
    fn patient(mut self) -> Self {
        if self.may_wait() && !self.terms.blocks_on_keep {
            self.terms.block = 0;
        }
        self
    }

    /// The same claim, refused for so long because others are before it.
    fn behind_others(self, wait: Micros) -> Self {
        Self { verdict: Verdict { used: self.terms.capacity, wait, reset: wait, ..Verdict::default() }, ..self }
    }
}

impl Limiter {
    #[cold]
    #[inline(never)]
    pub(super) fn charge_or_wait(&self, claims: &mut [Claim], keys: SeenKeys) -> Deciding {
        let (memory, has_block) = (&self.0.memory, claims.iter().any(|claim| claim.terms.block > 0));
        if self.0.shared.is_none()
            && !has_block
            && !claims.iter().any(|claim| memory.lines().has_line(claim.counter.line()))
        {
            memory.charge_all(claims);
            if !claims.iter().any(Claim::refuses) {
                return Answer::Ready(self.conclude(claims, &keys));
            }
        }
        let (limiter, claims, ticket, arrived_at) =
            (self.clone(), Claims::from_slice(claims), memory.lines().ticket(), memory.clock().now());
        Answer::Pending(Box::pin(async move {
            Waiter { limiter: &limiter, claims, keys, ticket, arrived_at }.decide().await
        }))
    }
}

struct Waiter<'a> {
    limiter: &'a Limiter,
    claims: Claims,
    keys: SeenKeys,
    ticket: u64,
    arrived_at: Micros,
}

impl<'a> Waiter<'a> {
    async fn decide(&self) -> Decision<'static> {
        let mut places: Vec<Place<'a>> = Vec::new();
        for claim in self.claims.iter().filter(|claim| claim.may_wait()) {
            if places.iter().all(|place| place.id != claim.counter.line()) {
                places.push(self.join(claim));
            }
        }
        let full_line = places.iter_mut().find_map(|place| place.due().is_none().then_some(place.id));
        let mut obstacle =
            self.claims.iter().find(|claim| Some(claim.counter.line()) == full_line && claim.may_wait()).copied();
        if obstacle.is_some() && self.is_refused_elsewhere(full_line).await {
            obstacle = None;
        }
        let (mut has_waited, mut recheck) = (false, FIRST_RECHECK);
        loop {
            // A call stands only in the line that it waits for, so that it holds up no other.
            if let Some(claim) = obstacle {
                places.retain(|place| place.id == claim.counter.line());
                if let Err(wait) = self.await_turn(&claim, &mut places[0], &mut has_waited).await {
                    return self.refuse(Claims::from_slice(&[claim.behind_others(wait)]), has_waited).await;
                }
            }
            let mut answered: Claims = self.claims.iter().map(|claim| claim.patient()).collect();
            if !self.limiter.recall_refusals(&mut answered) {
                answered = self.limiter.ask(answered, &self.keys).await?;
            }
            let Some(&claim) = longest_refusal(&answered) else {
                for place in places {
                    let own = answered.iter().find(|claim| claim.counter.line() == place.id);
                    place.admitted(own.map_or(u64::MAX, |claim| claim.verdict.remaining(claim.terms.capacity)));
                }
                return self.limiter.permit_for(answered, &self.keys);
            };
            if !answered.iter().filter(|claim| claim.refuses()).all(|claim| self.is_worth_waiting_for(claim)) {
                return self.refuse(answered, has_waited).await;
            }
            let wait = if claim.may_fit_any_moment() { recheck.min(claim.verdict.wait) } else { claim.verdict.wait };
            match places.iter().find(|place| place.id == claim.counter.line()) {
                Some(place) => place.refused(self.deadline(&claim).min(self.now() + wait)),
                None => places.push_mut(self.join(&claim)).refused(0),
            }
            (obstacle, recheck) = (Some(claim), LONGEST_RECHECK.min(2 * recheck));
        }
    }

    fn now(&self) -> Micros {
        self.limiter.0.memory.clock().now()
    }

    fn deadline(&self, claim: &Claim) -> Micros {
        self.arrived_at + Micros::from(claim.policy.wait_ms) * 1000
    }

    fn join(&self, claim: &Claim) -> Place<'a> {
        self.limiter.0.memory.lines().join(claim.counter.line(), self.ticket, claim.terms.cost)
    }

    fn is_worth_waiting_for(&self, claim: &Claim) -> bool {
        let soonest = if claim.may_fit_any_moment() { 1 } else { claim.verdict.wait.max(1) };
        claim.may_wait() && self.now() + soonest <= self.deadline(claim)
    }

    /// Whether a rule other than the line's would refuse the call anyway, so that it should not stand in line.
    async fn is_refused_elsewhere(&self, line: Option<LineId>) -> bool {
        let others = self.claims.iter().filter(|claim| claim.can_refuse() && Some(claim.counter.line()) != line);
        let read = join_all(others.map(|claim| async { Some(Claim { verdict: self.read(*claim).await?, ..*claim }) }));
        read.await.iter().flatten().any(|claim| claim.verdict.wait > 0 && !self.is_worth_waiting_for(claim))
    }

    /// The claim's counter as it is, if the store answers.
    async fn read(&self, claim: Claim) -> Option<Verdict> {
        match &self.limiter.0.shared {
            Some(shared) => shared.clone().settle(claim, Settlement::Read).await.ok(),
            None => Some(self.limiter.0.memory.settle_one(claim.counter, &claim.terms, Settlement::Read)),
        }
    }

    /// Waits for the call's turn, or else returns the wait to tell its caller.
    async fn await_turn(&self, claim: &Claim, place: &mut Place<'a>, has_waited: &mut bool) -> Result<(), Micros> {
        let (deadline, ends_any_moment) = (self.deadline(claim), claim.is_slot() || claim.policy.depends_on_outcome());
        let mut fits_at = None;
        if !ends_any_moment && !*has_waited && place.due().is_none() {
            let known = place.known_to_fit_at().filter(|fits_at| *fits_at > deadline);
            fits_at = if known.is_some() { known } else { self.estimate(claim, place).await };
        }
        let told = |fits_at: Option<Micros>| fits_at.unwrap_or(0).saturating_sub(self.now()).max(AWAITED_WAIT);
        if let Some(late) = fits_at.filter(|fits_at| *fits_at > deadline) {
            place.note_full(late);
            return Err(late.saturating_sub(self.now()).max(1));
        }
        if !place.is_within_bounds {
            return Err(told(fits_at));
        }
        *has_waited = true;
        // A call whose turn is due at its very deadline still gets it.
        let has_turn = place.turn(self.limiter.0.memory.clock(), deadline + Micros::from(!ends_any_moment)).await;
        if has_turn { Ok(()) } else { Err(told(None)) }
    }

    /// When the claim would fit behind those before it, unless that is surely in time.
    async fn estimate(&self, claim: &Claim, place: &Place<'a>) -> Option<Micros> {
        let Terms { algorithm, max, capacity, cost, .. } = claim.terms;
        let window = claim.counter.set.stated_window(claim.terms.window).map_or(claim.terms.window, micros);
        let scaled =
            |amount: u64, per: u64| (u128::from(amount) * u128::from(window) / u128::from(per)).min(1 << 52) as Micros;
        let total = place.weight_ahead() + cost;
        let (laps, rest) = ((total - 1) / capacity, (total - 1) % capacity + 1);
        let at_most = if algorithm == Algorithm::Bucket { scaled(total, max) + 1 } else { scaled(laps + 1, 1) };
        if self.now() + at_most <= self.deadline(claim) {
            return None;
        }
        let (terms, asked_at) = (Terms { cost: rest, ..claim.terms }, self.now());
        let Verdict { used, reset, wait, blocked, .. } = self.read(Claim { terms, ..*claim }).await?;
        let excess = (used.min(capacity) + total).saturating_sub(capacity);
        let wait = match algorithm {
            _ if blocked => wait,
            _ if excess == 0 => 0,
            Algorithm::Bucket => reset + scaled(excess - 1, max),
            Algorithm::Fixed => reset + scaled((excess - 1) / capacity, 1),
            _ => wait + scaled(laps, 1),
        };
        Some(asked_at + wait)
    }

    /// A call that is refused without waiting starts its rule's block, as any other would.
    async fn refuse(&self, answered: Claims, has_waited: bool) -> Decision<'static> {
        let spared_a_block = self.claims.iter().any(|claim| claim.patient().terms != claim.terms);
        match spared_a_block && !has_waited {
            true => self.limiter.permit_for(self.limiter.ask(self.claims.clone(), &self.keys).await?, &self.keys),
            false => self.limiter.permit_for(answered, &self.keys),
        }
    }
}
