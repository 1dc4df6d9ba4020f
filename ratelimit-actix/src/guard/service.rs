//! A request's way through a guard. An admission in memory boxes no future.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use actix_web::{
    Error,
    body::MessageBody,
    dev::{Service, ServiceRequest, ServiceResponse, forward_ready},
};
use pin_project_lite::pin_project;
use ratelimit_core::{Outcome, Value};

use super::RateLimit;
use crate::{
    Limiter,
    boxing::unless_already,
    layer::Pending,
    limiter::warn_if_identity_came_late,
    request_key::Reader,
    routes::Routes,
    tally::{Tally, outcome_of, outcome_of_error},
};

type Reply = Result<ServiceResponse, Error>;

/// The service that [`RateLimit`] wraps around another.
#[derive(Debug)]
pub struct Guarded<S> {
    pub(super) guard: RateLimit,
    pub(super) service: Rc<S>,
    pub(super) routes: Routes,
}

impl<S, B> Service<ServiceRequest> for Guarded<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = Passage<S::Future>;

    forward_ready!(service);

    #[inline]
    fn call(&self, request: ServiceRequest) -> Self::Future {
        let mut tally = Tally::default();
        match self.guard.check(&request, &self.routes, &mut tally) {
            None => Passage { state: State::Admitted { inner: self.service.call(request), tally } },
            Some(pending) => Passage {
                state: State::Detour { reply: Box::pin(detour(self.service.clone(), request, pending, tally)) },
            },
        }
    }
}

impl RateLimit {
    fn check(&self, request: &ServiceRequest, routes: &Routes, tally: &mut Tally) -> Option<Pending> {
        if self.lets_through(request) {
            return None;
        }
        let request = request.request();
        let reader = Reader { limiter: Limiter::of(request), request, routes: Some(routes) };
        let pending = reader.check(self.rules.iter().map(|rule| (0, rule)), |_| Value::Missing, tally);
        if pending.is_none() {
            tally.pass_on(request);
        }
        pending
    }
}

async fn detour<S, B>(service: Rc<S>, request: ServiceRequest, pending: Pending, mut tally: Tally) -> Reply
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
    B: MessageBody + 'static,
{
    if let Err(mut response) = pending.decide(request.request(), &mut tally).await {
        tally.finish(&mut response);
        return Ok(request.into_response(*response));
    }
    tally.pass_on(request.request());
    let mut result = service.call(request).await;
    if tally.must_await_settling() {
        tally.settle(outcome(&result)).await;
    }
    leave(&mut result, &mut tally);
    unless_already(result, |result| result.map(ServiceResponse::map_into_boxed_body))
}

fn outcome<B>(result: &Result<ServiceResponse<B>, Error>) -> Outcome {
    result.as_ref().map_or_else(outcome_of_error, |response| outcome_of(response.response()))
}

/// Works in place: each move of a response costs about as much as the decision's lock.
#[inline(always)]
fn leave<B: 'static>(result: &mut Result<ServiceResponse<B>, Error>, tally: &mut Tally) {
    tally.settle_now(|| outcome(result));
    match result {
        Ok(response) => {
            if tally.lacked_identity {
                warn_if_identity_came_late(response.request());
            }
            tally.finish(response.response_mut());
        }
        Err(error) => tally.finish_error(error),
    }
}

pin_project! {
    /// The future of [`Guarded`].
    pub struct Passage<F> {
        #[pin]
        state: State<F>,
    }
}

pin_project! {
    #[project = Projection]
    enum State<F> {
        Admitted { #[pin] inner: F, tally: Tally },
        Detour { reply: Pin<Box<dyn Future<Output = Reply>>> },
    }
}

impl<F, B> Future for Passage<F>
where
    F: Future<Output = Result<ServiceResponse<B>, Error>>,
    B: MessageBody + 'static,
{
    type Output = Reply;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Reply> {
        match self.project().state.project() {
            Projection::Admitted { inner, tally } => {
                let mut poll = inner.poll(context);
                if let Poll::Ready(result) = &mut poll {
                    leave(result, tally);
                }
                unless_already(poll, |poll| poll.map_ok(ServiceResponse::map_into_boxed_body))
            }
            Projection::Detour { reply } => reply.as_mut().poll(context),
        }
    }
}
