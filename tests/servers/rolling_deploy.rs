//! A released instance and today's, at work on the same counters at the same time.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use crate::harness::{postgres::Postgres, process::Server, redis::Redis};

/// How many of each case's guesses one instance admits.
fn admitted(program: &str, url: &str, cases: &[(String, usize)]) -> Vec<usize> {
    let program = std::env::var(program).expect("run `tests/rolling-deploy`");
    let mut instance = Command::new(program).arg(url).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let input: String = cases.iter().map(|(line, max)| format!("{line}\n").repeat(*max)).collect();
    let mut stdin = instance.stdin.take().unwrap();
    std::thread::spawn(move || stdin.write_all(input.as_bytes()).unwrap());
    let output = instance.wait_with_output().unwrap();
    assert!(output.status.success());
    let mut lines = str::from_utf8(&output.stdout).unwrap().lines();
    cases.iter().map(|(_, max)| lines.by_ref().take(*max).filter(|line| *line == "admitted").count()).collect()
}

#[test]
#[ignore = "`tests/rolling-deploy` builds the two programs and runs this"]
fn old_and_new_instances_admit_max_together() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    // Today's instance takes leases on these.
    let mut cases = ["sliding", "fixed"].map(|it| (format!("{it} plain 2000 cy@example.test"), 2000)).to_vec();
    for algorithm in ["sliding", "log", "fixed", "bucket"] {
        for option in ["plain", "block", "failures", "login"] {
            // The second account has another key today than it had in format 1.
            for (account, max) in [("ann", 5), ("Mirá", 5), ("bob", 100), ("Zoë", 100)] {
                cases.push((format!("{algorithm} {option} {max} {account}@example.test"), max));
            }
        }
    }
    for algorithm in ["sliding", "log", "fixed", "bucket"] {
        // The release takes this `max` for 4.3 GB, and must not start afresh a counter that has passed that.
        cases.push((format!("{algorithm} gigabytes 20000000000 ann@example.test"), 20));
    }
    for url in [redis.url(), postgres.url()] {
        let [old, new] = std::thread::scope(|scope| {
            let (url, cases) = (&url, &cases);
            ["RELEASED_INSTANCE", "CURRENT_INSTANCE"]
                .map(|program| scope.spawn(move || admitted(program, url, cases)))
                .map(|instance| instance.join().unwrap())
        });
        for (((case, max), old), new) in cases.iter().zip(&old).zip(&new) {
            assert_eq!(old + new, *max, "{url}: {case}");
        }
        assert_eq!(admitted("RELEASED_INSTANCE", &url, &cases), vec![0; cases.len()], "{url}");
        assert_eq!(admitted("CURRENT_INSTANCE", &url, &cases), vec![0; cases.len()], "{url}");
        let shared = old.iter().zip(&new).filter(|(old, new)| **old > 0 && **new > 0).count();
        println!("{url}: {} counters at exactly `max`, {shared} of them charged by both", cases.len());
        assert!(shared > 0);
    }
}
