//! HTTP and HTTPS servers on loopback, which remember what they were sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, LazyLock, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// The certificate authority that signs every test server's certificate.
pub static AUTHORITY: LazyLock<CertifiedIssuer<'static, KeyPair>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "tests");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
});

/// An HTTP request that a test server received.
#[derive(Debug, Clone)]
pub struct Received {
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

impl Received {
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

/// An HTTP or HTTPS server on loopback, which records each request.
pub struct Server {
    /// The server's host and port, as `localhost:PORT`.
    pub authority: String,
    /// The server's scheme, host and port, such as `https://localhost:PORT`.
    pub origin: String,
    received: Arc<Mutex<Vec<Received>>>,
}

/// Returns the bytes of an HTTP response. `status` may go on with headers.
pub fn response(status: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = body.as_ref().len();
    // A server answers once on each connection. A client that is not told so may send another request
    // on it, which then fails or not by chance.
    let head =
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}

impl Server {
    pub fn http(answer: impl Fn(&Received) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::start(None, answer)
    }

    pub fn https(answer: impl Fn(&Received) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::start(Some(&["localhost", "127.0.0.1"]), answer)
    }

    /// Starts a server that answers each request with `answer`. With `names`, it speaks HTTPS and
    /// has a certificate for those names.
    pub fn start(
        names: Option<&[&str]>,
        answer: impl Fn(&Received) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tls = names.map(tls_for);
        let authority = format!("localhost:{}", listener.local_addr().unwrap().port());
        let origin = format!("http{}://{authority}", if tls.is_some() { "s" } else { "" });
        let received = Arc::<Mutex<Vec<_>>>::default();
        let log = received.clone();
        let answer = Arc::new(move |request: Received| {
            log.lock().unwrap().push(request.clone());
            answer(&request)
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = answer.clone();
                let tls = tls.clone();
                std::thread::spawn(move || {
                    match tls.map(|config| ServerConnection::new(config).unwrap()) {
                        Some(tls) => {
                            let mut stream = StreamOwned::new(tls, stream);
                            serve_one(&mut stream, &*answer)?;
                            stream.conn.send_close_notify();
                            stream.flush()
                        }
                        None => serve_one(stream, &*answer),
                    }
                });
            }
        });
        Self { authority, origin, received }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    /// Returns the requests that have come so far.
    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

/// Returns a certificate from [`AUTHORITY`] for `names` that expires as `year` begins, and its key.
pub fn certificate_for(names: &[&str], year: i32) -> (rcgen::Certificate, KeyPair) {
    let key = KeyPair::generate().unwrap();
    let mut params =
        CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))).unwrap();
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    // Python's strict checks want this.
    params.use_authority_key_identifier_extension = true;
    (params.signed_by(&key, &AUTHORITY).unwrap(), key)
}

fn tls_for(names: &[&str]) -> Arc<ServerConfig> {
    let (certificate, key) = certificate_for(names, 2999);
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    builder.with_single_cert(vec![certificate.into()], key.into()).unwrap().into()
}

fn serve_one(
    stream: impl Read + Write,
    answer: &dyn Fn(Received) -> Vec<u8>,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut request = Received { head: String::new(), body: Vec::new() };
    while !request.head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut request.head)? == 0 {
            return Ok(());
        }
    }
    request.body =
        vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut request.body)?;
    stream.get_mut().write_all(&answer(request))
}
