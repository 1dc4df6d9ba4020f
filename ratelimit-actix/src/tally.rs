//! What one layer remembers about a request, until its response passes back through.

use std::time::Duration;

use actix_web::{Error, HttpMessage as _, HttpRequest, HttpResponse, http::StatusCode};
use ratelimit_core::{
    Outcome,
    adapter::{Claim, Ruling, Ticket},
    store::{Micros, Verdict},
};
use smallvec::SmallVec;

use crate::{Limiter, Rejection, headers::Stamp};

#[derive(Default)]
pub(crate) struct Tally {
    stamp: Stamp,
    /// The longest wait among the rules that this request found or left exhausted.
    wait: Micros,
    unsettled: Option<Box<Unsettled>>,
    pub lacked_identity: bool,
}

/// Charges that depend on the outcome. Dropped early, by a hang-up or a panic, it keeps them.
struct Unsettled {
    limiter: Limiter,
    tickets: SmallVec<[(Ticket, Verdict); 1]>,
}

impl Drop for Unsettled {
    fn drop(&mut self) {
        self.tickets.iter().for_each(|(ticket, _)| self.limiter.engine().abandon(ticket));
    }
}

/// An outer layer's wait, in the request's extensions. Few requests have one, so few pay for it.
struct OuterWait(Micros);

impl Tally {
    #[inline(always)]
    pub(crate) fn record(&mut self, limiter: &Limiter, claim: &Claim, ruling: &Ruling) {
        let verdict = &ruling.verdict;
        // A charge that a later refusal refunds leaves nothing exhausted.
        if verdict.wait > self.wait
            && !claim.terms.shadow
            && (!verdict.fits || (claim.terms.cost > 0 && !claim.is_refunded_on_refusal()))
        {
            self.wait = verdict.wait;
        }
        if claim.depends_on_outcome()
            && let Some(ticket) = Ticket::new(claim, ruling)
        {
            return self.hold(limiter, ticket, *verdict);
        }
        self.show(limiter, claim, verdict);
    }

    #[inline(always)]
    pub(crate) fn show(&mut self, limiter: &Limiter, claim: &Claim, verdict: &Verdict) {
        self.stamp.add(limiter.header_style(), claim, verdict);
    }

    fn hold(&mut self, limiter: &Limiter, ticket: Ticket, verdict: Verdict) {
        let unsettled = || Box::new(Unsettled { limiter: limiter.clone(), tickets: SmallVec::new() });
        self.unsettled.get_or_insert_with(unsettled).tickets.push((ticket, verdict));
    }

    /// Tells the layers further in about a rule that this one left exhausted.
    #[inline]
    pub(crate) fn pass_on(&self, request: &HttpRequest) {
        if self.wait > 0 {
            let wait = self.wait_over_layers(request);
            request.extensions_mut().insert(OuterWait(wait));
        }
    }

    fn wait_over_layers(&self, request: &HttpRequest) -> Micros {
        request.extensions().get::<OuterWait>().map_or(0, |outer| outer.0).max(self.wait)
    }

    pub(crate) fn refuse(&self, request: &HttpRequest, rejection: Rejection) -> HttpResponse {
        rejection.waiting_at_least(Duration::from_micros(self.wait_over_layers(request))).render(Some(request))
    }

    /// Whether settling means awaiting a shared store.
    #[inline]
    pub(crate) fn must_await_settling(&self) -> bool {
        self.unsettled.as_ref().is_some_and(|unsettled| !unsettled.limiter.engine().is_synchronous())
    }

    /// Settles in memory. `outcome` is only asked for if a rule depends on it.
    #[inline]
    pub(crate) fn settle_now(&mut self, outcome: impl FnOnce() -> Outcome) {
        if let Some(mut unsettled) = self.unsettled.take() {
            self.settle_in_memory(&mut unsettled, outcome());
        }
    }

    fn settle_in_memory(&mut self, unsettled: &mut Unsettled, outcome: Outcome) {
        while let Some((ticket, charged)) = unsettled.tickets.pop() {
            let limiter = &unsettled.limiter;
            let settled = ticket.settlement(outcome).map(|settlement| limiter.engine().settle_now(&ticket, settlement));
            self.stamp.add(limiter.header_style(), ticket.claim(), &settled.unwrap_or(charged));
        }
    }

    /// Settles before the response leaves, so that the client's next request sees the result.
    pub(crate) async fn settle(&mut self, outcome: Outcome) {
        let Some(mut unsettled) = self.unsettled.take() else { return };
        while let Some((ticket, mut verdict)) = unsettled.tickets.pop() {
            let limiter = &unsettled.limiter;
            if let Some(settlement) = ticket.settlement(outcome) {
                verdict = limiter.engine().settle(&ticket, settlement).await.unwrap_or(verdict);
            }
            self.stamp.add(limiter.header_style(), ticket.claim(), &verdict);
        }
    }

    #[inline]
    pub(crate) fn finish<B: 'static>(&self, response: &mut HttpResponse<B>) {
        if self.wait > 0 {
            Rejection::lengthen_wait(response, Duration::from_micros(self.wait));
        }
        self.stamp.apply(response.headers_mut());
    }

    pub(crate) fn finish_error(&mut self, error: &mut Error) {
        let tally = std::mem::take(self);
        error.add_response_mapper(move |mut response| {
            tally.finish(&mut response);
            response
        });
    }
}

pub(crate) fn outcome_of<B>(response: &HttpResponse<B>) -> Outcome {
    response.extensions().get().copied().unwrap_or_else(|| outcome_of_status(response.status()))
}

pub(crate) fn outcome_of_error(error: &Error) -> Outcome {
    match error.as_error::<Rejection>() {
        Some(_) => Outcome::Neither,
        None => outcome_of_status(error.as_response_error().status_code()),
    }
}

fn outcome_of_status(status: StatusCode) -> Outcome {
    match status.as_u16() {
        200..300 => Outcome::Success,
        500..600 => Outcome::Neither,
        _ => Outcome::Failure,
    }
}
