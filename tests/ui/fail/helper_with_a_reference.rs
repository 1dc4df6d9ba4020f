use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m")]
mod api {
    pub async fn helper(name: &str) -> String {
//                            ^^^^ make it private or mark it `#[rate_limit(skip)]`
        name.to_owned()
    }
}

fn main() {
    let _ = api::helper;
}
