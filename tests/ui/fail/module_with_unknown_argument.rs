use ratelimit_actix::rate_limit;

#[rate_limit(key = "<user.id>", max = 5, window = "1m")]
//                 ^^^^^^^^^^^ has no argument `user`
mod api {
    pub async fn first() {}
    pub async fn second() {}
}

fn main() {
    let _ = (api::first, api::second);
}
