//! `limiter.check`.

use std::{net::IpAddr, time::Duration};

use actix_web::{
    App, HttpRequest, HttpResponse, ResponseError,
    body::BoxBody,
    dev::{ServiceRequest, ServiceResponse},
    http::StatusCode,
    middleware::{Next, from_fn},
    web,
};
use ratelimit_actix::{Identity, Limiter, Outcome, Permit, RateLimit, Reason, Rejection, rate_limit, rule};

use crate::{
    guarded,
    support::app::{get, seconds, start},
};

#[actix_web::test]
async fn a_question_mark_gives_the_same_429_as_a_guard() {
    async fn handler(request: HttpRequest) -> Result<&'static str, Rejection> {
        let limiter = Limiter::of(&request);
        limiter
            .check(&rule!(name = "direct", key = "<ip>", max = 1, window = "1m"), limiter.client_ip(&request))
            .await?;
        Ok("ok")
    }

    let guard = RateLimit::new([rule!(name = "around-direct", max = 3, window = "1h")]);
    let client = start(App::new().app_data(Limiter::for_tests().0).wrap(guard).default_service(web::to(handler))).await;
    assert_eq!(client.send(get("/")).await.status, 200);
    let reply = client.send(get("/")).await;
    assert_eq!((reply.status, reply.retry_after(), reply.limits()), (429, Some(60), Some([1, 0, 60])));
    assert_eq!(reply.header("content-type"), Some("application/problem+json"));
    assert_eq!(client.send(get("/")).await.retry_after(), Some(3600));
}

