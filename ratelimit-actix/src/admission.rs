//! What a guard or an attribute holds from its decision until the response passes back through.

use std::cell::Cell;

use actix_web::{Error, HttpRequest, HttpResponse};
use ratelimit_core::{Answer, Decision, Outcome, Pending, Permit, Refusal, Rule, Settled};

use crate::{
    Limiter, Meter, Rejection,
    headers::{self, HeaderStyle},
    outcome,
    routes::Routes,
    spare_permits::{self, BoxedPermit},
    subject::{RequestSubject, RuleArguments},
    surroundings,
    tail::Tail,
};

/// Whether a request may go on, or else the response that refuses it.
pub(crate) type Entry<T = ()> = Result<T, Box<HttpResponse>>;

#[derive(Default)]
pub(crate) struct Admission {
    permit: Option<BoxedPermit>,
    meter: Option<Meter>,
    style: HeaderStyle,
    lacked_identity: bool,
}

impl Admission {
    /// Decides one layer's rules at one step. A pending decision goes to [`record`](Self::record).
    #[inline]
    pub(crate) fn check<'r>(
        &mut self,
        (limiter, request): (&Limiter, &HttpRequest),
        routes: Option<&Routes>,
        rules: impl Iterator<Item = (&'r Rule, RuleArguments<'r>)>,
    ) -> Answer<Entry, Decision<'static>> {
        self.style = limiter.header_style();
        let lacked_identity = Cell::from_mut(&mut self.lacked_identity);
        let subject = |arguments| RequestSubject { limiter, request, routes, arguments, lacked_identity };
        let permit = self.permit.get_or_insert_with(|| spare_permits::take(limiter));
        match permit.decide(rules.map(|(rule, arguments)| (rule, subject(arguments)))) {
            Answer::Ready(result) => Answer::Ready(self.enter((limiter, request), result)),
            Answer::Pending(pending) => Answer::Pending(pending),
        }
    }

    pub(crate) fn record(&mut self, caller: (&Limiter, &HttpRequest), decision: Decision<'_>) -> Entry {
        let result = decision.map(|more| self.permit.get_or_insert_with(|| spare_permits::take(caller.0)).join(more));
        self.enter(caller, result)
    }

    /// Lets the request go on, or makes its refusal.
    #[inline]
    pub(crate) fn enter(&self, (limiter, request): (&Limiter, &HttpRequest), result: Result<(), Refusal>) -> Entry {
        result.map_err(|refusal| Box::new(limiter.reject(refusal).render(Some(request))))?;
        if let Some(wait) = self.permit.as_ref().and_then(|permit| permit.next_wait()) {
            surroundings::lengthen_wait(wait);
        }
        Ok(())
    }

    pub(crate) fn permit(&mut self) -> Option<&mut Permit<'static>> {
        self.permit.as_deref_mut()
    }

    /// Call before running anything that may extract a [`Meter`], so that a request has only one. When
    /// the result is dropped, also in a panic, the layer learns of it.
    #[inline]
    pub(crate) fn watch_for_meter(&mut self) -> Watching<'_> {
        self.meter.iter().for_each(surroundings::note_meter);
        Watching(&mut self.meter)
    }

    /// Call on the way out. It costs nothing unless a rule went without an identity.
    #[inline]
    pub(crate) fn warn_if_identity_came_late(&self, request: &HttpRequest) {
        if self.lacked_identity {
            Limiter::warn_if_identity_came_late(request);
        }
    }

    /// Settles by the response's outcome, and adds the headers. If settling is pending, its result
    /// goes to [`finish_settling`](Self::finish_settling), and this is called again.
    #[inline(always)]
    pub(crate) fn leave<B>(&mut self, response: &mut HttpResponse<B>) -> Option<Pending<Settled>> {
        if let Some(refusal) = surroundings::take_refusal().filter(|refusal| refusal.status == response.status()) {
            refusal.add_to(response);
        }
        let settling = self.settle(|| outcome::of_response(response));
        if let (None, Some(permit)) = (&settling, &self.permit) {
            headers::write(response.headers_mut(), self.style, permit.standings());
        }
        settling
    }

    /// The same for an error that an inner middleware returned, whose response is made later.
    pub(crate) fn leave_with_error(&mut self, error: &mut Error) -> Option<Pending<Settled>> {
        let status = error.as_response_error().status_code();
        let refusal = surroundings::take_refusal().filter(|refusal| refusal.status == status);
        let is_refusal = refusal.is_some() || error.as_error::<Rejection>().is_some();
        if let Some(refusal) = refusal {
            error.add_response_mapper(move |mut response| {
                refusal.add_to(&mut response);
                response
            });
        }
        self.settle(|| if is_refusal { Outcome::Neither } else { outcome::of_status(status) }).or_else(|| {
            let (style, standings): (_, Vec<_>) =
                (self.style, self.permit.iter().flat_map(|it| it.standings()).collect());
            error.add_response_mapper(move |mut response| {
                headers::write(response.headers_mut(), style, standings.iter().copied());
                response
            });
            None
        })
    }

    /// A store's failure has been logged, and changes no response.
    pub(crate) fn finish_settling(&mut self, settled: Settled) {
        self.permit.as_mut().map(|permit| permit.finish_settling(settled));
    }

    /// Whether something outlasts the response's head. Ask after leaving.
    #[inline]
    pub(crate) fn has_tail(&self) -> bool {
        self.permit.as_ref().is_some_and(|permit| self.meter.is_some() || permit.is_open())
    }

    /// Moves what outlasts the response's head into its body. The response waits for what is returned.
    pub(crate) fn follow(&mut self, response: &mut HttpResponse, is_head: bool) -> Option<Pending<()>> {
        Tail::new(self.permit.take()?, self.meter.take()).follow(response, is_head)
    }

    /// Settles before the response leaves, so that the client's next request sees the result.
    #[inline]
    fn settle(&mut self, outcome: impl FnOnce() -> Outcome) -> Option<Pending<Settled>> {
        self.permit.as_mut().filter(|permit| permit.is_open())?.start_settling(outcome())
    }
}

pub(crate) struct Watching<'a>(&'a mut Option<Meter>);

impl Drop for Watching<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(meter) = surroundings::meter() {
            self.0.get_or_insert(meter);
        }
    }
}

impl Drop for Admission {
    #[inline]
    fn drop(&mut self) {
        match (self.permit.take(), &self.meter) {
            (Some(permit), None) => spare_permits::put_back(permit),
            (Some(permit), Some(meter)) => meter.take_over(permit),
            (None, _) => {}
        }
    }
}
