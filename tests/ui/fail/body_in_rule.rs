use ratelimit_actix::rule;

fn main() {
    let _ = rule!(name = "api", key = "<body.email>", max = 5, window = "1m").name();
//                                    ^^^^^^^^^^^^^^ use `#[rate_limit]` on the handler
}
