//! Checking one layer's rules at one step, all or nothing. Guards and attributes both do it here.

use ratelimit_core::{
    Rule, Value,
    adapter::{Claim, Setting},
    grammar::Placeholder,
};
use smallvec::SmallVec;

use crate::{Limiter, Rejection, request_key::Reader, tally::Tally};

/// The items of a rule, after its placeholders, that a handler's arguments can give. The macro
/// numbers them alike.
const MAX: u32 = 0xfd;
const COST: u32 = 0xfe;
const WHEN: u32 = 0xff;

/// Claims that await a shared store.
pub(crate) struct Pending(Vec<Claim>);

impl Pending {
    pub(crate) async fn decide(self, limiter: &Limiter, tally: &mut Tally) -> Result<(), Rejection> {
        let decision = limiter.engine().decide(&self.0, |claim, ruling| tally.record(limiter, claim, &ruling)).await;
        decision.map_err(|refusal| Rejection::refused(limiter, refusal))
    }
}

impl Reader<'_> {
    /// Decides at once in memory, and otherwise returns what is left to await. Each rule comes
    /// with the number from which `arguments` counts its items.
    #[inline(always)]
    pub(crate) fn check<'r, 'v>(
        self,
        mut rules: impl Iterator<Item = (u32, &'r Rule)>,
        arguments: impl Fn(u32) -> Value<'v> + Copy,
        tally: &mut Tally,
    ) -> Result<Option<Pending>, Rejection> {
        let (limiter, engine) = (self.limiter, self.limiter.engine());
        let Some((base, rule)) = rules.next() else { return Ok(None) };
        let (first, second) = (self.claim(rule, |item| arguments(base | item), tally)?, rules.next());
        if second.is_none() && engine.is_synchronous() {
            let Some(claim) = first else { return Ok(None) };
            let decision = engine.decide_one_now(&claim, |claim, ruling| tally.record(limiter, claim, &ruling));
            return decision.map(|()| None).map_err(|refusal| Rejection::refused(limiter, refusal));
        }
        self.check_batch(first, &mut second.into_iter().chain(rules), &arguments, tally)
    }

    fn check_batch<'r, 'v>(
        self,
        first: Option<Claim>,
        rest: &mut dyn Iterator<Item = (u32, &'r Rule)>,
        arguments: &dyn Fn(u32) -> Value<'v>,
        tally: &mut Tally,
    ) -> Result<Option<Pending>, Rejection> {
        let (limiter, engine) = (self.limiter, self.limiter.engine());
        let mut claims = SmallVec::<[Claim; 4]>::new();
        claims.extend(first);
        for (base, rule) in rest {
            claims.extend(self.claim(rule, |item| arguments(base | item), tally)?);
        }
        if !engine.is_synchronous() && !claims.is_empty() {
            return Ok(Some(Pending(claims.into_vec())));
        }
        let decision = engine.decide_now(&claims, |claim, ruling| tally.record(limiter, claim, &ruling));
        decision.map(|()| None).map_err(|refusal| Rejection::refused(limiter, refusal))
    }

    /// What the request asks of one rule, if the rule applies to it.
    #[inline(always)]
    fn claim<'v>(
        self,
        rule: &Rule,
        argument: impl Fn(u32) -> Value<'v>,
        tally: &mut Tally,
    ) -> Result<Option<Claim>, Rejection> {
        let (limiter, engine) = (self.limiter, self.limiter.engine());
        let amount = |setting: &Setting, item| {
            let supplied = || match argument(item) {
                Value::Integer(amount) => i64::try_from(amount).ok(),
                _ => None,
            };
            setting.get(self.request).or_else(supplied).ok_or_else(|| Rejection::needs_request(limiter, rule))
        };
        if !engine.is_enabled(rule) || amount(&rule.when, WHEN)? == 0 {
            return Ok(None);
        }
        let mut key = engine.key();
        if let Err(placeholder) = self.fill(&mut key, rule, &argument, &mut tally.lacked_identity) {
            return without_key(limiter, rule, placeholder);
        }
        if limiter.exempts(&key) {
            return Ok(None);
        }
        let claim = engine.claim(rule, engine.counter(rule, &key), amount(&rule.max, MAX)?, amount(&rule.cost, COST)?);
        claim.map_err(|refusal| Rejection::refused(limiter, refusal))
    }
}

#[cold]
fn without_key(limiter: &Limiter, rule: &Rule, placeholder: &Placeholder) -> Result<Option<Claim>, Rejection> {
    let cause = format!(
        "The rate limit's `{placeholder}` has no value, and the request has no client address to stand in. On a unix socket, \
         set `trusted_proxies([\"unix\"])` and have the proxy send the address; in a test, use `Limiter::for_tests()`."
    );
    let rejection = Rejection::misconfigured(limiter, rule.name(), cause);
    if limiter.engine().is_shadow(rule) { Ok(None) } else { Err(rejection) }
}
