//! Tests of what is logged, or of anything else that happens once in a process.

use std::{
    io,
    process::Command,
    sync::{Arc, Mutex},
};

const MARKER: &str = "RATELIMIT_TEST_IS_ALONE";

#[derive(Clone, Default)]
pub(crate) struct Logs(Arc<Mutex<Vec<u8>>>);

/// Runs the current test again in a process of its own, where this returns the log. In the first
/// process it returns `None`, once the second has passed.
pub(crate) fn in_own_process(environment: &[(&str, &str)]) -> Option<Logs> {
    if std::env::var_os(MARKER).is_some() {
        let logs = Logs::default();
        let writer = logs.clone();
        tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).init();
        return Some(logs);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["--exact", &test, "--include-ignored"])
        .env(MARKER, "1")
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && printed.contains("1 passed"), "{}", printed.replace("test result:", "result:"));
    None
}

impl Logs {
    pub(crate) fn lines_with(&self, text: &str) -> Vec<String> {
        String::from_utf8_lossy(&self.0.lock().unwrap())
            .lines()
            .filter(|line| line.contains(text))
            .map(str::to_owned)
            .collect()
    }
}

impl io::Write for Logs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
