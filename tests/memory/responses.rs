//! What a client is told, and that it can rely on it.

use std::time::Duration;

use actix_cors::Cors;
use actix_web::{App, HttpResponse, dev::ServiceResponse, error::ErrorUnauthorized, get, http::Method, web};
use ratelimit_actix::{HeaderStyle, Limiter, Problem, RateLimit, Rule, rate_limit, rule};

use crate::{
    guarded, ok,
    support::app::{self, Client, seconds, start, times},
};

fn once_a_minute() -> Rule {
    rule!(name = "once-a-minute", max = 1, window = "1m")
}

#[get("/")]
#[rate_limit(name = "twice-a-second", max = 2, window = "1s")]
async fn twice_a_second() -> &'static str {
    "ok"
}

async fn under_app_rule(limiter: Limiter, rule: Rule) -> Client {
    start(App::new().app_data(limiter).wrap(RateLimit::new([rule])).service(twice_a_second)).await
}

#[actix_web::test]
async fn a_refusal_is_a_problem_document_that_is_never_cached() {
    let (client, ..) = guarded(Limiter::builder(), [once_a_minute()]).await;
    client.send(app::get("/")).await;
    let reply = client.send(app::get("/")).await;
    assert_eq!(
        (reply.header("content-type"), reply.header("cache-control")),
        (Some("application/problem+json"), Some("no-store"))
    );
    assert_eq!(
        reply.body,
        r#"{"type":"about:blank","title":"Too Many Requests","status":429,"detail":"The rate limit is used up. Try again later.","retry_after":60}"#
    );
    assert_eq!(serde_json::from_str::<Problem>(&reply.body).unwrap().retry_after, Some(60));
}

#[actix_web::test]
async fn retry_after_is_the_true_wait_rounded_up_and_polling_does_not_extend_it() {
    let (client, _, clock) = guarded(Limiter::builder(), [once_a_minute()]).await;
    client.send(app::get("/")).await;
    for (pause, wait) in [(50_000, Some(10)), (9_600, Some(1)), (399, Some(1)), (1, None)] {
        clock.advance(Duration::from_millis(pause));
        assert_eq!(client.send(app::get("/")).await.retry_after(), wait);
    }
}

#[actix_web::test]
async fn retry_after_covers_an_outer_rule_that_this_request_exhausted() {
    let (limiter, clock) = Limiter::for_tests();
    let client = under_app_rule(limiter, rule!(name = "thrice-an-hour", max = 3, window = "1h")).await;
    assert_eq!(client.statuses(times(2, || app::get("/"))).await, [200, 200]);
    let reply = client.send(app::get("/")).await;
    assert_eq!((reply.retry_after(), reply.limits()), (Some(3600), Some([3, 0, 3600])));
    assert!(reply.body.contains("\"retry_after\":3600"));
    clock.advance(seconds(3600));
    assert_eq!(client.send(app::get("/")).await.status, 200);
}

#[actix_web::test]
async fn headers_show_the_rule_closest_to_exhaustion_in_any_layer() {
    let client = under_app_rule(Limiter::for_tests().0, rule!(name = "roomy-app", max = 100, window = "1m")).await;
    assert_eq!(client.send(app::get("/")).await.limits(), Some([2, 1, 1]));
    assert_eq!(client.send(app::get("/")).await.limits(), Some([2, 0, 1]));
    assert_eq!(
        under_app_rule(Limiter::for_tests().0, once_a_minute()).await.send(app::get("/")).await.limits(),
        Some([1, 0, 60])
    );
}

#[actix_web::test]
async fn a_handlers_own_limit_headers_are_replaced_whole_or_kept_whole() {
    let (limit, remaining, reset) = ("ratelimit-limit", "ratelimit-remaining", "ratelimit-reset");
    for (own, expected) in [
        (vec![(limit, "7")], ["50", "49", "60"]),
        (vec![(reset, "7"), (reset, "8")], ["50", "49", "60"]),
        (vec![(limit, "7"), (remaining, "many"), (reset, "9")], ["50", "49", "60"]),
        (vec![(limit, "70"), (remaining, "69"), (reset, "9")], ["50", "49", "60"]),
        (vec![(limit, "7"), (remaining, "6"), (reset, "9")], ["7", "6", "9"]),
    ] {
        let sent = own.clone();
        let handler = move || {
            let mut response = HttpResponse::Ok();
            sent.iter().for_each(|header| _ = response.append_header(*header));
            std::future::ready(response.finish())
        };
        let guard = RateLimit::new([rule!(name = "over-a-handler", max = 50, window = "1m")]);
        let client = start(App::new().app_data(Limiter::for_tests().0).wrap(guard).route("/", web::to(handler))).await;
        let headers = client.send(app::get("/")).await.headers;
        let values = [limit, remaining, reset].map(|name| headers.get_all(name).collect::<Vec<_>>());
        assert_eq!(values, expected.map(|value| [value]), "{own:?}");
    }
}

