use ratelimit_actix::rule;

fn main() {
    let _ = rule!(max = 5, window = "1m").name();
//          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ `name` is missing
}
