//! A request's way through a guard. With the memory store, no future is boxed.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use actix_web::{
    Error,
    body::EitherBody,
    dev::{Service, ServiceRequest, ServiceResponse, forward_ready},
};
use pin_project_lite::pin_project;
use ratelimit_core::{Outcome, Value};

use super::RateLimit;
use crate::{
    Limiter, Rejection,
    layer::Pending,
    limiter::warn_if_identity_came_late,
    request_key::Reader,
    tally::{Tally, outcome_of, outcome_of_error},
};

type Reply<B> = Result<ServiceResponse<EitherBody<B>>, Error>;

/// The service that [`RateLimit`] wraps around another.
#[derive(Debug)]
pub struct Guarded<S> {
    pub(super) guard: RateLimit,
    pub(super) service: Rc<S>,
}

impl<S, B> Service<ServiceRequest> for Guarded<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Future = Passage<S::Future, B>;

    forward_ready!(service);

    #[inline]
    fn call(&self, request: ServiceRequest) -> Self::Future {
        let mut tally = Tally::default();
        let state = match self.guard.check(&request, &mut tally) {
            Ok(None) => State::Admitted { inner: self.service.call(request), tally },
            Ok(Some(pending)) => {
                State::Awaiting { reply: Box::pin(await_store(self.service.clone(), request, pending, tally)) }
            }
            Err(rejection) => State::Refused { response: Some(refuse(request, rejection, &tally)) },
        };
        Passage { state }
    }
}

impl RateLimit {
    fn check(&self, request: &ServiceRequest, tally: &mut Tally) -> Result<Option<Pending>, Rejection> {
        if self.lets_through(request) {
            return Ok(None);
        }
        let request = request.request();
        let reader = Reader { limiter: Limiter::of(request), request, is_routed: false };
        let pending = reader.check(self.rules.iter().map(|rule| (0, rule)), |_| Value::Missing, tally)?;
        tally.pass_on(request);
        Ok(pending)
    }
}

async fn await_store<S, B>(service: Rc<S>, request: ServiceRequest, pending: Pending, mut tally: Tally) -> Reply<B>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
{
    if let Err(rejection) = pending.decide(Limiter::of(request.request()), &mut tally).await {
        return Ok(refuse(request, rejection, &tally).map_into_right_body());
    }
    tally.pass_on(request.request());
    let result = service.call(request).await;
    if tally.must_await_settling() {
        tally.settle(outcome(&result)).await;
    }
    leave(result, &mut tally)
}

fn refuse(request: ServiceRequest, rejection: Rejection, tally: &Tally) -> ServiceResponse {
    let mut response = tally.refuse(request.request(), rejection);
    tally.finish(&mut response);
    request.into_response(response)
}

fn outcome<B>(result: &Result<ServiceResponse<B>, Error>) -> Outcome {
    result.as_ref().map_or_else(outcome_of_error, |response| outcome_of(response.response()))
}

#[inline(always)]
fn leave<B>(result: Result<ServiceResponse<B>, Error>, tally: &mut Tally) -> Reply<B> {
    tally.settle_now(|| outcome(&result));
    match result {
        Ok(mut response) => {
            if tally.lacked_identity {
                warn_if_identity_came_late(response.request());
            }
            tally.finish(response.response_mut());
            Ok(response.map_into_left_body())
        }
        Err(error) => Err(std::mem::take(tally).finish_error(error)),
    }
}

pin_project! {
    /// The future of [`Guarded`].
    pub struct Passage<F, B> {
        #[pin]
        state: State<F, B>,
    }
}

pin_project! {
    #[project = Projection]
    enum State<F, B> {
        Admitted { #[pin] inner: F, tally: Tally },
        Awaiting { reply: Pin<Box<dyn Future<Output = Reply<B>>>> },
        Refused { response: Option<ServiceResponse> },
    }
}

impl<F, B> Future for Passage<F, B>
where
    F: Future<Output = Result<ServiceResponse<B>, Error>>,
{
    type Output = Reply<B>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Reply<B>> {
        match self.project().state.project() {
            Projection::Admitted { inner, tally } => Poll::Ready(leave(ready!(inner.poll(context)), tally)),
            Projection::Awaiting { reply } => reply.as_mut().poll(context),
            Projection::Refused { response } => {
                response.take().map_or(Poll::Pending, |response| Poll::Ready(Ok(response.map_into_right_body())))
            }
        }
    }
}
