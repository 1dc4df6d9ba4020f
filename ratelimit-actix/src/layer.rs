//! Checking one layer's rules at one step, all or nothing. Guards and attributes both do it here.

use actix_web::{HttpRequest, HttpResponse};
use ratelimit_core::{
    Rule, Value,
    adapter::{Claim, Refusal, Setting},
    grammar::Placeholder,
};
use smallvec::SmallVec;

use crate::{Limiter, Rejection, request_key::Reader, tally::Tally};

/// The items of a rule, after its placeholders, that a handler's arguments can give. The macro
/// numbers them alike.
const MAX: u32 = 0xfd;
const COST: u32 = 0xfe;
const WHEN: u32 = 0xff;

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
        let (limiter, engine) = (self.limiter, self.limiter.engine());
        let (base, rule) = rules.next()?;
        let second = rules.next();
        if second.is_some() || !engine.is_synchronous() {
            let rules = &mut [(base, rule)].into_iter().chain(second).chain(rules);
            return self
                .check_batch(rules, &arguments, tally)
                .unwrap_or_else(|rejection| Some(Pending::refusal(rejection)));
        }
        self.with_claim(
            rule,
            |item| arguments(base | item),
            tally,
            #[inline(always)]
            |claim, tally| {
                let ruling = engine.charge_one_now(&claim);
                tally.record(limiter, &claim, &ruling);
                claim.conclude(&ruling)
            },
        )
        .err()
        .map(Pending::refusal)
    }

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
        then: impl FnOnce(Claim, &mut Tally) -> Result<(), Refusal>,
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
        let decision = if claim.can_fit() { then(claim, tally) } else { claim.refuse(None) };
        decision.map_err(|refusal| Rejection::refused(limiter, refusal))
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
