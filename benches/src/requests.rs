//! Timing an actix app without sockets.

use std::{
    net::{IpAddr, SocketAddr},
    rc::Rc,
    time::{Duration, Instant},
};

use actix_http::Request;
use actix_web::{
    App, Error, HttpResponse,
    body::MessageBody,
    dev::{Service, ServiceFactory, ServiceRequest, ServiceResponse},
    rt::{System, SystemRunner},
    test::{self, TestRequest},
};
use ratelimit_actix::{Limiter, LimiterBuilder, MemoryStore};

/// More than any round uses, so that every request is admitted.
pub(crate) const PLENTY: u32 = 1_000_000_000;

const CLIENTS: u32 = 1000;
const BATCH: u32 = 50;
const BATCHES: u32 = 400;

thread_local!(static SYSTEM: SystemRunner = System::new());

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    SYSTEM.with(|system| system.block_on(future))
}

/// The default settings, with counters that no other row has touched.
pub(crate) fn limiter() -> LimiterBuilder {
    Limiter::builder().store(MemoryStore::private(MemoryStore::DEFAULT_CAPACITY))
}

pub(crate) async fn ok() -> HttpResponse {
    HttpResponse::Ok().finish()
}

pub(crate) fn address(client: u32) -> IpAddr {
    IpAddr::from((0x2000_0000 + client).to_be_bytes())
}

pub(crate) fn from(client: u32) -> TestRequest {
    TestRequest::default().peer_addr(SocketAddr::new(address(client), 4000))
}

/// Each client has a /48 of its own.
pub(crate) fn from_ipv6(client: u32) -> TestRequest {
    TestRequest::default().peer_addr(SocketAddr::new([0x2001, 0xdb8, client as u16, 0, 0, 0, 0, 1].into(), 4000))
}

/// Serves the requests in turn, and returns the time that took and how many were admitted.
type Serve = dyn Fn(Vec<Request>) -> (Duration, usize);

pub(crate) struct Timed(Box<Serve>);

impl Timed {
    pub(crate) fn new<T, B>(app: App<T>) -> Self
    where
        T: ServiceFactory<ServiceRequest, Config = (), Response = ServiceResponse<B>, Error = Error, InitError = ()>
            + 'static,
        B: MessageBody + 'static,
    {
        let service = Rc::new(block_on(test::init_service(app)));
        Self(Box::new(move |requests| {
            block_on(async {
                let (started, mut admitted) = (Instant::now(), 0);
                for request in requests {
                    admitted += usize::from(service.call(request).await.is_ok_and(|response| response.status() == 200));
                }
                (started.elapsed(), admitted)
            })
        }))
    }

    /// Panics unless this app, built with a limit of 5, holds each of two clients to it.
    pub(crate) fn assert_admits_five(&self, request: impl Fn(u32) -> TestRequest) {
        for client in [0, 1] {
            assert_eq!(
                self.0((0..20).map(|_| request(client).to_request()).collect()).1,
                5,
                "a contestant does not enforce its limit"
            );
        }
    }

    /// Gives each client one request, which exhausts a limit of 1.
    pub(crate) fn exhaust(&self, request: impl Fn(u32) -> TestRequest) {
        self.0((0..CLIENTS).map(|client| request(client).to_request()).collect());
    }

    /// The nanoseconds that this app takes for a request, beyond what `bare` does. Requests are
    /// built outside the timing, and the two apps take turns in small batches.
    pub(crate) fn added(&self, bare: &Self, is_admitted: bool, request: impl Fn(u32) -> TestRequest) -> f64 {
        let difference = |batch: u32| {
            let requests = || (0..BATCH).map(|index| request((batch * BATCH + index) % CLIENTS).to_request()).collect();
            let ((base, _), (time, admitted)) = (bare.0(requests()), self.0(requests()));
            assert_eq!(admitted, if is_admitted { BATCH as usize } else { 0 });
            (time.as_nanos() as f64 - base.as_nanos() as f64) / f64::from(BATCH)
        };
        crate::report::quantile((0..BATCHES).map(difference), 0.5)
    }
}
