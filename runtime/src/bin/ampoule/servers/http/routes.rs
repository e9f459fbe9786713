//! Who may ask, and what each path does.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ampoule::attestations::Size;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, AUTHORIZATION, CONNECTION, HeaderValue, ORIGIN};
use hyper::{Method, Request};
use percent_encoding::percent_decode_str;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};

use super::intake::Intake;
use super::listener::Peer;
use super::response::{Response, json, problem, reply};
use super::tokens::Tokens;
use super::{api, openapi};
use crate::printer;
use crate::servers::mcp;
use crate::servers::service::{Failure, Service};

/// The name of an authenticated caller.
#[derive(Clone)]
pub struct Caller(pub String);

pub struct Routes {
    service: Arc<Service>,
    mcp: StreamableHttpService<mcp::Handler, NeverSessionManager>,
    /// A Unix socket may do without.
    tokens: Option<Tokens>,
    intake: Intake,
    has_started: AtomicBool,
}

impl Routes {
    pub fn new(service: Arc<Service>, tokens: Option<Tokens>, max_request: Size) -> Self {
        // With no sessions, any replica can take any request. Tokens keep out a rebound name.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(max_request.bytes() as usize)
            .disable_allowed_hosts();
        let handler = mcp::Handler(service.clone());
        let mcp = StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config);
        Self {
            intake: Intake::new(&service, max_request),
            service,
            mcp,
            tokens,
            has_started: false.into(),
        }
    }

    pub fn declare_started(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    pub async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Peer,
    ) -> Result<Response, Infallible> {
        let caller = match request.uri().path() {
            "/healthz" | "/readyz" => Ok(None),
            _ => self.authenticate(&request, peer).map(Some),
        };
        let is_known = matches!(caller, Ok(Some(_)));
        let routed = async { self.route(request, caller?.unwrap_or_default()).await };
        let mut response = routed.await.unwrap_or_else(problem);
        // Connections are few, and a stranger keeps none.
        response
            .headers_mut()
            .extend((!is_known).then_some((CONNECTION, HeaderValue::from_static("close"))));
        self.service.metrics.count_response(response.status().as_u16());
        Ok(response)
    }

    async fn route(&self, request: Request<Incoming>, caller: String) -> Result<Response, Failure> {
        let path = request.uri().path().to_owned();
        let tool =
            path.strip_prefix("/v1/tools/").map(|it| percent_decode_str(it).decode_utf8_lossy());
        let method = match &*path {
            "/healthz" | "/readyz" | "/metrics" | "/openapi.json" | "/v1/tools" => Method::GET,
            _ if path == "/mcp" || tool.is_some() => Method::POST,
            _ => {
                return Err(Failure::new(
                    "not-found",
                    "there is no such path; /openapi.json lists them",
                ));
            }
        };
        if request.method() != method {
            let mut response = problem(Failure::new("method", format!("this path takes {method}")));
            response
                .headers_mut()
                .extend(HeaderValue::from_str(method.as_str()).map(|it| (ALLOW, it)));
            return Ok(response);
        }
        match (&*path, tool) {
            (_, Some(tool)) => self.call(&caller, &tool, request.into_body()).await,
            ("/mcp", _) => self.mcp(caller, request).await,
            ("/v1/tools", _) => Ok(json(&api::Tools::from(self.service.tools().await?))),
            ("/openapi.json", _) => Ok(json(&openapi::description())),
            ("/metrics", _) => {
                let metrics = self.service.metrics.render(self.service.pool.status());
                Ok(reply("application/openmetrics-text; version=1.0.0; charset=utf-8", metrics))
            }
            ("/readyz", _) => self.readiness().await,
            _ => Ok(reply("text/plain", "alive\n")),
        }
    }

    fn authenticate(&self, request: &Request<Incoming>, peer: Peer) -> Result<String, Failure> {
        if request.headers().contains_key(ORIGIN) {
            return Err(Failure::new("origin", "this server takes no request from a web page"));
        }
        let header = request.headers().get(AUTHORIZATION).and_then(|it| it.to_str().ok());
        let holder = match &self.tokens {
            Some(tokens) => tokens.holder(header.unwrap_or_default()).map_err(|error| {
                printer::warning(format_args!("{error:#}"));
                Failure::new("unavailable", "the server's token file is unusable")
            })?,
            None => peer.map(|user| format!("uid {user}")),
        };
        holder.ok_or_else(|| {
            Failure::new("unauthorized", "give a valid token, as `Authorization: Bearer TOKEN`")
        })
    }

    /// Anybody may ask, so the answer gives no detail.
    async fn readiness(&self) -> Result<Response, Failure> {
        let cause = match self.service.in_turn(Service::check).await {
            Ok(()) if self.has_started.load(Ordering::Relaxed) => {
                return Ok(reply("text/plain", "ready\n"));
            }
            Ok(()) => "it is starting",
            Err(_) => "its policy, revocation list or call log is unusable; /v1/tools says why",
        };
        Err(Failure::new("unavailable", format!("the server is not ready: {cause}")))
    }

    async fn call(&self, caller: &str, tool: &str, body: Incoming) -> Result<Response, Failure> {
        let (place, wish) = match self.intake.receive(&self.service, body).await {
            Ok((place, body)) => (place, api::parse_call(&body)),
            Err(error) => return Err(self.service.turn_away(caller, tool, error).await),
        };
        let answer = self.service.call(caller, tool, wish).await?;
        Ok(place.keep_until_sent(json(&api::Outcome::from(answer))))
    }

    async fn mcp(&self, caller: String, request: Request<Incoming>) -> Result<Response, Failure> {
        let (mut head, body) = request.into_parts();
        let (place, body) = match self.intake.receive(&self.service, body).await {
            Ok(received) => received,
            Err(error) => return Err(self.service.turn_away(&caller, "", error).await),
        };
        head.extensions.insert(Caller(caller));
        Ok(place.keep_until_sent(self.mcp.handle(Request::from_parts(head, Full::new(body))).await))
    }
}
