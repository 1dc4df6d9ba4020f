//! Times us and the peers in alternating rounds. `docs/benchmarks.md` has the method.
//!
//! With no argument it runs every section, and otherwise those that are named. With `ROW` set, it
//! runs only the rows whose title holds that text.

#[allow(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../../tests/servers/harness"]
mod harness {
    pub(crate) mod postgres;
    pub(crate) mod process;
    pub(crate) mod redis;
}

mod controls;
mod decisions;
mod guards;
mod leases;
mod memory;
mod rebuild;
mod report;
mod requests;
mod sockets;
mod stores;
mod wide;

const SECTIONS: [(&str, fn()); 11] = [
    ("guards", guards::run),
    ("decisions", decisions::run),
    ("memory", memory::run),
    ("redis", stores::run_redis),
    ("postgres", stores::run_postgres),
    ("leases", leases::run),
    ("rebuild", rebuild::run),
    ("sockets", sockets::run),
    ("wide", wide::run),
    ("controls", controls::run),
    ("pauses", memory::run_pauses),
];

fn main() {
    if memory::measure_if_child() {
        return;
    }
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|name| SECTIONS.iter().all(|(section, _)| section != name)) {
        eprintln!("unknown section {unknown:?}; expected any of {:?}", SECTIONS.map(|(name, _)| name));
        std::process::exit(2);
    }
    for (name, run) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n### {name}\n");
            run();
        }
    }
}
