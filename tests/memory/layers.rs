//! The order of guards and steps, and what each charges.

use std::{cell::Cell, rc::Rc};

use actix_http::{BoxedPayloadStream, Payload};
use actix_multipart::form::{MultipartForm, bytes::Bytes};
use actix_web::{App, dev::Service, get, http::Method, post, test, web};
use futures_util::{StreamExt, future::join_all, stream};
use ratelimit_actix::{Limiter, RateLimit, rate_limit, rule};
use serde_json::json;

use crate::{
    guarded, ok, serve_all,
    support::app::{self, seconds, start, times},
};

#[actix_web::test]
async fn unknown_urls_are_counted_and_exceptions_are_not() {
    let (limiter, clock) = Limiter::for_tests();
    let guard = RateLimit::new([rule!(name = "unknown-urls", max = 2, window = "1m")]).except(["/health", "/static/*"]);
    let client = start(App::new().app_data(web::Data::new(limiter)).wrap(guard)).await;
    assert_eq!(client.statuses(["/a", "/b", "/c"].map(app::get)).await, [404, 404, 429]);
    assert_eq!(client.statuses(["/health", "/h%65alth", "/static/a/b"].map(app::get)).await, [404; 3]);
    assert_eq!(client.statuses(["/health/x", "/healthy", "/staticx", "/static%2Fa"].map(app::get)).await, [429; 4]);
    clock.advance(seconds(60));
    assert_eq!(client.send(app::get("/d")).await.status, 404);
}

#[get("/route")]
#[rate_limit(name = "layers-route", key = "<ip>", max = 1, window = "1m")]
async fn route() -> &'static str {
    "ok"
}

#[actix_web::test]
async fn layers_have_their_own_counters_and_outer_charges_stay() {
    let (limiter, _) = Limiter::for_tests();
    let resource = web::resource("/resource")
        .wrap(RateLimit::new([rule!(name = "layers-resource", key = "<ip>", max = 1, window = "1m")]))
        .to(ok);
    let scope =
        web::scope("/api").wrap(RateLimit::new([rule!(name = "layers-scope", key = "<ip>", max = 4, window = "1m")]));
    let app = App::new().app_data(limiter.clone()).wrap(RateLimit::new([rule!(
        name = "layers-app",
        key = "<ip>",
        max = 20,
        window = "1m"
    )]));
    let client = start(app.service(scope.service(route).service(resource))).await;
    let requests = ["/api/route", "/api/route", "/api/resource", "/api/resource", "/api/unknown", "/unknown"];
    assert_eq!(client.statuses(requests.map(app::get)).await, [200, 429, 200, 429, 429, 404]);
    for (name, used) in [("layers-app", 6), ("layers-scope", 4), ("layers-route", 1)] {
        assert_eq!(limiter.peek(name, "203.0.113.1").await.unwrap().used, used, "{name}");
    }
}

#[actix_web::test]
async fn a_refusal_takes_nothing_from_the_rule_beside_it() {
    let rules = [
        rule!(name = "daily", key = "<ip>", max = 10, window = "1d"),
        rule!(name = "per-second", max = 3, window = "1s"),
    ];
    let (client, limiter, _) = guarded(Limiter::builder(), rules).await;
    join_all(times(5, || app::get("/")).map(|request| client.send(request))).await;
    assert_eq!(limiter.peek("daily", "203.0.113.1").await.unwrap().remaining, Some(7));
}

#[derive(serde::Deserialize, serde::Serialize)]
struct Message {
    from: String,
    to: String,
}

#[actix_web::test]
async fn malformed_bodies_are_counted_and_good_ones_reach_the_handler_whole() {
    #[post("/")]
    #[rate_limit(key = "<body.from>", max = 5, window = "1h")]
    #[rate_limit(key = "<ip>", max = 2, window = "1h")]
    async fn echo(body: web::Json<Message>) -> web::Json<Message> {
        body
    }

    let (client, _, clock) = serve_all!(echo);
    assert_eq!(client.statuses(times(3, || app::post("/", json!("malformed")))).await, [400, 400, 429]);
    clock.advance(seconds(3600));
    let message = json!({ "from": " Ann ", "to": "é" });
    assert_eq!(client.send(app::post("/", message.clone())).await.body, message.to_string());
}

#[actix_web::test]
async fn two_rules_with_one_name_charge_one_counter_twice() {
    #[post("/")]
    #[rate_limit(name = "party", key = "<body.from>", max = 3, window = "1h")]
    #[rate_limit(name = "party", key = "<body.to>", max = 3, window = "1h")]
    async fn message(body: web::Json<Message>) -> &'static str {
        "ok"
    }

    let requests = [("a", "a"), ("a", "a"), ("b", "a"), ("a", "c")]
        .map(|(from, to)| app::post("/", json!({ "from": from, "to": to })));
    assert_eq!(serve_all!(message).0.statuses(requests).await, [200, 429, 200, 429]);
}

#[actix_web::test]
async fn an_upload_over_its_quota_is_not_read() {
    #[derive(MultipartForm)]
    struct Upload {
        file: Bytes,
    }

    #[derive(serde::Deserialize)]
    struct User {
        id: u32,
    }

    #[post("/")]
    #[rate_limit(key = "<user.id>", max = 1, window = "1h")]
    async fn upload(form: MultipartForm<Upload>, user: web::Query<User>) -> String {
        form.file.data.len().to_string()
    }

    let service = test::init_service(App::new().app_data(Limiter::for_tests().0).service(upload)).await;
    for (status, is_read) in [(200, true), (429, false)] {
        let was_read = Rc::new(Cell::new(false));
        let reading = was_read.clone();
        let body = format!(
            "--b\r\ncontent-disposition: form-data; name=\"file\"\r\n\r\n{}\r\n--b--\r\n",
            "x".repeat(1_000_000)
        );
        let payload: BoxedPayloadStream = Box::pin(stream::iter([Ok(body.into())]).inspect(move |_| reading.set(true)));
        let request =
            app::get("/?id=7").method(Method::POST).insert_header(("content-type", "multipart/form-data; boundary=b"));
        let response = service.call(request.to_request().replace_payload(Payload::from(payload)).0).await.unwrap();
        assert_eq!((response.status().as_u16(), was_read.get()), (status, is_read));
    }
}

#[actix_web::test]
async fn the_default_guard_allows_100_a_minute_for_each_client_and_route() {
    let app = App::new().app_data(Limiter::for_tests().0).wrap(RateLimit::default());
    let client = start(app.route("/a/{id}", web::to(ok)).route("/b", web::to(ok))).await;
    assert_eq!(client.statuses((0..100).map(|id| app::get(&format!("/a/{id}")))).await, [200; 100]);
    assert_eq!(client.send(app::get("/a/x")).await.retry_after(), Some(60));
    assert_eq!(
        client.statuses([app::get("/b"), app::get("/a/x").peer_addr("198.51.100.1:1".parse().unwrap())]).await,
        [200, 200]
    );
}

#[actix_web::test]
async fn a_disabled_limiter_turns_off_guards_attributes_and_calls() {
    let (limiter, rule) =
        (Limiter::builder().enabled(false).build().unwrap(), rule!(name = "disabled", max = 1, window = "1h"));
    let client = start(App::new().app_data(limiter.clone()).wrap(RateLimit::new([rule.clone()])).service(route)).await;
    for _ in 0..3 {
        let reply = client.send(app::get("/route")).await;
        assert_eq!((reply.status, reply.limits()), (200, None));
        assert_eq!(limiter.check(&rule, "ann").await.unwrap().remaining(), None);
    }
}
