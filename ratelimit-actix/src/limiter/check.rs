//! The direct call.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use actix_web::HttpRequest;
use ratelimit_core::{
    Amount, KeyValues, Rule,
    adapter::{Claim, Counter, Refusal, Ruling},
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
        let engine = self.engine();
        let mut key = engine.key();
        let step = match engine.fill(&mut key, rule, &values) {
            _ if !engine.is_enabled(rule) || self.exempts(&key) => Step::Exempt,
            Ok(()) => Step::Ready(engine.counter(rule, &key)),
            Err(error) => Step::Unusable(Rejection::misconfigured(self, rule.name(), error.to_string())),
        };
        Check { limiter: self, rule, max: rule.max.get(&()), cost: rule.cost.get(&()), when: rule.when.get(&()), step }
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
    step: Step<'l>,
}

enum Step<'l> {
    Exempt,
    Unusable(Rejection),
    Ready(Counter),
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

    #[inline(always)]
    fn claim(&self) -> Result<Option<Claim>, Rejection> {
        let (limiter, rule) = (self.limiter, self.rule);
        let unusable = match (&self.step, self.when, self.max, self.cost) {
            (Step::Exempt, ..) | (_, Some(0), ..) => return Ok(None),
            (Step::Ready(counter), Some(_), Some(max), Some(cost)) => {
                return limiter
                    .engine()
                    .claim(rule, *counter, max, cost)
                    .map_err(|refusal| Rejection::refused(limiter, refusal));
            }
            (Step::Unusable(rejection), ..) => rejection.clone(),
            _ => Rejection::needs_request(limiter, rule),
        };
        if limiter.engine().is_shadow(rule) { Ok(None) } else { Err(unusable) }
    }

    fn ask(&mut self, claim: Claim, context: &mut Context<'_>) -> Poll<Decision<'l>> {
        let limiter = self.limiter;
        let mut asking = Box::pin(async move {
            let mut ruling = None;
            let decision = limiter.engine().decide(&[claim], |_, given| ruling = Some(given)).await;
            conclude(limiter, &claim, ruling, decision)
        });
        let poll = asking.as_mut().poll(context);
        self.step = Step::Asking(asking);
        poll
    }
}

impl<'l> Future for Check<'l, '_> {
    type Output = Decision<'l>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Decision<'l>> {
        if let Step::Asking(asking) = &mut self.step {
            return asking.as_mut().poll(context);
        }
        let limiter = self.limiter;
        let Some(claim) = self.claim()? else { return Poll::Ready(Ok(Permit::uncounted(limiter))) };
        if !limiter.engine().is_synchronous() {
            return self.ask(claim, context);
        }
        let mut ruling = None;
        let decision = limiter.engine().decide_one_now(&claim, |_, given| ruling = Some(given));
        Poll::Ready(conclude(limiter, &claim, ruling, decision))
    }
}

#[inline(always)]
fn conclude<'l>(
    limiter: &'l Limiter,
    claim: &Claim,
    ruling: Option<Ruling>,
    decision: Result<(), Refusal>,
) -> Decision<'l> {
    match (decision, ruling) {
        (Ok(()), Some(ruling)) => Ok(Permit::new(limiter, claim, &ruling)),
        (Ok(()), None) => Ok(Permit::uncounted(limiter)),
        (Err(refusal), ruling) => {
            let mut stamp = Stamp::default();
            if let Some(ruling) = ruling {
                stamp.add(limiter.header_style(), claim, &ruling.verdict);
            }
            Err(Rejection::refused(limiter, refusal).stamped(stamp))
        }
    }
}

impl fmt::Debug for Check<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("rule", &self.rule.name()).finish_non_exhaustive()
    }
}
