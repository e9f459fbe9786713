//! The proxy that the guest talks to. It finds out where each request really goes.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ampoule_admission::egress::{Origin, Target};
use ampoule_base::lock;
use ampoule_base::text::excerpt;
use ampoule_protocol::MAX_TUNNELS;
use hyper::body::{Bytes, Incoming};
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, Version, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::{LazyConfigAcceptor, StartHandshake};
use url::Host;

use crate::exchange::{Reply, buffered_reply};
use crate::traffic::{Denial, Entry, Fault};
use crate::upstream::Stream;
use crate::{Gateway, limits};

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

const RATE_RULE: &str = "max-requests-a-second";
/// The first byte of a TLS handshake, with which no HTTP request begins.
const TLS_HANDSHAKE: u8 = 22;

/// What a connection has said of where it leads, before any request on it.
#[derive(Clone)]
enum Route {
    /// It has said nothing, and is in plain text.
    Unknown,
    /// It is inside a `CONNECT` to this origin.
    Tunnel(Origin),
    /// It began with TLS for this host, from a client that knows of no proxy.
    DirectTls(Host),
}

impl Gateway {
    /// Serves one connection from the guest.
    pub(crate) async fn accept(self: Arc<Self>, stream: tokio::io::DuplexStream) {
        let mut stream = BufReader::new(stream);
        if !(self.takes_direct_connections && starts_with_tls(&mut stream).await) {
            return self.serve(stream, Route::Unknown).await;
        }
        if let Err(fault) = self.clone().intercept_direct(stream).await {
            self.refuse_tunnel("a server that TLS should name", fault);
        }
    }

    fn serve(self: Arc<Self>, stream: impl Stream, route: Route) -> Task {
        let opened = Arc::new(Mutex::new(None));
        let slot = opened.clone();
        let answer = service_fn(move |request: Request<_>| {
            let gateway = self.clone();
            let route = route.clone();
            let slot = slot.clone();
            async move {
                Ok::<_, Infallible>(
                    match request.method() == Method::CONNECT && matches!(route, Route::Unknown) {
                        true => gateway.open_tunnel(request, &mut lock(&slot)),
                        false => gateway.answer(request, route).await,
                    },
                )
            }
        });
        let mut builder = http1::Builder::new();
        builder.auto_date_header(false).max_buf_size(limits::HTTP_HEAD.bytes() as usize);
        let connection = builder.serve_connection(TokioIo::new(stream), answer).with_upgrades();
        Box::pin(async move {
            // hyper itself answers whatever is not HTTP.
            let _ = connection.await;
            // The tunnel runs in this same task, so that it ends with its connection.
            let opened = lock(&opened).take();
            if let Some(tunnel) = opened {
                tunnel.await;
            }
        })
    }

