//! The one thread for work that must outlive any worker's runtime: sweeps, probes and PostgreSQL.

use std::{sync::LazyLock, thread};

use tokio::{
    runtime::{Builder, Handle},
    task::JoinHandle,
};

static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime =
        Builder::new_current_thread().enable_all().build().expect("the rate limiter's runtime could not start");
    let handle = runtime.handle().clone();
    thread::Builder::new()
        .name("ratelimit".to_owned())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .expect("the rate limiter's thread could not start");
    handle
});

pub(crate) fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    RUNTIME.spawn(task)
}

/// Whether the caller runs on that thread, which must never wait for itself.
pub(crate) fn is_current() -> bool {
    Handle::try_current().is_ok_and(|current| current.id() == RUNTIME.id())
}
