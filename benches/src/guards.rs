//! The time that a guard or the attribute adds to a request, beside actix-governor and governor.

use std::{cell::RefCell, num::NonZeroU32, time::Duration};

use actix_governor::{Governor, GovernorConfigBuilder, PeerIpKeyExtractor};
use actix_web::{
    App, HttpResponse,
    http::header::HeaderName,
    test::TestRequest,
    web::{self, Data, Json},
};
use governor::{
    Quota, RateLimiter,
    clock::DefaultClock,
    middleware::{NoOpMiddleware, StateInformationMiddleware},
    state::keyed::DefaultKeyedStateStore,
};
use ratelimit_actix::{RateLimit, Rule, rate_limit};

use crate::{
    report::{self, Target},
    requests::{PLENTY, Timed, from, from_ipv6, limiter, ok},
};

const ROUNDS: usize = 41;

/// A limit with as many digits as real ones have. No client reaches it within its window.
const USUAL: u32 = 2000;

fn window(max: u32) -> Duration {
    if (USUAL..PLENTY / 4).contains(&max) { Duration::from_millis(500) } else { Duration::from_secs(60) }
}

pub(crate) fn guard(name: &str, max: u32, headers: bool) -> RateLimit {
    RateLimit::new(Rule::builder(name).max(max).window(window(max)).headers(headers).build())
}

fn peer_config(max: u32) -> GovernorConfigBuilder<PeerIpKeyExtractor, NoOpMiddleware> {
    GovernorConfigBuilder::default().const_period(window(max) / max).const_burst_size(max)
}

fn peer(max: u32) -> impl Fn() -> Governor<PeerIpKeyExtractor, NoOpMiddleware> {
    let config = peer_config(max).finish().unwrap();
    move || Governor::new(&config)
}

fn peer_with_headers(max: u32) -> impl Fn() -> Governor<PeerIpKeyExtractor, StateInformationMiddleware> {
    let config = peer_config(max).use_headers().finish().unwrap();
    move || Governor::new(&config)
}

/// `ours` and `peer` take a limit, and give a maker of apps that share their counters. Where an app
/// lands in memory moves its time by tens of nanoseconds, so each round makes new ones.
fn row<A: Fn() -> Timed, B: Fn() -> Timed>(
    (work, target, max): (&str, Target, u32),
    bare: impl Fn() -> Timed,
    ours: impl Fn(u32) -> A,
    peer: impl Fn(u32) -> B,
    request: fn(u32) -> TestRequest,
) {
    ours(5)().assert_admits_five(request);
    peer(5)().assert_admits_five(request);
    let (ours, peer, kept) = (ours(max), peer(max), RefCell::new(Vec::new()));
    let added = |make: &dyn Fn() -> Timed| {
        let (app, bare) = (make(), bare());
        let time = app.added(&bare, true, request);
        kept.borrow_mut().push((app, bare));
        time
    };
    report::compare(work, "ns", target, ROUNDS, || added(&ours), || added(&peer));
}

pub(crate) fn run() {
    report::header();
    let app = || App::new().route("/", web::get().to(ok));
    let bare = || Timed::new(app());
    let ours = |headers| {
        move |max| {
            let (limiter, guard) = (limiter().build().unwrap(), guard(&format!("app-{max}"), max, headers));
            move || Timed::new(app().app_data(limiter.clone()).wrap(guard.clone()))
        }
    };
    let plain = |max| {
        let peer = peer(max);
        move || Timed::new(app().wrap(peer()))
    };
    let with_headers = |max| {
        let peer = peer_with_headers(max);
        move || Timed::new(app().wrap(peer()))
    };
    let half = Target::AtMost(0.5);
    row(("Guard, `headers = false`; actix-governor", half, USUAL), bare, ours(false), plain, from);
    row(("Guard with headers; actix-governor", half, USUAL), bare, ours(true), with_headers, from);
    row(("Guard with ten-digit headers; actix-governor", Target::None, PLENTY), bare, ours(true), with_headers, from);
    row(("Guard with headers, IPv6; actix-governor", Target::None, USUAL), bare, ours(true), with_headers, from_ipv6);

    three_layers();
    attribute();
}

