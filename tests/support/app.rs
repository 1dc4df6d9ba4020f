//! Calling an app without sockets.

use std::{rc::Rc, time::Duration};

use actix_web::{
    App, Error,
    body::{MessageBody, to_bytes},
    dev::{ServiceFactory, ServiceRequest, ServiceResponse},
    http::header::HeaderMap,
    test::{self, TestRequest},
};
use futures_util::{FutureExt, future::LocalBoxFuture};

pub(crate) struct Client(Box<dyn Fn(TestRequest) -> LocalBoxFuture<'static, Reply>>);

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

pub(crate) async fn start<T, B>(app: App<T>) -> Client
where
    T: ServiceFactory<ServiceRequest, Config = (), Response = ServiceResponse<B>, Error = Error, InitError = ()>
        + 'static,
    B: MessageBody + 'static,
{
    let service = Rc::new(test::init_service(app).await);
    Client(Box::new(move |request| {
        let service = service.clone();
        async move {
            let response = match test::try_call_service(&service, request.to_request()).await {
                Ok(response) => response.map_into_boxed_body().into_parts().1,
                Err(error) => error.error_response(),
            };
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let body = if status == 101 { Default::default() } else { to_bytes(response.into_body()).await.unwrap() };
            Reply { status, headers, body: String::from_utf8_lossy(&body).into_owned() }
        }
        .boxed_local()
    }))
}

impl Client {
    pub(crate) async fn send(&self, request: TestRequest) -> Reply {
        self.0(request).await
    }

    /// The status of each request, sent one after another.
    pub(crate) async fn statuses(&self, requests: impl IntoIterator<Item = TestRequest>) -> Vec<u16> {
        let mut statuses = Vec::new();
        for request in requests {
            statuses.push(self.send(request).await.status);
        }
        statuses
    }
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn retry_after(&self) -> Option<u64> {
        self.header("retry-after").map(|seconds| seconds.parse().unwrap())
    }

    /// The limit, the remaining allowance and the reset.
    pub(crate) fn limits(&self) -> Option<[u64; 3]> {
        self.header("ratelimit-limit")?;
        Some(
            ["limit", "remaining", "reset"]
                .map(|name| self.header(&format!("ratelimit-{name}")).unwrap().parse().unwrap()),
        )
    }
}

pub(crate) fn get(uri: &str) -> TestRequest {
    TestRequest::get().uri(uri).peer_addr("203.0.113.1:4000".parse().unwrap())
}

pub(crate) fn post(uri: &str, json: serde_json::Value) -> TestRequest {
    get(uri).method(actix_web::http::Method::POST).set_json(json)
}

pub(crate) fn times(count: usize, request: impl Fn() -> TestRequest) -> impl Iterator<Item = TestRequest> {
    std::iter::repeat_with(request).take(count)
}

pub(crate) fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
