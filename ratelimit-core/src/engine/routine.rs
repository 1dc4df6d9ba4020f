//! The short way for the commonest request: a rule with fixed numbers, in memory, with room to spare.
//!
//! It gives the decision that a [`Claim`] would, or none. Building a claim and a full verdict costs
//! as much as the clock, the hash and the lock together.

use super::{Claim, Counter, Engine, Ticket, claim::Origin};
use crate::{
    algorithm::{Admission, Receipt, Terms},
    observe,
    rule::{Policy, Rule},
    store::Spot,
};

/// A rule that applies to every request alike.
#[derive(Clone, Copy, Debug)]
pub struct Routine<'r> {
    rule: &'r Rule,
    /// What every request asks.
    pub terms: &'r Terms,
}

impl Routine<'_> {
    /// The claim, for a hit that [`Engine::admit`] left undecided.
    #[inline(always)]
    pub fn claim(self, counter: Counter) -> Claim {
        let Rule { series, policy, .. } = *self.rule;
        Claim { terms: *self.terms, series, counter: counter.id, policy, can_fit: true }
    }

    /// The ticket for an admitted hit.
    #[inline(always)]
    pub fn ticket(self, counter: Counter, admission: &Admission) -> RoutineTicket {
        let Terms { max, capacity, cost, .. } = *self.terms;
        RoutineTicket { spot: self.spot(counter), max, capacity, cost, receipt: admission.receipt }
    }

    #[inline(always)]
    fn spot(self, counter: Counter) -> Spot {
        Spot { series: self.rule.series, hash: counter.id as u64 }
    }
}

/// As much of a [`Ticket`] as a refund needs, which is all that can happen to a routine hit.
#[derive(Clone, Copy, Debug)]
pub struct RoutineTicket {
    spot: Spot,
    max: u32,
    capacity: u32,
    cost: u32,
    receipt: Receipt,
}

impl From<RoutineTicket> for Ticket {
    #[inline]
    fn from(RoutineTicket { spot: Spot { series, hash }, max, capacity, cost, receipt }: RoutineTicket) -> Self {
        let terms = Terms { capacity, cost, ..Terms::new(series.algorithm, max, series.window) };
        let claim = Claim { terms, series, counter: hash.into(), policy: Policy::default(), can_fit: true };
        Self { claim, receipt, origin: Origin::Memory }
    }
}

impl Engine {
    /// The rule as a routine, unless its options, an override or the store rule that out.
    #[inline(always)]
    pub fn routine<'r>(&self, rule: &'r Rule) -> Option<Routine<'r>> {
        let terms = rule.routine.as_ref()?;
        let applies = self.enabled && self.is_synchronous() && !self.memory.tuning().changes(rule.series);
        applies.then_some(Routine { rule, terms })
    }

    /// Records the hit if the counter has room to spare. Otherwise nothing is charged or decided.
    #[inline(always)]
    pub fn admit(&self, routine: Routine<'_>, counter: Counter) -> Option<Admission> {
        let admission = self.memory.admit(routine.spot(counter), routine.terms)?;
        observe::admitted(routine.rule.series);
        Some(admission)
    }
}
