//! The direct call.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use actix_web::HttpRequest;
use ratelimit_core::{
    Amount, KeyValues, Rule, Value,
    adapter::{Claim, Counter, Refusal, Ruling},
    grammar::Source,
};

use super::{Limiter, Permit};
use crate::{Rejection, headers::Stamp};

type Decision<'l> = Result<Permit<'l>, Rejection>;

impl Limiter {
    /// Charges a rule from code: a GraphQL resolver, a websocket message or a job.
    ///
    /// `values` has one value for each placeholder of the rule's key, and they are folded as the
    /// placeholders say. The future is `Send`.
    ///
    /// ```
    /// # use ratelimit_actix::{Limiter, rule};
    /// # actix_web::rt::System::new().block_on(async {
    /// let (limiter, _clock) = Limiter::for_tests();
    /// let mail = rule!(name = "mail", key = "<address>", max = 10, window = "1h");
    ///
    /// let permit = limiter.check(&mail, "ann@example.com").cost(8).await.unwrap();
    /// assert_eq!(permit.remaining(), Some(2));
    /// assert!(limiter.check(&mail, "Ann@Example.com").cost(3).await.is_err());
    ///
    /// permit.refund().await.unwrap();
    /// assert!(limiter.check(&mail, "ann@example.com").cost(10).await.is_ok());
    /// # });
    /// ```
    #[inline(always)]
    pub fn check<'l, 'r>(&'l self, rule: &'r Rule, values: impl KeyValues) -> Check<'l, 'r> {
        let (counter, detour) = match self.counter(rule, &values) {
            Ok(Some(counter)) => (counter, None),
            Ok(None) => (Counter::default(), Some(Box::new(Detour::Exempt))),
            Err(rejection) => (Counter::default(), Some(Box::new(Detour::Unusable(rejection)))),
        };
        Check {
            limiter: self,
            rule,
            counter,
            max: rule.max.get(&()),
            cost: rule.cost.get(&()),
            when: rule.when.get(&()),
            detour,
        }
    }

    #[inline(always)]
    fn counter(&self, rule: &Rule, values: &impl KeyValues) -> Result<Option<Counter>, Rejection> {
        let (engine, mut given) = (self.engine(), values.values());
        if !engine.is_enabled(rule) {
            return Ok(None);
        }
        if let (1, Some(Value::Address(address))) = (given.len(), given.next())
            && matches!(rule.key().only_source(), Some(Source::Ip | Source::Client))
        {
            return Ok((!self.exempts(Some(address))).then(
                #[inline(always)]
                || engine.counter_of_address(rule, address),
            ));
        }
        let mut key = engine.key();
        match engine.fill(&mut key, rule, values) {
            Ok(()) => Ok((!self.exempts(key.counted_address())).then(|| engine.counter(rule, &key))),
            Err(error) => Err(Rejection::misconfigured(self, rule.name(), error.to_string())),
        }
    }
}

/// A direct call that has not been decided yet. See [`Limiter::check`].
#[must_use = "nothing is checked or charged until this is awaited"]
pub struct Check<'l, 'r> {
    limiter: &'l Limiter,
    rule: &'r Rule,
    max: Option<i64>,
    cost: Option<i64>,
    when: Option<i64>,
    counter: Counter,
    detour: Option<Box<Detour<'l>>>,
}

/// Whatever is not a plain decision in memory. Boxed, it lets the rest stay in registers.
enum Detour<'l> {
    Exempt,
    Unusable(Rejection),
    Asking(Pin<Box<dyn Future<Output = Decision<'l>> + Send + 'l>>),
}

impl<'l> Check<'l, '_> {
    /// This call's allowance, in place of the rule's.
    #[inline]
    pub fn max(mut self, max: impl Amount) -> Self {
        self.max = Some(max.amount());
        self
    }

    /// This call's weight, in place of the rule's.
    #[inline]
    pub fn cost(mut self, cost: impl Amount) -> Self {
        self.cost = Some(cost.amount());
        self
    }

    /// The request for the rule's closures. They run now, so the future stays `Send`.
    pub fn request(mut self, request: &HttpRequest) -> Self {
        self.when = self.when.or_else(|| self.rule.when.get(request));
        if self.when != Some(0) {
            self.max = self.max.or_else(|| self.rule.max.get(request));
            self.cost = self.cost.or_else(|| self.rule.cost.get(request));
        }
        self
    }
}

impl<'l> Future for Check<'l, '_> {
    type Output = Decision<'l>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Decision<'l>> {
        let (limiter, rule, engine) = (self.limiter, self.rule, self.limiter.engine());
        let passed = match (self.when, self.max, self.cost, self.detour.as_deref_mut()) {
            (.., Some(Detour::Asking(asking))) => return asking.as_mut().poll(context),
            (.., Some(Detour::Exempt)) | (Some(0), ..) => Ok(()),
            (.., Some(Detour::Unusable(rejection))) => rejection.clone().unless_shadow(rule),
            (Some(_), Some(max), Some(cost), None) => {
                let claim = engine.claim(rule, self.counter, max, cost);
                if !claim.can_fit() {
                    claim.refuse(None).map_err(|refusal| Rejection::refused(limiter, refusal))
                } else if engine.is_synchronous() {
                    let ruling = engine.charge_one_now(&claim);
                    return Poll::Ready(conclude(limiter, &claim, &ruling, claim.conclude(&ruling)));
                } else {
                    let mut asking = Box::pin(ask(limiter, claim));
                    let poll = asking.as_mut().poll(context);
                    self.detour = Some(Box::new(Detour::Asking(asking)));
                    return poll;
                }
            }
            _ => Rejection::needs_request(limiter, rule).unless_shadow(rule),
        };
        Poll::Ready(passed.map(|()| Permit::uncounted(limiter)))
    }
}

async fn ask(limiter: &Limiter, claim: Claim) -> Decision<'_> {
    let mut ruling = None;
    let decision = limiter.engine().decide(&[claim], |_, given| ruling = Some(given)).await;
    match ruling {
        Some(ruling) => conclude(limiter, &claim, &ruling, decision),
        None => decision.map(|()| Permit::uncounted(limiter)).map_err(|refusal| Rejection::refused(limiter, refusal)),
    }
}

#[inline(always)]
fn conclude<'l>(limiter: &'l Limiter, claim: &Claim, ruling: &Ruling, decision: Result<(), Refusal>) -> Decision<'l> {
    match decision {
        Ok(()) => Ok(Permit::new(limiter, claim, ruling)),
        Err(refusal) => {
            let mut stamp = Stamp::default();
            stamp.add(limiter.header_style(), claim, &ruling.verdict);
            Err(Rejection::refused(limiter, refusal).stamped(stamp))
        }
    }
}

impl fmt::Debug for Check<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("rule", &self.rule.name()).finish_non_exhaustive()
    }
}
