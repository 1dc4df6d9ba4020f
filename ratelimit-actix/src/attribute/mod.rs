//! What `#[rate_limit]` calls. As little as possible is generic, to keep builds quick.

pub(crate) mod constants;
pub(crate) mod field;

use std::{
    convert::Infallible,
    future::{Ready, ready},
    pin::Pin,
};

use actix_web::{FromRequest, HttpRequest, HttpResponse, Responder, dev::Payload};
use ratelimit_core::{Value, adapter::Site, grammar::item};

use crate::{
    Limiter, Rejection,
    boxing::unless_already,
    layer::Pending,
    limiter::warn_if_identity_came_late,
    request_key::Reader,
    tally::{Tally, outcome_of},
};

/// Links the handlers in a module to the rules that are written beside it.
pub trait Controller {
    /// The module's rules.
    fn site() -> &'static Site;
}

/// The site of a handler that has only its controller's rules.
pub static NO_RULES: Site = Site::new(&[], "", None);

/// Reads one item from the extracted arguments, by its number in `grammar::item`.
type Read<Early> = for<'a> fn(&'a Early, u32) -> Value<'a>;

/// The `read` of a handler whose rules name no argument.
pub fn no_arguments<Early>(_: &Early, _: u32) -> Value<'_> {
    Value::Missing
}

/// Names a handler's return type in a branch that is never taken.
pub fn never<T>() -> T {
    unreachable!()
}

/// Hides the type of a handler's body, so that an edit recompiles neither [`run`] nor actix's
/// generic code around it.
#[cfg(debug_assertions)]
pub fn box_in_debug<F: Future + 'static>(body: F) -> Pin<Box<dyn Future<Output = F::Output>>> {
    Box::pin(body)
}

/// A release build spares each request the allocation.
#[cfg(not(debug_assertions))]
#[inline(always)]
pub fn box_in_debug<F: Future + 'static>(body: F) -> F {
    body
}

/// The one argument of a limited handler. It lets [`run`] decide when each real one is extracted.
pub struct Gate {
    request: HttpRequest,
    payload: Payload,
}

impl FromRequest for Gate {
    type Error = Infallible;
    type Future = Ready<Result<Self, Infallible>>;

    #[inline]
    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        ready(Ok(Self { request: request.clone(), payload: payload.take() }))
    }
}

/// Runs a handler behind its rules. `Late` is a body that no rule names, and `Early` the rest.
pub async fn run<Early, Late, Handling>(
    gate: Gate,
    controllers: &'static [fn() -> &'static Site],
    own: &'static Site,
    read: Read<Early>,
    handler: fn(Early, Late) -> Handling,
    respond: fn(Handling::Output, &HttpRequest) -> HttpResponse,
) -> HttpResponse
where
    Early: FromRequest,
    Late: FromRequest,
    Handling: Future,
{
    let mut visit = Visit { gate, controllers, own, tally: Tally::default() };
    let mut response = match visit.enter(read).await {
        Ok((early, late)) => respond(handler(early, late).await, &visit.gate.request),
        Err(response) => unbox(response),
    };
    visit.leave(&mut response).await;
    response
}

#[inline]
#[allow(clippy::boxed_local, reason = "freeing the box here keeps that code out of every handler")]
fn unbox(response: Box<HttpResponse>) -> HttpResponse {
    *response
}

/// A `Responder`, with an error that suits a function which a controller took for a handler.
#[diagnostic::on_unimplemented(
    message = "a limited handler returns a `Responder`, and `{Self}` is not one",
    note = "if this function is not a handler, make it private or mark it `#[rate_limit(skip)]`"
)]
pub trait Respond {
    /// The response, as actix would make it.
    fn respond(self, request: &HttpRequest) -> HttpResponse;
}

#[diagnostic::do_not_recommend]
impl<R: Responder> Respond for R {
    #[inline]
    fn respond(self, request: &HttpRequest) -> HttpResponse {
        unless_already(self.respond_to(request), HttpResponse::map_into_boxed_body)
    }
}

struct Visit {
    gate: Gate,
    controllers: &'static [fn() -> &'static Site],
    own: &'static Site,
    tally: Tally,
}

type Arguments<'a> = &'a dyn Fn(u32) -> Value<'a>;

/// What is left to await after a refusal, or with a shared store. An admission in memory has none.
type Detour<'a> = Option<Pin<Box<dyn Future<Output = Entry<()>> + 'a>>>;

type Entry<T> = Result<T, Box<HttpResponse>>;

impl Visit {
    async fn enter<Early: FromRequest, Late: FromRequest>(&mut self, read: Read<Early>) -> Entry<(Early, Late)> {
        if let Some(detour) = self.check(0, None) {
            detour.await?;
        }
        let early =
            Early::from_request(&self.gate.request, &mut self.gate.payload).await.map_err(HttpResponse::from_error)?;
        if let Some(detour) = self.check(0, Some(&|item| read(&early, item))) {
            detour.await?;
        }
        let late =
            Late::from_request(&self.gate.request, &mut self.gate.payload).await.map_err(HttpResponse::from_error)?;
        Ok((early, late))
    }

    /// Checks the rules that need the arguments if they are given, and otherwise the others.
    fn check<'a>(&'a mut self, first_layer: usize, arguments: Option<Arguments<'a>>) -> Detour<'a> {
        for layer in first_layer..=self.controllers.len() {
            if let Some(pending) = self.check_layer(layer, arguments) {
                return Some(Box::pin(self.resume(layer, arguments, pending)));
            }
        }
        None
    }

    async fn resume<'a>(&'a mut self, layer: usize, arguments: Option<Arguments<'a>>, pending: Pending) -> Entry<()> {
        pending.decide(&self.gate.request, &mut self.tally).await?;
        match self.check(layer + 1, arguments) {
            Some(detour) => detour.await,
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn check_layer(&mut self, layer: usize, arguments: Option<Arguments<'_>>) -> Option<Pending> {
        let site = self.controllers.get(layer).map_or(self.own, |site| site());
        if site.specs().iter().all(|spec| spec.needs_arguments != arguments.is_some()) {
            return None;
        }
        let request = &self.gate.request;
        let limiter = Limiter::of(request);
        let rules = match site.rules() {
            Ok(rules) => rules,
            Err(error) => return Some(Pending::refusal(Rejection::misconfigured(limiter, "", error.to_string()))),
        };
        let numbered = (0..).zip(rules).zip(site.specs());
        let rules = numbered
            .filter(|(_, spec)| spec.needs_arguments == arguments.is_some())
            .map(|((index, rule), _)| (item::base(layer as u32, index), rule));
        let read = |item| arguments.map_or(Value::Missing, |arguments| arguments(item));
        Reader { limiter, request, routes: None }.check(rules, read, &mut self.tally)
    }

    async fn leave(&mut self, response: &mut HttpResponse) {
        if self.tally.must_await_settling() {
            Box::pin(self.tally.settle(outcome_of(response))).await;
        }
        self.tally.settle_now(|| outcome_of(response));
        if self.tally.lacked_identity {
            warn_if_identity_came_late(&self.gate.request);
        }
        self.tally.finish(response);
    }
}