#[actix_web::test]
async fn its_refusal_covers_the_wait_of_every_layer_around_it() {
    async fn check(limiter: &Limiter) -> Result<(), Rejection> {
        limiter.check(&rule!(name = "innermost", key = "<id>", max = 1, window = "1m"), 1).await.map(drop)
    }

    #[rate_limit(max = 2, window = "1h")]
    async fn in_handler(request: HttpRequest) -> Result<&'static str, Rejection> {
        check(Limiter::of(&request)).await.map(|()| "ok")
    }

    async fn by_hand(request: HttpRequest) -> HttpResponse {
        check(Limiter::of(&request)).await.map_or_else(|it| it.error_response(), |()| HttpResponse::Ok().finish())
    }

    async fn in_middleware(request: ServiceRequest, next: Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
        check(Limiter::of(request.request())).await?;
        next.call(request).await
    }

    let custom = || Limiter::builder().on_reject(|_, _| HttpResponse::TooManyRequests().body("Later."));
    for path in ["/handler", "/by-hand", "/middleware"] {
        for (builder, ending) in [(Limiter::builder(), "\"retry_after\":86400}"), (custom(), "Later.")] {
            let app = App::new()
                .app_data(builder.build_for_tests().0)
                .wrap(RateLimit::new([rule!(name = "outermost", max = 2, window = "1d")]))
                .route("/handler", web::to(in_handler))
                .route("/by-hand", web::to(by_hand))
                .service(web::resource("/middleware").wrap(from_fn(in_middleware)).to(HttpResponse::Ok));
            let client = start(app).await;
            assert_eq!(client.send(get(path)).await.status, 200);
            let reply = client.send(get(path)).await;
            assert_eq!(reply.retry_after(), Some(86_400), "{path}");
            assert!(reply.body.ends_with(ending), "{path}: {}", reply.body);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_can_be_spawned_and_never_overshoot_across_threads() {
    let limiter = Limiter::for_tests().0;
    let call = |_| {
        let limiter = limiter.clone();
        tokio::spawn(async move {
            let permit = limiter
                .check(&rule!(name = "spawned", key = "<job>:<id>", max = 5, window = "1h"), ("mail", 7))
                .await
                .ok()?;
            let used = limiter.peek("spawned", ["mail", "7"]).await.unwrap().used;
            assert!((5 - permit.remaining().unwrap()..=5).contains(&used), "{used}");
            Some(permit.into_owned())
        })
    };
    let permits = futures_util::future::join_all((0..200).map(call)).await;
    assert_eq!(permits.into_iter().filter_map(Result::unwrap).count(), 5);
}

#[actix_web::test]
async fn a_refund_takes_back_that_very_hit() {
    let ((limiter, clock), rule) =
        (Limiter::for_tests(), rule!(name = "refunded", key = "<id>", max = 2, window = "1m"));
    let early = limiter.check(&rule, 1).await.unwrap();
    clock.advance(seconds(50));
    limiter.check(&rule, 1).await.unwrap();
    early.refund().await.unwrap();
    limiter.check(&rule, 1).await.unwrap();
    clock.advance(seconds(10));
    assert_eq!(limiter.check(&rule, 1).await.unwrap_err().retry_after(), Some(seconds(50)));
}

#[actix_web::test]
async fn settling_or_dropping_a_permit_applies_the_rules_policy() {
    let (limiter, _) = Limiter::for_tests();
    let rule = rule!(name = "settled", key = "<email>", max = 2, window = "1m", count = "failures", block = "1h");
    for outcome in [Outcome::Success, Outcome::Neither, Outcome::Failure] {
        limiter.check(&rule, "ann").await.unwrap().settle(outcome).await.unwrap();
    }
    drop(limiter.check(&rule, "ann").await.unwrap());
    assert_eq!(limiter.check(&rule, "ann").await.unwrap_err().retry_after(), Some(seconds(60)));
    for _ in 0..2 {
        limiter.check(&rule, "bob").await.unwrap().settle(Outcome::Failure).await.unwrap();
    }
    assert_eq!(limiter.check(&rule, "bob").await.unwrap_err().retry_after(), Some(seconds(3600)));
}

#[actix_web::test]
async fn a_call_shares_counters_with_a_guard_of_the_same_rule() {
    let rule = rule!(name = "shared-with-call", max = 3, window = "1m");
    let (client, limiter, _) = guarded(Limiter::builder(), [rule.clone()]).await;
    client.send(get("/")).await;
    assert_eq!(limiter.check(&rule, IpAddr::from([203, 0, 113, 1])).await.unwrap().remaining(), Some(1));
    assert_eq!(limiter.check(&rule, limiter.client(&get("/").to_http_request())).await.unwrap().remaining(), Some(0));
    assert_eq!(limiter.check(&rule, Identity::user(7)).await.unwrap().remaining(), Some(2));
    assert_eq!(limiter.check(&rule, 7).await.unwrap().remaining(), Some(1));
}

#[actix_web::test]
async fn unusable_values_are_a_503_that_names_the_cause_and_not_the_value() {
    let (limiter, _) = Limiter::for_tests();
    let (pair, client) = (
        rule!(name = "pair", key = "<ip>:<email>", max = 1, window = "1m"),
        rule!(name = "whoever", max = 1, window = "1m"),
    );
    let cases = [
        (limiter.check(&pair, "secret").await, "takes 2 value(s), not 1"),
        (limiter.check(&pair, ("secret", "a")).await, "is not an IP address"),
        (limiter.check(&pair, ("1.1.1.1", " ")).await, "`<email>` is missing or empty"),
        (limiter.check(&pair, (None::<IpAddr>, "secret")).await, "`<ip>` is missing or empty"),
        (limiter.check(&client, "1.1.1.1").await, "an address or a user"),
    ];
    for (result, cause) in cases {
        let rejection = result.unwrap_err();
        assert_eq!((rejection.reason(), rejection.status().as_u16()), (Reason::Misconfigured, 503));
        assert!(rejection.to_string().contains(cause) && !rejection.to_string().contains("secret"), "{rejection}");
    }
}

#[actix_web::test]
async fn closures_need_the_request_or_a_value_in_their_place() {
    let (limiter, _) = Limiter::for_tests();
    let window = Duration::from_secs(60);
    let rule = rule!(name = "closure", key = "global", max = |request| request.path().len(), window = window);
    assert_eq!(limiter.check(&rule, ()).await.unwrap_err().reason(), Reason::Misconfigured);
    assert_eq!(limiter.check(&rule, ()).request(&get("/four").to_http_request()).await.unwrap().remaining(), Some(4));
    assert_eq!(limiter.check(&rule, ()).max(10).cost(3).await.unwrap().remaining(), Some(6));
}

#[actix_web::test]
async fn text_has_one_counter_whether_it_is_a_string_or_prints_as_one() {
    let (limiter, mut rng) = (Limiter::for_tests().0, fastrand::Rng::with_seed(1));
    let folded = rule!(name = "text-folded", key = "<text>", max = 9, window = "1h");
    let exact = rule!(name = "text-exact", key = "<text|exact>", max = 9, window = "1h");
    let remaining = |permit: Result<Permit<'_>, Rejection>| permit.unwrap().remaining().unwrap();
    for length in 2..300 {
        // The neighbours of both ranges of letters must stay as they are.
        let mut text: String = (1..length).map(|_| char::from(rng.choice(*b"@AMZ[`amz{ 0\0").unwrap())).collect();
        text.insert(0, 'Q');
        if length % 5 == 0 {
            text.insert(rng.usize(1..length), 'É');
        }
        for rule in [&folded, &exact] {
            assert_eq!(remaining(limiter.check(rule, &text).await), 8, "{text:?}");
            assert_eq!(remaining(limiter.check(rule, format_args!("{text}")).await), 7, "{text:?}");
        }
        assert_eq!(remaining(limiter.check(&folded, text.to_lowercase()).await), 6, "{text:?}");
        assert_eq!(remaining(limiter.check(&exact, text.to_lowercase()).await), 8, "{text:?}");
        for (sign, other) in [('@', "`"), ('[', "{")].into_iter().filter(|(sign, _)| text.contains(*sign)) {
            assert_eq!(remaining(limiter.check(&folded, text.replace(sign, other)).await), 8, "{text:?}");
        }
    }
}

/// An application's own error type, which passes on no more than the status.
#[derive(Debug)]
enum AppError {
    Wrapped(Rejection),
    Forgotten,
}

impl std::fmt::Display for AppError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Not now.")
    }
}

