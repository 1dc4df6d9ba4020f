//! What the attribute adds to a debug build of 200 handlers.

use std::{fs, path::Path, process::Command, time::Instant};

use crate::{
    harness::process::output,
    report::{self, Target},
};

const MANIFEST: &str = r#"[workspace]
[package]
name = "handlers"
edition = "2024"
[dependencies]
actix-web = { version = "4", default-features = false, features = ["macros"] }
ratelimit-actix = { path = "../../../ratelimit-actix" }
serde = { version = "1", features = ["derive"] }
"#;

/// `edit` changes one handler's body, as a developer would between builds.
fn program(attribute: &str, body_types: u32, edit: u32) -> String {
    let handler = |index: u32| {
        let (number, body) = (if index == 0 { edit } else { index }, index % body_types);
        format!(
            "#[post(\"/{index}\")]\n{attribute}\nasync fn handler{index}(body: web::Json<Reset{body}>) -> impl Responder {{\n    \
             HttpResponse::Ok().body(format!(\"{{}} {number}\", body.email))\n}}\n"
        )
    };
    let body = |index| format!("#[derive(serde::Deserialize)]\nstruct Reset{index} {{ email: String }}\n");
    let bodies: String = (0..body_types).map(body).collect();
    let handlers: String = (0..200).map(handler).collect();
    let services: String = (0..200).map(|index| format!("app.service(handler{index});\n")).collect();
    format!(
        "use actix_web::*;\n{bodies}{handlers}\
         fn routes(app: &mut web::ServiceConfig) {{\n{services}}}\n#[actix_web::main]\nasync fn main() -> std::io::Result<()> {{\n    \
         HttpServer::new(|| App::new().configure(routes)).bind(\"127.0.0.1:0\")?.run().await\n}}\n"
    )
}

pub(crate) fn run() {
    report::header();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/rebuild");
    fs::create_dir_all(folder.join("src/bin")).unwrap();
    fs::write(folder.join("Cargo.toml"), MANIFEST).unwrap();
    let attribute = r#"#[ratelimit_actix::rate_limit(key = "reset:<body.email>", max = 5, window = "1h")]"#;
    let rows = [
        ("one body type, after an edit", 1, true),
        ("one body type, with no incremental cache", 1, false),
        ("200 body types, after an edit", 200, true),
        ("200 body types, with no incremental cache", 200, false),
    ];
    for (work, body_types, is_incremental) in rows {
        let build = |name: &str, attribute: &str| {
            let program = program(attribute, body_types, fastrand::u32(1000..10_000));
            fs::write(folder.join(format!("src/bin/{name}.rs")), program).unwrap();
            if !is_incremental {
                fs::remove_dir_all(folder.join("target/debug/incremental")).unwrap();
            }
            let started = Instant::now();
            output(
                Command::new("cargo")
                    .args(["build", "--quiet", "--bin", name])
                    .env_remove("CARGO_TARGET_DIR")
                    .current_dir(&folder),
            );
            started.elapsed().as_secs_f64() * 1000.0
        };
        let work = format!("Debug rebuild of 200 annotated handlers, {work}; the same, bare");
        report::compare(&work, "ms", Target::AtMost(1.5), 5, || build("annotated", attribute), || build("bare", ""));
    }
}