    async fn answer(&self, request: Request<Incoming>, route: Route) -> Reply {
        let origin = self.implied_origin(&request, route);
        let known = origin.as_ref().ok().and_then(Option::as_ref);
        let as_written = url_as_written(&request, known);
        let target = origin.and_then(|origin| target_of(&request, origin.as_ref()));
        let url = target.as_ref().map_or(as_written, Target::to_string);
        let (entry, counted) = self.begin(request.method(), &url);
        let exchange = async {
            let target = target?;
            counted?;
            self.exchange(request, &target, &entry).await
        };
        let mut reply = exchange.await.unwrap_or_else(|fault| refusal(&entry, &fault));
        // Idle connections must not fill the channel while others wait for a place.
        if self.connection_count() > MAX_TUNNELS / 2 {
            reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        reply
    }

    /// Returns the origin that a request on `route` goes to, unless only its URL can say.
    fn implied_origin(
        &self,
        request: &Request<Incoming>,
        route: Route,
    ) -> Result<Option<Origin>, Denial> {
        let in_header = |is_tls| {
            Origin::from_authority(is_tls, request.headers().get(header::HOST)?.to_str().ok()?)
        };
        match route {
            Route::Tunnel(origin) => Ok(Some(origin)),
            Route::Unknown if self.takes_direct_connections && request.uri().scheme().is_none() => {
                Ok(in_header(false))
            }
            Route::Unknown => Ok(None),
            Route::DirectTls(host) => match in_header(true) {
                Some(origin) if origin.host == host => Ok(Some(origin)),
                _ => Err(disagreement(format!("TLS names {host}, and its Host header does not"))),
            },
        }
    }

    /// Answers a `CONNECT`, and puts the task that serves its tunnel in `opened`.
    ///
    /// Only a tunnel that fails is listed in the traffic. In one that opens, each request is.
    fn open_tunnel(
        self: Arc<Self>,
        request: Request<Incoming>,
        opened: &mut Option<Task>,
    ) -> Reply {
        let authority = request.uri().to_string();
        let origin = Origin::from_authority(true, &authority)
            .ok_or_else(|| malformed("CONNECT needs HOST:PORT"));
        match origin.and_then(|origin| self.check_tunnel(&origin).map(|()| origin)) {
            Err(denial) => self.refuse_tunnel(&authority, denial.into()),
            Ok(origin) => {
                *opened = Some(Box::pin(async move {
                    let served = async {
                        let stream = hyper::upgrade::on(request).await;
                        let stream =
                            stream.map_err(|error| Fault::during("open the tunnel", &error))?;
                        self.clone().intercept(TokioIo::new(stream), origin).await
                    };
                    served
                        .await
                        .unwrap_or_else(|fault| drop(self.refuse_tunnel(&authority, fault)));
                }));
                buffered_reply(StatusCode::OK, Bytes::new())
            }
        }
    }

    /// Checks that some request could be allowed in a tunnel to `origin`. A `CONNECT` does not say
    /// whether TLS will follow, so where plain HTTP may, a rule for that is enough.
    fn check_tunnel(&self, origin: &Origin) -> Result<(), Denial> {
        let in_plain_text = Origin { is_tls: false, ..origin.clone() };
        if self.takes_direct_connections && self.rules.check_origin(&in_plain_text).is_ok() {
            return Ok(());
        }
        self.rules.check_origin(origin)
    }

    fn refuse_tunnel(&self, authority: &str, fault: Fault) -> Reply {
        let (entry, counted) = self.begin(&Method::CONNECT, authority);
        refusal(&entry, &counted.err().map_or(fault, Into::into))
    }

    /// Answers the tool's TLS handshake as `origin`, and serves the requests inside the tunnel.
    async fn intercept(self: Arc<Self>, stream: impl Stream, origin: Origin) -> Result<(), Fault> {
        let mut stream = BufReader::new(stream);
        // Node's proxy agents open a tunnel even for plain HTTP.
        if self.takes_direct_connections && !starts_with_tls(&mut stream).await {
            self.serve(stream, Route::Tunnel(Origin { is_tls: false, ..origin })).await;
            return Ok(());
        }
        let (hello, named) = read_hello(stream).await?;
        // TLS has no way to name an address.
        let expected = match &origin.host {
            Host::Domain(name) => Some(name.as_str()),
            _ => None,
        };
        if named.as_deref() != expected {
            let named = named.map_or("no server".into(), excerpt);
            return Err(disagreement(format!(
                "TLS names {named}, but the tunnel leads to {origin}"
            ))
            .into());
        }
        self.serve_as(hello, &origin.host.clone(), Route::Tunnel(origin)).await
    }

    /// Answers a TLS handshake as the host that it names. Each request inside is then judged as any
    /// other is.
    async fn intercept_direct(self: Arc<Self>, stream: impl Stream) -> Result<(), Fault> {
        let (hello, named) = read_hello(stream).await?;
        let host = Host::Domain(named.ok_or_else(|| {
            malformed("this client ignores `https_proxy`, so it cannot reach an address; give it a host's name")
        })?);
        self.serve_as(hello, &host, Route::DirectTls(host.clone())).await
    }

    async fn serve_as(
        self: Arc<Self>,
        hello: StartHandshake<impl Stream>,
        host: &Host,
        route: Route,
    ) -> Result<(), Fault> {
        let stream = hello.into_stream(self.authority.impersonate(host)?).await;
        let stream = stream.map_err(|error| Fault::during("start TLS with the tool", &error))?;
        self.serve(stream, route).await;
        Ok(())
    }

    /// Lists a request in the traffic, and counts it against the limits.
    fn begin(&self, method: &Method, url: &str) -> (Entry, Result<(), Denial>) {
        let max_requests = self.rules.policy.max_requests.get();
        let rate = self.rules.policy.max_requests_a_second.get();
        let Some(traffic) = lock(&self.traffic).clone() else {
            return (Entry::unlisted(), Err(Denial::new("call", "no call is running")));
        };
        let (entry, is_within) =
            traffic.begin(excerpt(method.as_str()), excerpt(url), max_requests);
        if !is_within {
            return (
                entry,
                Err(Denial::over_limit("max-requests", "it, like any later one, is", max_requests)),
            );
        }
        let mut recent_requests = lock(&self.recent_requests);
        recent_requests.retain(|then| then.elapsed() < Duration::from_secs(1));
        if recent_requests.len() >= rate as usize {
            return (entry, Err(Denial::over_limit(RATE_RULE, "this second's requests are", rate)));
        }
        recent_requests.push(Instant::now());
        (entry, Ok(()))
    }
}

async fn starts_with_tls(stream: &mut BufReader<impl Stream>) -> bool {
    matches!(stream.fill_buf().await, Ok([TLS_HANDSHAKE, ..]))
}

/// Reads the start of a TLS handshake, and returns it with the server that it names.
async fn read_hello<S: Stream>(stream: S) -> Result<(StartHandshake<S>, Option<String>), Denial> {
    let hello = LazyConfigAcceptor::new(Default::default(), stream).await;
    let hello =
        hello.map_err(|_| malformed("a tunnel must carry TLS, for the gateway to inspect"))?;
    let named = hello
        .client_hello()
        .server_name()
        .map(|name| name.trim_end_matches('.').to_ascii_lowercase());
    Ok((hello, named))
}

/// Returns where a request goes. The tunnel, the request line and the `Host` header must all name
/// one origin.
fn target_of(request: &Request<Incoming>, tunnel: Option<&Origin>) -> Result<Target, Denial> {
    let is_absolute = request.uri().scheme().is_some();
    let is_path = tunnel.is_some()
        && request.uri().authority().is_none()
        && request.uri().path().starts_with('/');
    if (!is_absolute && !is_path) || request.method() == Method::CONNECT {
        return Err(malformed("it is not a request that a proxy takes"));
    }
    if request.version() != Version::HTTP_11 {
        return Err(malformed("HTTP/1.0 could not tell a cut response from a whole one"));
    }
    let target: Target =
        url_as_written(request, tunnel).parse().map_err(|error| malformed(&format!("{error}")))?;
    let origin = &target.origin;
    if let Some(tunnel) = tunnel.filter(|tunnel| *tunnel != origin) {
        return Err(disagreement(format!("it is for {origin}, but the tunnel leads to {tunnel}")));
    }
    let hosts = Vec::from_iter(request.headers().get_all(header::HOST));
    let named = |host: &HeaderValue| Origin::from_authority(origin.is_tls, host.to_str().ok()?);
    match hosts[..] {
        [host] if named(host).as_ref() == Some(origin) => Ok(target),
        [host] => Err(disagreement(format!(
            "its Host header names {}, not {}",
            excerpt(host),
            origin.authority()
        ))),
        _ => Err(malformed("it needs exactly one Host header")),
    }
}

/// Returns a request's URL as the tool wrote it, after the tunnel's origin if it has no scheme.
fn url_as_written(request: &Request<Incoming>, tunnel: Option<&Origin>) -> String {
    match tunnel.filter(|_| request.uri().scheme().is_none()) {
        Some(origin) => format!("{origin}{}", request.uri()),
        None => request.uri().to_string(),
    }
}

fn malformed(reason: &str) -> Denial {
    Denial::new("protocol", reason)
}

fn disagreement(reason: String) -> Denial {
    Denial::new("agreement", reason)
}

/// Records `fault`, and returns the reply that tells the guest of it.
///
/// The guest learns only the rule's name. Addresses, patterns and remedies are for the caller.
fn refusal(entry: &Entry, fault: &Fault) -> Reply {
    entry.record(fault);
    let (status, text) = match fault {
        Fault::Denied(Denial { rule, .. }) => (
            if *rule == RATE_RULE { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::FORBIDDEN },
            format!("Ampoule's gateway denied this request ({rule}).\n"),
        ),
        Fault::Failed(_) => {
            (StatusCode::BAD_GATEWAY, "Ampoule's gateway got no answer from the server.\n".into())
        }
    };
    let mut reply = buffered_reply(status, text.into());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    reply
}
