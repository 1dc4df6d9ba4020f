//! What `#[rate_limit]` calls. As little as possible is generic, to keep builds quick.

pub(crate) mod constants;
pub(crate) mod field;
mod visit;

use std::{
    convert::Infallible,
    future::{Ready, poll_fn, ready},
    pin::pin,
};

use actix_web::{FromRequest, HttpRequest, HttpResponse, Responder, dev::Payload};
use ratelimit_core::{Value, tables::Site};

use self::visit::{Read, Visit};
use crate::{boxing::already_boxed, surroundings::Surroundings};

/// Links the handlers in a module to the rules that are written beside it.
pub trait Controller {
    /// The module's rules.
    fn site() -> &'static Site;
}

/// The site of a handler that has only its controller's rules.
pub static NO_RULES: Site = Site::new(&[], "", None);

/// The `read` of a handler whose rules name no argument.
pub fn no_arguments<'a, Early>(_: &'a Early, _: usize, _: &mut dyn FnMut(Value<'_>)) -> Option<Value<'a>> {
    None
}

/// Names a handler's return type in a branch that is never taken.
pub fn never<T>() -> T {
    unreachable!()
}

/// Hides the type of a handler's body, so that an edit recompiles neither [`run`] nor actix's
/// generic code around it.
#[cfg(debug_assertions)]
pub fn box_in_debug<F: Future + 'static>(body: F) -> std::pin::Pin<Box<dyn Future<Output = F::Output>>> {
    Box::pin(body)
}

/// A release build spares each request the allocation.
#[cfg(not(debug_assertions))]
#[inline]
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
    Early: FromRequest + 'static,
    Late: FromRequest + 'static,
    Handling: Future,
{
    let Gate { request, payload } = gate;
    let mut visit = Visit::new(&request, payload, controllers, own);
    let mut surroundings = Surroundings::new();
    let mut serving = pin!(async {
        let mut response = match visit.enter(read).await {
            Ok((early, late)) => respond(handler(early, late).await, &request),
            Err(response) => unbox(response),
        };
        visit.leave(&mut response).await;
        response
    });
    poll_fn(|context| {
        let _entered = surroundings.enter();
        serving.as_mut().poll(context)
    })
    .await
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
        let mut response = Some(self.respond_to(request));
        match already_boxed(&mut response) {
            Some(boxed) => Option::take(boxed),
            None => response.map(HttpResponse::map_into_boxed_body),
        }
        .expect("the response is taken once")
    }
}
