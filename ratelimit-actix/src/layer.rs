//! Checking one layer's rules at one step, all or nothing. Guards and attributes both do it here.

use actix_web::{HttpRequest, HttpResponse};
use ratelimit_core::{
    Rule, Value,
    adapter::{Claim, Routine, Setting},
    grammar::{
        Placeholder,
        item::{COST, MAX, WHEN},
    },
};
use smallvec::SmallVec;

use crate::{Limiter, Rejection, request_key::Reader, tally::Tally};

/// What is left of a check that did not admit at once. It is one word, to return in a register.
pub(crate) struct Pending(Box<Result<SmallVec<[Claim; 1]>, Rejection>>);

impl Pending {
    #[cold]
    pub(crate) fn refusal(rejection: Rejection) -> Self {
        Self(Box::new(Err(rejection)))
    }

    /// Asks the shared store, unless the request is already refused.
    pub(crate) async fn decide(self, request: &HttpRequest, tally: &mut Tally) -> Result<(), Box<HttpResponse>> {
        let limiter = Limiter::of(request);
        let decision = match *self.0 {
            Err(rejection) => Err(rejection),
            Ok(ref claims) => {
                let decision = limiter.engine().decide(claims, |claim, ruling| tally.record(limiter, claim, &ruling));
                // Boxed, so that a refusal from memory does not allocate room for it.
                Box::pin(decision).await.map_err(|refusal| Rejection::refused(limiter, refusal))
            }
        };
        decision.map_err(|rejection| Box::new(tally.refuse(request, rejection)))
    }
}

impl Reader<'_> {
    /// Decides at once in memory, and otherwise returns what is left to await. Each rule comes
    /// with the number from which `arguments` counts its items.
    #[inline(always)]
    pub(crate) fn check<'r, 'v>(
        &self,
        mut rules: impl Iterator<Item = (u32, &'r Rule)>,
        arguments: impl Fn(u32) -> Value<'v> + Copy,
        tally: &mut Tally,
    ) -> Option<Pending> {
        let engine = self.limiter.engine();
        let (base, rule) = rules.next()?;
        let (second, argument) = (rules.next(), move |item| arguments(base | item));
        if second.is_none()
            && let Some(routine) = engine.routine(rule)
        {
            return self.check_routine(rule, routine, argument, tally);
        }
        if second.is_none() && engine.is_synchronous() {
            return self.check_one(rule, &argument, tally);
        }
        let rules = &mut [(base, rule)].into_iter().chain(second).chain(rules);
        self.check_batch(rules, &arguments, tally).unwrap_or_else(|rejection| Some(Pending::refusal(rejection)))
    }

    #[inline(always)]
    fn check_routine<'v>(
        &self,
        rule: &Rule,
        routine: Routine<'_>,
        argument: impl Fn(u32) -> Value<'v>,
        tally: &mut Tally,
    ) -> Option<Pending> {
        let limiter = self.limiter;
        let counter = match self.counter(rule, argument, &mut tally.lacked_identity) {
            Ok(counter) => counter?,
            Err(placeholder) => return without_key(limiter, rule, placeholder).err().map(Pending::refusal),
        };
        let Some(admission) = limiter.engine().admit(routine, counter) else {
            return self.charge_one(&routine.claim(counter), tally).err().map(Pending::refusal);
        };
        tally.show(limiter, &routine.claim(counter), &admission.into());
        None
    }

    #[inline(never)]
    fn check_one<'v>(&self, rule: &Rule, argument: &dyn Fn(u32) -> Value<'v>, tally: &mut Tally) -> Option<Pending> {
        self.with_claim(rule, argument, tally, |claim, tally| self.charge_one(&claim, tally))
            .err()
            .map(Pending::refusal)
    }

    #[inline(never)]
    fn charge_one(&self, claim: &Claim, tally: &mut Tally) -> Result<(), Rejection> {
        let ruling = self.limiter.engine().charge_one_now(claim);
        tally.record(self.limiter, claim, &ruling);
        claim.conclude(&ruling).map_err(|refusal| Rejection::refused(self.limiter, refusal))
    }

    #[inline(never)]
    fn check_batch<'r, 'v>(
        &self,
        rules: &mut dyn Iterator<Item = (u32, &'r Rule)>,
        arguments: &dyn Fn(u32) -> Value<'v>,
        tally: &mut Tally,
    ) -> Result<Option<Pending>, Rejection> {
        let (limiter, engine) = (self.limiter, self.limiter.engine());
        let mut claims = SmallVec::<[Claim; 4]>::new();
        for (base, rule) in rules {
            self.with_claim(
                rule,
                |item| arguments(base | item),
                tally,
                |claim, _| {
                    claims.push(claim);
                    Ok(())
                },
            )?;
        }
        if !engine.is_synchronous() {
            return Ok((!claims.is_empty()).then(|| Pending(Box::new(Ok(claims[..].into())))));
        }
        let decision = engine.decide_now(&claims, |claim, ruling| tally.record(limiter, claim, &ruling));
        decision.map(|()| None).map_err(|refusal| Rejection::refused(limiter, refusal))
    }

    /// Calls `then` with what the request asks of the rule, if the rule applies to it.
    #[inline(always)]
    fn with_claim<'v>(
        &self,
        rule: &Rule,
        argument: impl Fn(u32) -> Value<'v>,
        tally: &mut Tally,
        then: impl FnOnce(Claim, &mut Tally) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let (limiter, engine) = (self.limiter, self.limiter.engine());
        if !engine.is_enabled(rule) || self.amount(rule, &rule.when, || argument(WHEN))? == 0 {
            return Ok(());
        }
        let counter = match self.counter(rule, &argument, &mut tally.lacked_identity) {
            Ok(Some(counter)) => counter,
            Ok(None) => return Ok(()),
            Err(placeholder) => return without_key(limiter, rule, placeholder),
        };
        let (max, cost) =
            (self.amount(rule, &rule.max, || argument(MAX))?, self.amount(rule, &rule.cost, || argument(COST))?);
        let claim = engine.claim(rule, counter, max, cost);
        if claim.can_fit() {
            then(claim, tally)
        } else {
            claim.refuse(None).map_err(|refusal| Rejection::refused(limiter, refusal))
        }
    }

    #[inline(always)]
    fn amount<'v>(
        &self,
        rule: &Rule,
        setting: &Setting,
        supplied: impl FnOnce() -> Value<'v>,
    ) -> Result<i64, Rejection> {
        if let Some(amount) = setting.get(self.request) {
            return Ok(amount);
        }
        match supplied() {
            Value::Integer(amount) => Ok(amount),
            _ => Err(Rejection::needs_request(self.limiter, rule)),
        }
    }
}

#[cold]
fn without_key(limiter: &Limiter, rule: &Rule, placeholder: &Placeholder) -> Result<(), Rejection> {
    let cause = format!(
        "The rate limit's `{placeholder}` has no value, and the request has no client address to stand in. On a unix socket, \
         set `trusted_proxies([\"unix\"])` and have the proxy send the address; in a test, use `Limiter::for_tests()`."
    );
    Rejection::misconfigured(limiter, rule.name(), cause).unless_shadow(rule)
}
