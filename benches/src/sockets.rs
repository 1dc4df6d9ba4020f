//! Requests a second over loopback: one worker, and wrk on another core.

use std::{process::Command, sync::mpsc, time::Duration};

use actix_governor::{Governor, GovernorConfigBuilder};
use actix_web::{App, HttpServer, rt::System, web};

use crate::{
    guards::guard,
    harness::process::output,
    report::{self, Target},
    requests::{PLENTY, limiter, ok},
};

/// The requests that wrk completed in a second, and how many of them were refused.
fn wrk(url: &str) -> (f64, f64) {
    let report = output(Command::new("wrk").args(["-t1", "-c64", "-d1s", url]));
    let number = |word: Option<&str>| word.map_or(0.0, |word| word.trim().parse().unwrap());
    let refused = report.lines().find_map(|line| line.trim().strip_prefix("Non-2xx or 3xx responses:"));
    (number(report.lines().find_map(|line| Some(line.split_once(" requests in ")?.0))), number(refused))
}

fn serve(max: u32) -> (String, actix_web::dev::ServerHandle) {
    let limiter = limiter().build().unwrap();
    let peer = GovernorConfigBuilder::default()
        .period(Duration::from_secs(60) / max)
        .burst_size(max)
        .use_headers()
        .finish()
        .unwrap();
    let app = move || {
        let ours = web::resource("/ours").wrap(guard("app", max, true)).to(ok);
        App::new().app_data(limiter.clone()).service((
            ours,
            web::resource("/peer").wrap(Governor::new(&peer)).to(ok),
            web::resource("/bare").to(ok),
        ))
    };
    let (started, start) = mpsc::channel();
    std::thread::spawn(move || {
        System::new().block_on(async move {
            let server = HttpServer::new(app).workers(1).disable_signals().bind("127.0.0.1:0").unwrap();
            let (url, server) = (format!("http://{}", server.addrs()[0]), server.run());
            started.send((url, server.handle())).unwrap();
            server.await
        })
    });
    start.recv().unwrap()
}

pub(crate) fn run() {
    report::header();
    let ((strict, strict_server), (url, server)) = (serve(5), serve(PLENTY));
    for path in ["ours", "peer"] {
        let (requests, refused) = wrk(&format!("{strict}/{path}"));
        assert_eq!(requests - refused, 5.0, "{path} does not enforce its limit");
    }
    let rate = |path: &str| {
        let (requests, refused) = wrk(&format!("{url}/{path}"));
        assert_eq!(refused, 0.0);
        requests / 1000.0
    };
    for (path, peer) in [("peer", "actix-governor"), ("bare", "no limiter")] {
        report::compare(
            &format!("wrk, guard with headers; {peer}"),
            "k/s",
            Target::None,
            7,
            || rate("ours"),
            || rate(path),
        );
    }
    [strict_server, server].iter().for_each(|server| drop(server.stop(false)));
}