#[actix_web::test]
async fn header_numbers_are_right_at_every_length() {
    for max in [1, 2, 10, 11, 100, 101, 1000, 1001, 9999, 10_000, 10_001, 1_000_000, u32::MAX] {
        let (client, ..) = guarded(Limiter::builder(), [rule!(name = "any-length", max = max, window = "1d")]).await;
        assert_eq!(client.send(app::get("/")).await.limits(), Some([max.into(), (max - 1).into(), 86_400]));
    }
}

#[actix_web::test]
async fn no_hour_holds_six_hits_and_a_year_long_window_resets() {
    let (client, _, clock) = guarded(Limiter::builder(), [rule!(name = "five-an-hour", max = 5, window = "1h")]).await;
    client.send(app::get("/")).await;
    clock.advance(seconds(3599));
    assert_eq!(client.statuses(times(5, || app::get("/"))).await, [200, 200, 200, 200, 429]);
    clock.advance(seconds(2));
    assert_eq!(client.statuses(times(2, || app::get("/"))).await, [200, 429]);

    let (client, _, clock) = guarded(Limiter::builder(), [rule!(name = "yearly", max = 1, window = "365d")]).await;
    for (days, wait) in [(0, None), (364, Some(86_400)), (1, None)] {
        clock.advance(seconds(days * 86_400));
        assert_eq!(client.send(app::get("/")).await.retry_after(), wait);
    }
}

#[actix_web::test]
async fn an_inner_middlewares_error_carries_the_headers() {
    let app = App::new()
        .app_data(Limiter::for_tests().0)
        .wrap_fn(|_, _| async { Err::<ServiceResponse, _>(ErrorUnauthorized("no")) });
    let reply = start(app.wrap(RateLimit::new([once_a_minute()]))).await.send(app::get("/")).await;
    assert_eq!((reply.status, reply.limits()), (401, Some([1, 0, 60])));
}

#[actix_web::test]
async fn a_browser_can_read_the_429_and_preflights_are_free() {
    let app =
        App::new().app_data(Limiter::for_tests().0).wrap(RateLimit::new([once_a_minute()])).wrap(Cors::permissive());
    let client = start(app.default_service(web::to(ok))).await;
    let request = || app::get("/").insert_header(("origin", "https://app.example.com"));
    let preflight = || request().method(Method::OPTIONS).insert_header(("access-control-request-method", "GET"));
    assert_eq!(client.statuses([preflight(), preflight(), request()]).await, [200; 3]);
    let reply = client.send(request()).await;
    assert_eq!((reply.status, reply.header("access-control-allow-origin")), (429, Some("https://app.example.com")));
    assert!(reply.header("access-control-expose-headers").unwrap().contains("retry-after"));
}

#[actix_web::test]
async fn other_styles_replace_the_default_headers() {
    let reply = guarded(Limiter::builder().headers(HeaderStyle::XRateLimit), [once_a_minute()])
        .await
        .0
        .send(app::get("/"))
        .await;
    let values = ["limit", "remaining", "reset"].map(|name| reply.header(&format!("x-ratelimit-{name}")));
    assert_eq!((values, reply.limits()), ([Some("1"), Some("0"), Some("60")], None));

    let hidden = rule!(name = "once-a-minute", max = 1, window = "1m", headers = false);
    for (builder, rule) in
        [(Limiter::builder().headers(HeaderStyle::None), once_a_minute()), (Limiter::builder(), hidden)]
    {
        let (client, ..) = guarded(builder, [rule]).await;
        for wait in [None, Some(60)] {
            let reply = client.send(app::get("/")).await;
            assert_eq!(
                (reply.retry_after(), reply.headers.keys().find(|name| name.as_str().contains("ratelimit"))),
                (wait, None)
            );
        }
    }
}

fn ietf() -> Limiter {
    Limiter::builder().headers(HeaderStyle::Ietf).build_for_tests().0
}

