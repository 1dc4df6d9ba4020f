use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m")]
//< there is no handler here
mod api {
    pub fn helper() {}
}

fn main() {
    api::helper();
}
