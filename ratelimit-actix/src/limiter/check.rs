//! The direct call.

use std::{
    fmt,
    hint::cold_path,
    pin::Pin,
    task::{Context, Poll},
};

use actix_web::HttpRequest;
use ratelimit_core::{
    Amount, KeyValues, Rule, Value,
    adapter::{Claim, Counter, Refusal, Ruling, Ticket},
    grammar::Source,
};

use super::{Limiter, Permit, permit::Grant};
use crate::{Rejection, headers::Stamp};

type Decision<'l> = Result<Grant<'l>, Rejection>;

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
    pub fn check<'l, 'r, V: KeyValues>(&'l self, rule: &'r Rule, values: V) -> Check<'l, 'r, V> {
        Check { limiter: self, rule, values, given: None, asking: None }
    }
}

/// A direct call that has not been decided yet. See [`Limiter::check`].
#[must_use = "nothing is checked or charged until this is awaited"]
pub struct Check<'l, 'r, V> {
    limiter: &'l Limiter,
    rule: &'r Rule,
    values: V,
    given: Option<Given>,
    asking: Option<Pin<Box<dyn Future<Output = Decision<'l>> + Send + 'l>>>,
}

/// The numbers that a call has in place of its rule's.
#[derive(Clone, Copy, Default)]
struct Given {
    max: Option<i64>,
    cost: Option<i64>,
    when: Option<i64>,
}

impl<V> Check<'_, '_, V> {
    /// This call's allowance, in place of the rule's.
    #[inline]
    pub fn max(mut self, max: impl Amount) -> Self {
        self.given.get_or_insert_default().max = Some(max.amount());
        self
    }

    /// This call's weight, in place of the rule's.
    #[inline]
    pub fn cost(mut self, cost: impl Amount) -> Self {
        self.given.get_or_insert_default().cost = Some(cost.amount());
        self
    }

    /// The request for the rule's closures. They run now, so the future stays `Send`.
    pub fn request(mut self, request: &HttpRequest) -> Self {
        let (rule, given) = (self.rule, self.given.get_or_insert_default());
        given.when = rule.when.get(request);
        if given.when != Some(0) {
            given.max = given.max.or_else(|| rule.max.get(request));
            given.cost = given.cost.or_else(|| rule.cost.get(request));
        }
        self
    }
}

// The values are only ever borrowed, never pinned.
impl<V> Unpin for Check<'_, '_, V> {}

impl<'l, V: KeyValues> Future for Check<'l, '_, V> {
    type Output = Result<Permit<'l>, Rejection>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let check = self.get_mut();
        let (limiter, engine) = (check.limiter, check.limiter.engine());
        if check.given.is_none()
            && let Some(routine) = engine.routine(check.rule)
            && let Some(counter) = check.lone_counter()
            && let Some(admission) = engine.admit(routine, counter)
        {
            let remaining = routine.terms.capacity - admission.used;
            return Poll::Ready(Ok(Permit::routine(limiter, routine.ticket(counter, &admission), remaining)));
        }
        cold_path();
        // The key is hashed again there: keeping the counter for it slows every admission by a tenth.
        check.poll_in_full(context).map_ok(Grant::into_permit)
    }
}

impl<'l, V: KeyValues> Check<'l, '_, V> {
    /// The counter, if the key is one value that needs no [`Key`](ratelimit_core::adapter::Key).
    #[inline(always)]
    fn lone_counter(&self) -> Option<Counter> {
        let (mut values, engine) = (self.values.values(), self.limiter.engine());
        let ([placeholder], 1) = (self.rule.key().placeholders(), values.len()) else { return None };
        match values.next()? {
            Value::Address(address) if matches!(placeholder.source, Source::Ip | Source::Client) => {
                self.limiter.counter_of_address(self.rule, address.into())
            }
            Value::Text(text) => engine.counter_of_text(placeholder, text.as_bytes()),
            _ => None,
        }
    }

    #[inline(never)]
    fn poll_in_full(&mut self, context: &mut Context<'_>) -> Poll<Decision<'l>> {
        if let Some(asking) = &mut self.asking {
            return asking.as_mut().poll(context);
        }
        let (limiter, engine) = (self.limiter, self.limiter.engine());
        let claim = match self.claim() {
            Ok(Some(claim)) if claim.can_fit() => claim,
            Ok(Some(claim)) => return uncounted(claim.refuse(None).map_err(|it| Rejection::refused(limiter, it))),
            Ok(None) => return uncounted(Ok(())),
            Err(mistake) => return uncounted(mistake.unless_shadow(self.rule)),
        };
        if !engine.is_synchronous() {
            return self.asking.insert(Box::pin(ask(limiter, claim))).as_mut().poll(context);
        }
        let ruling = engine.charge_one_now(&claim);
        Poll::Ready(conclude(limiter, &claim, &ruling, claim.conclude(&ruling)))
    }

    /// What the call asks of the rule, if the rule applies to it.
    #[inline(always)]
    fn claim(&self) -> Result<Option<Claim>, Rejection> {
        let (limiter, rule, engine, given) =
            (self.limiter, self.rule, self.limiter.engine(), self.given.unwrap_or_default());
        let when = given.when.or_else(|| rule.when.get(&()));
        if when == Some(0) || !engine.is_enabled(rule) {
            return Ok(None);
        }
        let counter = match self.lone_counter() {
            Some(counter) => counter,
            None => {
                let mut key = engine.key();
                let filled = engine.fill(&mut key, rule, &self.values);
                filled.map_err(|error| Rejection::misconfigured(limiter, rule.name(), error.to_string()))?;
                let Some(counter) = limiter.counter_of_key(rule, &key) else { return Ok(None) };
                counter
            }
        };
        match (when, given.max.or_else(|| rule.max.get(&())), given.cost.or_else(|| rule.cost.get(&()))) {
            (Some(_), Some(max), Some(cost)) => Ok(Some(engine.claim(rule, counter, max, cost))),
            _ => Err(Rejection::needs_request(limiter, rule)),
        }
    }
}

fn uncounted<'l>(passed: Result<(), Rejection>) -> Poll<Decision<'l>> {
    Poll::Ready(passed.map(|()| Grant::default()))
}

async fn ask(limiter: &Limiter, claim: Claim) -> Decision<'_> {
    let mut ruling = None;
    let decision = limiter.engine().decide(&[claim], |_, given| ruling = Some(given)).await;
    match ruling {
        Some(ruling) => conclude(limiter, &claim, &ruling, decision),
        None => decision.map(|()| Grant::default()).map_err(|refusal| Rejection::refused(limiter, refusal)),
    }
}

#[inline(always)]
fn conclude<'l>(limiter: &'l Limiter, claim: &Claim, ruling: &Ruling, decision: Result<(), Refusal>) -> Decision<'l> {
    match decision {
        Ok(()) => {
            Ok(Grant::counted(limiter, Ticket::new(claim, ruling), ruling.verdict.remaining(claim.terms.capacity)))
        }
        Err(refusal) => {
            let mut stamp = Stamp::default();
            stamp.add(limiter.header_style(), claim, &ruling.verdict);
            Err(Rejection::refused(limiter, refusal).stamped(stamp))
        }
    }
}

impl<V> fmt::Debug for Check<'_, '_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("rule", &self.rule.name()).finish_non_exhaustive()
    }
}