#[actix_web::test]
async fn ietf_headers_list_each_rule_once() {
    let reply = under_app_rule(ietf(), once_a_minute()).await.send(app::get("/")).await;
    assert_eq!(reply.header("ratelimit-policy"), Some(r#""twice-a-second";q=2;w=1, "once-a-minute";q=1;w=60"#));
    assert_eq!(
        reply.header("ratelimit"),
        Some(r#""twice-a-second";a=1;w=1;r=1;t=1, "once-a-minute";a=0;w=60;r=0;t=60"#)
    );
    let reply =
        under_app_rule(ietf(), rule!(name = "twice-a-second", max = 2, window = "1s")).await.send(app::get("/")).await;
    assert_eq!(reply.header("ratelimit"), Some(r#""twice-a-second";a=0;w=1;r=0;t=1"#));
}

#[actix_web::test]
async fn an_independent_parser_accepts_ietf_headers_whatever_a_name_holds() {
    let every_ascii: String = (0..128_u8).map(char::from).collect();
    for name in ["a\"b\\c", "a, \"b\";q=1", "line\r\nset-cookie: x", "größe 限", "100%", "<T as U>::f#2", &every_ascii]
    {
        let reply = under_app_rule(ietf(), Rule::builder(name).max(7).window("500ms").build().unwrap())
            .await
            .send(app::get("/"))
            .await;
        for (header, parameter, value) in [("ratelimit-policy", "q", 7), ("ratelimit", "a", 6)] {
            let list: sfv::List = sfv::Parser::new(reply.header(header).unwrap()).parse().unwrap();
            let [_, sfv::ListEntry::Item(item)] = &list[..] else { panic!("{name:?}: {list:?}") };
            assert!(item.bare_item.as_string().is_some());
            assert_eq!(item.params.get(parameter).and_then(sfv::BareItem::as_integer), Some(sfv::integer(value)));
        }
    }
}

#[actix_web::test]
async fn on_reject_replaces_the_response_and_the_headers_are_kept() {
    let builder = Limiter::builder().on_reject(|rejection, request| {
        HttpResponse::Forbidden().body(format!(
            "{} {} {:?}",
            request.unwrap().path(),
            rejection.rule(),
            rejection.retry_after()
        ))
    });
    let (client, ..) = guarded(builder, [once_a_minute()]).await;
    client.send(app::get("/")).await;
    let reply = client.send(app::get("/page")).await;
    assert_eq!((reply.status, reply.body.as_str()), (403, "/page once-a-minute Some(60s)"));
    assert_eq!(
        (reply.retry_after(), reply.limits(), reply.header("cache-control")),
        (Some(60), Some([1, 0, 60]), Some("no-store"))
    );
}

#[actix_web::test]
async fn a_rule_that_anyone_can_name_a_counter_of_shows_only_in_its_own_refusal() {
    #[get("/{id}")]
    #[rate_limit(key = "<id>", max = 2, window = "1h")]
    async fn by_argument(id: web::Path<u32>) -> &'static str {
        "ok"
    }

    let under = async |key: &str, headers: bool| {
        let rule = Rule::builder("strangers").key(key).max(2).window("1h");
        guarded(Limiter::builder(), if headers { rule.headers(true) } else { rule }.build()).await.0
    };
    let cases = [
        (under("<query.email>", false).await, false),
        (under("<route>:<query.email>", false).await, false),
        (crate::serve_all!(by_argument).0, false),
        (under("<query.email>", true).await, true),
        (under("<query.email>:<ip>", false).await, true),
        (under("global", false).await, true),
    ];
    for (case, (client, is_shown)) in cases.into_iter().enumerate() {
        for expected in [is_shown.then_some([2, 1, 3600]), is_shown.then_some([2, 0, 3600]), Some([2, 0, 3600])] {
            assert_eq!(client.send(app::get("/7?email=ann")).await.limits(), expected, "case {case}");
        }
    }
}

#[actix_web::test]
async fn the_reset_can_be_a_unix_time() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let limiter = Limiter::builder().headers(HeaderStyle::XRateLimitUnixTime).build_for_tests().0;
    let (before, reply) = (now(), under_app_rule(limiter, once_a_minute()).await.send(app::get("/")).await);
    let reset: u64 = reply.header("x-ratelimit-reset").unwrap().parse().unwrap();
    assert!((before + 60..=now() + 61).contains(&reset), "{reset}");
}

#[actix_web::test]
async fn ietf_names_are_unique_whatever_their_case() {
    let rules = [("API", 9), ("api", 2)].map(|(name, max)| Rule::builder(name).max(max).window("1m").build().unwrap());
    let (client, ..) = guarded(Limiter::builder().headers(HeaderStyle::Ietf), rules).await;
    assert_eq!(client.send(app::get("/")).await.header("ratelimit-policy"), Some(r#""api";q=2;w=60"#));
}
