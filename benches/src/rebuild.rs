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
fn program(attribute: &str, edit: u32) -> String {
    let handler = |index: u32| {
        let number = if index == 0 { edit } else { index };
        format!(
            "#[post(\"/{index}\")]\n{attribute}\nasync fn handler{index}(body: web::Json<Reset>) -> impl Responder {{\n    \
             HttpResponse::Ok().body(format!(\"{{}} {number}\", body.email))\n}}\n"
        )
    };
    let handlers: String = (0..200).map(handler).collect();
    let services: String = (0..200).map(|index| format!("app.service(handler{index});\n")).collect();
    format!(
        "use actix_web::*;\n#[derive(serde::Deserialize)]\nstruct Reset {{ email: String }}\n{handlers}\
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
    for (work, target, is_incremental) in
        [("after an edit", Target::AtMost(1.5), true), ("with no incremental cache", Target::None, false)]
    {
        let build = |name: &str, attribute: &str| {
            fs::write(folder.join(format!("src/bin/{name}.rs")), program(attribute, fastrand::u32(1000..10_000)))
                .unwrap();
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
        report::compare(&work, "ms", target, 5, || build("annotated", attribute), || build("bare", ""));
    }
}