impl ResponseError for AppError {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::Wrapped(rejection) => rejection.status(),
            Self::Forgotten => StatusCode::TOO_MANY_REQUESTS,
        }
    }
}

#[actix_web::test]
async fn a_refusal_inside_the_apps_own_error_gets_its_headers_from_the_layer_around_it() {
    async fn check(request: HttpRequest) -> Result<&'static str, AppError> {
        let (limiter, how) = (Limiter::of(&request).clone(), request.query_string());
        let call = async move {
            limiter.check(&rule!(name = "in-app-error", key = "<id>", max = 1, window = "1m"), 1).await.map(|_| "ok")
        };
        let result = if how == "spawned" { tokio::spawn(call).await.unwrap() } else { call.await };
        let result = result.map_err(|it| if how == "forgotten" { AppError::Forgotten } else { AppError::Wrapped(it) });
        tokio::task::yield_now().await;
        result
    }

    #[rate_limit(name = "around-app-error", key = "<ip>", max = 1, window = "1h", count = "failures")]
    async fn attributed(request: HttpRequest) -> Result<&'static str, AppError> {
        check(request).await
    }

    async fn in_middleware(request: ServiceRequest, next: Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
        check(request.request().clone()).await?;
        next.call(request).await
    }

    let guard =
        || RateLimit::new([rule!(name = "around-app-error", key = "<ip>", max = 1, window = "1h", count = "failures")]);
    for path in ["/attribute", "/guard", "/middleware"] {
        for how in ["wrapped", "forgotten", "spawned"] {
            let app = App::new()
                .app_data(Limiter::for_tests().0)
                .route("/attribute", web::to(attributed))
                .service(web::resource("/guard").wrap(guard()).to(check))
                .service(web::resource("/middleware").wrap(from_fn(in_middleware)).wrap(guard()).to(HttpResponse::Ok));
            let (client, request) = (start(app).await, || get(&format!("{path}?{how}")));
            assert_eq!(client.send(request()).await.status, 200);
            // The second refusal would be the outer rule's, had the first counted as a failure.
            for _ in 0..2 {
                let reply = client.send(request()).await;
                assert_eq!((reply.retry_after(), reply.limits()), (Some(60), Some([1, 0, 60])), "{path}?{how}");
                assert_eq!(reply.body, "Not now.");
            }
        }
    }
}

#[actix_web::test]
async fn one_requests_refusal_never_reaches_anothers_response() {
    #[rate_limit(max = 100, window = "1m")]
    async fn handler(request: HttpRequest) -> HttpResponse {
        if request.query_string() == "checks" {
            let rule = rule!(name = "someone-elses", key = "<id>", max = 1, cost = |_| 2, window = "1m");
            drop(Limiter::of(&request).check(&rule, 1).request(&request).await);
        }
        tokio::task::yield_now().await;
        HttpResponse::TooManyRequests().finish()
    }

    let client = start(App::new().app_data(Limiter::for_tests().0).default_service(web::to(handler))).await;
    let replies = futures_util::future::join_all(["/", "/?checks", "/"].map(|uri| client.send(get(uri)))).await;
    assert_eq!(replies.iter().map(|it| it.header("cache-control")).collect::<Vec<_>>(), [None, Some("no-store"), None]);
}

#[actix_web::test]
async fn in_memory_an_awaited_hit_and_a_slot_count_for_any_length_of_time() {
    let (limiter, clock) = Limiter::for_tests();
    let failures = rule!(name = "long-awaited", key = "<id>", max = 1, window = "1m", count = "failures");
    for rule in [failures, rule!(name = "long-held", key = "<id>", concurrent = 1)] {
        let _permit = limiter.check(&rule, 1).await.unwrap();
        for _ in 0..2 {
            clock.advance(seconds(86_400));
            assert_eq!(limiter.peek(rule.name(), 1).await.unwrap().used, 1, "{}", rule.name());
            clock.advance(seconds(86_400));
            assert_eq!(limiter.check(&rule, 1).await.unwrap_err().reason(), Reason::Exhausted, "{}", rule.name());
        }
    }
}
