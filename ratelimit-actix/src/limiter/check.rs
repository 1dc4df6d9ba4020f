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
    pub fn check<'l, 'r, V: KeyValues>(&'l self, rule: &'r Rule, values: V) -> Check<'l, 'r, V> {
        Check { values, call: Call { limiter: self, rule, max: None, cost: None, when: None, asking: None } }
    }
}

/// A direct call that has not been decided yet. See [`Limiter::check`].
#[must_use = "nothing is checked or charged until this is awaited"]
pub struct Check<'l, 'r, V> {
    values: V,
    call: Call<'l, 'r>,
}

/// The part of a [`Check`] that is not generic.
struct Call<'l, 'r> {
    limiter: &'l Limiter,
    rule: &'r Rule,
    max: Option<i64>,
    cost: Option<i64>,
    when: Option<i64>,
    asking: Option<Pin<Box<dyn Future<Output = Decision<'l>> + Send + 'l>>>,
}

impl<V> Check<'_, '_, V> {
    /// This call's allowance, in place of the rule's.
    #[inline]
    pub fn max(mut self, max: impl Amount) -> Self {
        self.call.max = Some(max.amount());
        self
    }

    /// This call's weight, in place of the rule's.
    #[inline]
    pub fn cost(mut self, cost: impl Amount) -> Self {
        self.call.cost = Some(cost.amount());
        self
    }

    /// The request for the rule's closures. They run now, so the future stays `Send`.
    pub fn request(mut self, request: &HttpRequest) -> Self {
        let call = &mut self.call;
        call.when = call.rule.when.get(request);
        if call.when != Some(0) {
            call.max = call.max.or_else(|| call.rule.max.get(request));
            call.cost = call.cost.or_else(|| call.rule.cost.get(request));
        }
        self
    }
}

// The values are only ever borrowed, never pinned.
impl<V> Unpin for Check<'_, '_, V> {}

impl<'l, V: KeyValues> Future for Check<'l, '_, V> {
    type Output = Decision<'l>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Decision<'l>> {
        let Self { values, call } = self.get_mut();
        let (limiter, rule, engine) = (call.limiter, call.rule, call.limiter.engine());
        if let Some(asking) = &mut call.asking {
            return asking.as_mut().poll(context);
        }
        let when = call.when.or_else(|| rule.when.get(&()));
        if when == Some(0) || !engine.is_enabled(rule) {
            return call.uncounted(Ok(()));
        }
        let mut given = values.values();

        let address = match (given.len(), given.next()) {
            (1, Some(Value::Address(address)))
                if matches!(rule.key().only_source(), Some(Source::Ip | Source::Client)) =>
            {
                Some(address.into())
            }
            _ => None,
        };
        let counter = match address {
            Some(address) if !limiter.exempts(Some(address)) => engine.counter_of_address(rule, address),
            _ => {
                let mut key = engine.key();
                match engine.fill(&mut key, rule, values) {
                    Ok(()) if limiter.exempts(key.counted_address()) => return call.uncounted(Ok(())),
                    Ok(()) => engine.counter(rule, &key),
                    Err(error) => {
                        return call.uncounted(
                            Rejection::misconfigured(limiter, rule.name(), error.to_string()).unless_shadow(rule),
                        );
                    }
                }
            }
        };
        call.decide(counter, when.is_some(), context)
    }
}

impl<'l> Call<'l, '_> {
    #[inline(always)]
    fn decide(&mut self, counter: Counter, knows_when: bool, context: &mut Context<'_>) -> Poll<Decision<'l>> {
        let (limiter, rule, engine) = (self.limiter, self.rule, self.limiter.engine());
        let (true, Some(max), Some(cost)) =
            (knows_when, self.max.or_else(|| rule.max.get(&())), self.cost.or_else(|| rule.cost.get(&())))
        else {
            return self.uncounted(Rejection::needs_request(limiter, rule).unless_shadow(rule));
        };
        let claim = engine.claim(rule, counter, max, cost);
        if !claim.can_fit() {
            return self.uncounted(claim.refuse(None).map_err(|refusal| Rejection::refused(limiter, refusal)));
        }
        if !engine.is_synchronous() {
            return self.asking.insert(Box::pin(ask(limiter, claim))).as_mut().poll(context);
        }
        let ruling = engine.charge_one_now(&claim);
        Poll::Ready(conclude(limiter, &claim, &ruling, claim.conclude(&ruling)))
    }

    fn uncounted(&self, passed: Result<(), Rejection>) -> Poll<Decision<'l>> {
        Poll::Ready(passed.map(|()| Permit::uncounted(self.limiter)))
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

impl<V> fmt::Debug for Check<'_, '_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("rule", &self.call.rule.name()).finish_non_exhaustive()
    }
}
