use ratelimit_actix::rule;

fn main() {
    let _ = rule!(name = "api", max = 5, window = "soon").name();
//                                                ^^^^^^ is not a span of time
}
