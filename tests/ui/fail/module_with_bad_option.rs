use ratelimit_actix::rate_limit;

#[rate_limit(max = 0, window = "1m")]
//                 ^ `max` is 0
mod api {
    pub async fn first() {}

    #[ratelimit_actix::rate_limit(skip)]
    pub async fn second() {}
}

fn main() {
    let _ = (api::first, api::second);
}