fn three_layers() {
    let resource = || web::resource("/").to(ok);
    let bare = || Timed::new(App::new().service(web::scope("").service(resource())));
    let ours = |max: u32| {
        let limiter = limiter().build().unwrap();
        move || {
            let layer = |name: &str, times: u32| guard(&format!("{name}-{max}"), max * times, true);
            let scope = web::scope("").wrap(layer("scope", 2)).service(resource().wrap(layer("resource", 1)));
            Timed::new(App::new().app_data(limiter.clone()).wrap(layer("app", 4)).service(scope))
        }
    };
    let peer = |max: u32| {
        let (outer, middle, inner) = (peer(max * 4), peer(max * 2), peer_with_headers(max));
        move || {
            Timed::new(
                App::new().wrap(outer()).service(web::scope("").wrap(middle()).service(resource().wrap(inner()))),
            )
        }
    };
    row(("Three layers with headers; actix-governor", Target::AtMost(0.5), USUAL), bare, ours, peer, from);
}

#[derive(serde::Deserialize)]
pub(crate) struct Reset {
    pub email: String,
}

pub(crate) fn reset_request(client: u32) -> TestRequest {
    from(client)
        .insert_header(("content-type", "application/json"))
        .set_payload(format!(r#"{{"email":"User{client}@example.com"}}"#))
}

pub(crate) async fn unlimited(_: Json<Reset>) -> HttpResponse {
    HttpResponse::Ok().finish()
}

#[rate_limit(key = "reset:<body.email>", max = USUAL, window = "500ms", headers = true)]
async fn usual(body: Json<Reset>) -> HttpResponse {
    HttpResponse::Ok().finish()
}

#[rate_limit(key = "reset:<body.email>", max = 5, window = "1m", headers = true)]
async fn five(body: Json<Reset>) -> HttpResponse {
    HttpResponse::Ok().finish()
}

type Keyed = RateLimiter<String, DefaultKeyedStateStore<String>, DefaultClock, StateInformationMiddleware>;

async fn by_hand(body: Json<Reset>, limiter: Data<Keyed>) -> HttpResponse {
    let Ok(state) = limiter.check_key(&format!("reset:{}", body.email.trim().to_lowercase())) else {
        return HttpResponse::TooManyRequests().finish();
    };
    let mut response = HttpResponse::Ok().finish();
    let headers = response.headers_mut();
    headers.insert(const { HeaderName::from_static("ratelimit-limit") }, state.quota().burst_size().get().into());
    headers.insert(const { HeaderName::from_static("ratelimit-remaining") }, state.remaining_burst_capacity().into());
    headers.insert(
        const { HeaderName::from_static("ratelimit-reset") },
        state.quota().burst_size_replenished_in().as_secs().into(),
    );
    response
}

fn attribute() {
    let bare = || Timed::new(App::new().route("/", web::to(unlimited)));
    let ours = |max| {
        let limiter = limiter().build().unwrap();
        move || {
            Timed::new(
                App::new().app_data(limiter.clone()).route("/", if max == 5 { web::to(five) } else { web::to(usual) }),
            )
        }
    };
    let peer = |max| {
        let quota = Quota::with_period(window(max) / max).unwrap().allow_burst(NonZeroU32::new(max).unwrap());
        let limiter: Data<Keyed> = Data::new(RateLimiter::keyed(quota).with_middleware());
        move || Timed::new(App::new().app_data(limiter.clone()).route("/", web::to(by_hand)))
    };
    let work = "Attribute, `<body.email>`; governor in the handler";
    row((work, Target::AtMost(0.5), USUAL), bare, ours, peer, reset_request);
}
