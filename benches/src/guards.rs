//! The time that a guard or the attribute adds to a request, beside actix-governor and governor.

use std::{num::NonZeroU32, time::Duration};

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
    requests::{PLENTY, Timed, from, limiter, ok},
};

const ROUNDS: usize = 21;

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

fn peer(max: u32) -> Governor<PeerIpKeyExtractor, NoOpMiddleware> {
    Governor::new(&peer_config(max).finish().unwrap())
}

fn peer_with_headers(max: u32) -> Governor<PeerIpKeyExtractor, StateInformationMiddleware> {
    Governor::new(&peer_config(max).use_headers().finish().unwrap())
}

fn row(
    work: &str,
    target: f64,
    bare: &Timed,
    ours: impl Fn(u32) -> Timed,
    peer: impl Fn(u32) -> Timed,
    request: fn(u32) -> TestRequest,
) {
    ours(5).assert_admits_five(request);
    peer(5).assert_admits_five(request);
    let (ours, peer) = (ours(USUAL), peer(USUAL));
    report::compare(
        work,
        "ns",
        Target::AtMost(target),
        ROUNDS,
        || ours.added(bare, true, request),
        || peer.added(bare, true, request),
    );
}

pub(crate) fn run() {
    report::header();
    let app = || App::new().route("/", web::get().to(ok));
    let limited = || app().app_data(limiter().build().unwrap());
    let bare = Timed::new(app());
    let ours = |headers| move |max| Timed::new(limited().wrap(guard(&format!("app-{max}"), max, headers)));
    row(
        "Guard, `headers = false`; actix-governor",
        0.5,
        &bare,
        ours(false),
        |max| Timed::new(app().wrap(peer(max))),
        from,
    );
    row(
        "Guard with headers; actix-governor",
        0.5,
        &bare,
        ours(true),
        |max| Timed::new(app().wrap(peer_with_headers(max))),
        from,
    );

    let (large, large_peer) = (ours(true)(PLENTY), Timed::new(app().wrap(peer_with_headers(PLENTY))));
    let work = "Guard with ten-digit headers; actix-governor";
    report::compare(
        work,
        "ns",
        Target::None,
        ROUNDS,
        || large.added(&bare, true, from),
        || large_peer.added(&bare, true, from),
    );

    three_layers();
    attribute();
}

fn three_layers() {
    let resource = || web::resource("/").to(ok);
    let bare = Timed::new(App::new().service(web::scope("").service(resource())));
    let ours =
        |max: u32| {
            let scope = web::scope("")
                .wrap(guard(&format!("scope-{max}"), max * 2, true))
                .service(resource().wrap(guard(&format!("resource-{max}"), max, true)));
            Timed::new(
                App::new()
                    .app_data(limiter().build().unwrap())
                    .wrap(guard(&format!("app-{max}"), max * 4, true))
                    .service(scope),
            )
        };
    let peer = |max: u32| {
        let scope = web::scope("").wrap(peer(max * 2)).service(resource().wrap(peer_with_headers(max)));
        Timed::new(App::new().wrap(peer(max * 4)).service(scope))
    };
    row("Three layers with headers; actix-governor", 0.4, &bare, ours, peer, from);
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

#[rate_limit(key = "reset:<body.email>", max = USUAL, window = "500ms")]
async fn usual(body: Json<Reset>) -> HttpResponse {
    HttpResponse::Ok().finish()
}

#[rate_limit(key = "reset:<body.email>", max = 5, window = "1m")]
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
    let bare = Timed::new(App::new().route("/", web::to(unlimited)));
    let ours = |max| {
        Timed::new(
            App::new()
                .app_data(limiter().build().unwrap())
                .route("/", if max == 5 { web::to(five) } else { web::to(usual) }),
        )
    };
    let peer = |max| {
        let limiter: Keyed = RateLimiter::keyed(
            Quota::with_period(window(max) / max).unwrap().allow_burst(NonZeroU32::new(max).unwrap()),
        )
        .with_middleware();
        Timed::new(App::new().app_data(Data::new(limiter)).route("/", web::to(by_hand)))
    };
    row("Attribute, `<body.email>`; governor in the handler", 0.5, &bare, ours, peer, reset_request);
}
