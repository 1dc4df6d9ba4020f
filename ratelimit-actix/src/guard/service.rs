//! A request's way through a guard. An admission in memory boxes no future.

use std::{
    future::ready,
    mem,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use actix_web::{
    Error, HttpResponse,
    body::MessageBody,
    dev::{Service, ServiceRequest, ServiceResponse, forward_ready},
    http::Method,
};
use pin_project_lite::pin_project;
use ratelimit_core::{Answer, Decision, Pending, Settled};

use super::RateLimit;
use crate::{
    Limiter,
    admission::{Admission, Entry},
    boxing::already_boxed,
    routes::Routes,
    subject::RuleArguments,
    surroundings::Surroundings,
};

type Reply<B = actix_web::body::BoxBody> = Result<ServiceResponse<B>, Error>;
type BoxedReply = Pin<Box<dyn Future<Output = Reply>>>;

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
    type Future = GuardFuture<S::Future>;

    forward_ready!(service);

    #[inline]
    fn call(&self, request: ServiceRequest) -> Self::Future {
        let (mut surroundings, mut admission) = (Surroundings::new(), Admission::default());
        let entered = surroundings.enter();
        let reply = match self.guard.check(&request, &self.routes, &mut admission) {
            Answer::Ready(Ok(())) => {
                let inner = self.service.call(request);
                drop((admission.watch_for_meter(), entered));
                return GuardFuture { state: State::Admitted { inner }, admission, surroundings };
            }
            Answer::Ready(Err(refusal)) => refuse(request, refusal),
            Answer::Pending(pending) => proceed_later(self.service.clone(), request, pending, &mut admission),
        };
        drop(entered);
        GuardFuture { state: State::Boxed { reply }, admission, surroundings }
    }
}

impl RateLimit {
    fn check(
        &self,
        request: &ServiceRequest,
        routes: &Routes,
        admission: &mut Admission,
    ) -> Answer<Entry, Decision<'static>> {
        if self.lets_through(|| request.match_info().as_str()) {
            return Answer::Ready(Ok(()));
        }
        let (request, rules) = (request.request(), self.rules.iter().map(|rule| (rule, RuleArguments::NONE)));
        admission.check((Limiter::of(request), request), Some(routes), rules)
    }
}

#[cold]
#[allow(clippy::boxed_local, reason = "freeing the box here keeps that code off an admitted request's way")]
fn refuse(request: ServiceRequest, refusal: Box<HttpResponse>) -> BoxedReply {
    Box::pin(ready(Ok(request.into_response(*refusal))))
}

#[cold]
fn proceed_later<S, B>(
    service: Rc<S>,
    request: ServiceRequest,
    pending: Pending<Decision<'static>>,
    admission: &mut Admission,
) -> BoxedReply
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    let mut admission = mem::take(admission);
    Box::pin(async move {
        let decision = pending.await;
        if let Err(refusal) = admission.record((Limiter::of(request.request()), request.request()), decision) {
            return Ok(request.into_response(*refusal));
        }
        let state = State::Admitted { inner: service.call(request) };
        GuardFuture { state, admission, surroundings: Surroundings::new() }.await
    })
}

pin_project! {
    /// The response of [`Guarded`], while it is on its way.
    pub struct GuardFuture<F> {
        #[pin]
        state: State<F>,
        admission: Admission,
        surroundings: Surroundings,
    }
}

pin_project! {
    #[project = Projection]
    enum State<F> {
        Admitted { #[pin] inner: F },
        /// A refusal, or a wait for a shared store.
        Boxed { reply: BoxedReply },
    }
}

impl<F: Future<Output = Reply<B>>, B: MessageBody + 'static> Future for GuardFuture<F> {
    type Output = Reply;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Reply> {
        let mut this = self.project();
        let _entered = this.surroundings.enter();
        let mut poll = match this.state.as_mut().project() {
            Projection::Admitted { inner } => {
                let _watching = this.admission.watch_for_meter();
                inner.poll(context)
            }
            Projection::Boxed { reply } => return reply.as_mut().poll(context),
        };
        if let Poll::Ready(reply) = &mut poll
            && let settling = leave(this.admission, reply)
            && (settling.is_some() || this.admission.has_tail())
            && let Poll::Ready(reply) = mem::replace(&mut poll, Poll::Pending)
        {
            let mut reply = Box::pin(leave_later(mem::take(this.admission), reply, settling));
            let poll = reply.as_mut().poll(context);
            this.state.set(State::Boxed { reply });
            return poll;
        }
        match already_boxed(&mut poll) {
            Some(boxed) => mem::replace(boxed, Poll::Pending),
            None => poll.map_ok(ServiceResponse::map_into_boxed_body),
        }
    }
}

async fn leave_later<B: MessageBody + 'static>(
    mut admission: Admission,
    mut reply: Reply<B>,
    settling: Option<Pending<Settled>>,
) -> Reply {
    if let Some(settling) = settling {
        admission.finish_settling(settling.await);
        leave(&mut admission, &mut reply);
    }
    let mut response = reply?.map_into_boxed_body();
    let is_head = response.request().method() == Method::HEAD;
    if let Some(finishing) = admission.has_tail().then(|| admission.follow(response.response_mut(), is_head)).flatten()
    {
        finishing.await;
    }
    Ok(response)
}

/// Works in place, since each move of a response costs about as much as the decision's lock.
#[inline(always)]
fn leave<B>(admission: &mut Admission, reply: &mut Reply<B>) -> Option<Pending<Settled>> {
    match reply {
        Ok(response) => {
            admission.warn_if_identity_came_late(response.request());
            admission.leave(response.response_mut())
        }
        Err(error) => admission.leave_with_error(error),
    }
}
