//! The connection to the real server. A name is looked up once, and what was checked is dialled.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use ampoule_admission::egress::Origin;
use ampoule_admission::policy::egress::{EgressPolicy, UpstreamProxy};
use ampoule_base::files;
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::Full;
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::Host;

use crate::address::{barred_as, destination};
use crate::authority::unbracketed;
use crate::traffic::{Denial, Fault};
use crate::{GatewayError, limits};

static HOST_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// An HTTP connection to a server. Dropping it closes the connection, whatever is still unsent.
pub(crate) struct Connection {
    pub sender: SendRequest<Full<Bytes>>,
    _driver: JoinSet<hyper::Result<()>>,
}

pub(crate) struct Upstream {
    policy: Arc<EgressPolicy>,
    policy_roots: RootCertStore,
}

impl Upstream {
    pub fn new(policy: Arc<EgressPolicy>) -> Result<Self, GatewayError> {
        let mut policy_roots = RootCertStore::empty();
        for path in &policy.roots {
            let text = files::read_text(path, ampoule_admission::limits::TRUSTED_ROOT);
            let text = text.map_err(|source| GatewayError::UnreadableRoots { source })?;
            if !add_certificates(&mut policy_roots, &text) {
                return Err(GatewayError::NotCertificates { path: path.clone() });
            }
        }
        Ok(Self { policy, policy_roots })
    }

    /// Connects to `origin`, and also returns the address that was dialled.
    ///
    /// Each request gets a connection of its own, so none can be mistaken for part of another.
    pub async fn connect(&self, origin: &Origin) -> Result<(Connection, SocketAddr), Fault> {
        let look_up = |name: String| async move {
            Ok(tokio::net::lookup_host((name, 0)).await?.map(|address| address.ip()).collect())
        };
        let (mut stream, address) = dial(&self.policy, origin, look_up).await?;
        if origin.is_tls {
            let secured = self.secure(&origin.host, stream).await;
            stream = secured.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(cause)) => {
                    let reason = format!("the server's certificate is not valid: {cause}");
                    let denial = Denial::new("certificate", ampoule_base::text::excerpt(reason));
                    denial.with_remedy("have the server mended, or add its CA to `roots` in the policy's [egress]").into()
                }
                _ => Fault::during("start TLS with the server", &error),
            })?;
        }
        Ok((
            speak_http(stream).await.map_err(|error| Fault::during("reach the server", &error))?,
            address,
        ))
    }

    async fn secure(&self, host: &Host, stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        let mut roots = HOST_ROOTS.clone();
        roots.extend(self.policy_roots.roots.iter().cloned());
        let mut config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".into()];
        let name = ServerName::try_from(unbracketed(host)).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
    }
}

/// Connects to the first of `origin`'s addresses that the policy allows and that answers.
async fn dial<F: Future<Output = io::Result<Vec<IpAddr>>>>(
    policy: &EgressPolicy,
    origin: &Origin,
    look_up: impl FnOnce(String) -> F,
) -> Result<(Box<dyn Stream>, SocketAddr), Fault> {
    let addresses = match &origin.host {
        Host::Domain(name) => look_up(name.clone())
            .await
            .map_err(|error| Fault::during("look up the name", &error))?,
        Host::Ipv4(address) => vec![(*address).into()],
        Host::Ipv6(address) => vec![(*address).into()],
    };
    let mut denial = None;
    let mut failure = None;
    for address in addresses {
        if let Some(class) = barred_as(address, &policy.allow_addresses) {
            let remedy = format!(
                "add \"{}\" to `allow-addresses` in the policy's [egress]",
                destination(address)
            );
            denial.get_or_insert(
                Denial::new("address", format!("{address} is {class}")).with_remedy(remedy),
            );
            continue;
        }
        let address = SocketAddr::new(address, origin.port);
        let attempt =
            timeout(limits::CONNECT.duration(), open(policy.proxy.as_ref(), address)).await;
        match attempt.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(stream) => return Ok((stream, address)),
            Err(error) => failure = Some(Fault::during(&format!("connect to {address}"), &error)),
        }
    }
    Err(failure
        .or(denial.map(Into::into))
        .unwrap_or(Fault::Failed("the name has no address".into())))
}

/// Opens a stream to `address`, through `proxy` if there is one.
///
/// A proxy too is given the address, so that it cannot come to another by a second look-up.
async fn open(proxy: Option<&UpstreamProxy>, address: SocketAddr) -> io::Result<Box<dyn Stream>> {
    let Some(UpstreamProxy(proxy)) = proxy else {
        let stream = TcpStream::connect(address).await?;
        return stream.set_nodelay(true).map(|()| Box::new(stream) as _);
    };
    let through_proxy = async {
        let host = proxy.host().map(|host| unbracketed(&host.to_owned()));
        let port = proxy.port().unwrap_or(80);
        let stream = TcpStream::connect((host.unwrap_or_default(), port)).await?;
        let mut request = Request::connect(address.to_string()).header(HOST, address.to_string());
        if !proxy.username().is_empty() {
            let login = format!("{}:{}", proxy.username(), proxy.password().unwrap_or_default());
            let login = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
            request = request.header(PROXY_AUTHORIZATION, format!("Basic {login}"));
        }
        let mut proxy = speak_http(Box::new(stream)).await?;
        let response = proxy.sender.send_request(request.body(Full::default())?).await?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()).into());
        }
        Ok::<_, Box<dyn std::error::Error>>(TokioIo::new(hyper::upgrade::on(response).await?))
    };
    let tunnel = through_proxy
        .await
        .map_err(|error| io::Error::other(format!("the policy's proxy: {error}")));
    Ok(Box::new(tunnel?))
}

/// Adds the certificates in `pem`. Returns false if it has none, or one that is damaged.
fn add_certificates(roots: &mut RootCertStore, pem: &str) -> bool {
    // rustls's reader passes over a block that is commented out, which the `pem` crate would read.
    let pem: String = pem.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    certificates.is_ok_and(|found| matches!(roots.add_parsable_certificates(found), (1.., 0)))
}

async fn speak_http(stream: Box<dyn Stream>) -> hyper::Result<Connection> {
    let mut builder = http1::Builder::new();
    let builder = builder.title_case_headers(true).max_buf_size(limits::HTTP_HEAD.bytes() as usize);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    let mut driver = JoinSet::new();
    driver.spawn(connection.with_upgrades());
    Ok(Connection { sender, _driver: driver })
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_root_that_is_commented_out_is_not_trusted_and_a_damaged_one_is_an_error() {
        let [first, second] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
        let count = |pem: String| {
            let mut roots = RootCertStore::empty();
            add_certificates(&mut roots, &pem).then(|| roots.len())
        };
        assert_eq!(count(format!("{first}{second}").replace('\n', " \r\n\n  ")), Some(2));
        assert_eq!(count(format!("{first}#{second}")), Some(1));
        assert_eq!(count(format!("{first}#{}", second.replace('\n', "\n#"))), Some(1));
        assert_eq!(count(format!("{first}{}", &second[..200])), None);
        assert_eq!(count(String::new()), None);
    }

    /// The look-up is `FnOnce`, so no later answer can exist.
    #[test]
    fn of_a_names_addresses_only_one_that_passed_the_check_is_dialled() {
        let allowed = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = allowed.local_addr().unwrap().port();
        let barred = TcpListener::bind(("127.0.0.2", port)).unwrap();
        barred.set_nonblocking(true).unwrap();
        let allow_addresses = vec!["127.0.0.1".to_owned().try_into().unwrap()];
        let policy = EgressPolicy { allow_addresses, ..EgressPolicy::default() };
        let origin = format!("http://changing.test:{port}").parse().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let dial_with = |answer: &[&str]| {
            let answer = answer.iter().map(|address| address.parse().unwrap()).collect();
            runtime
                .block_on(dial(&policy, &origin, |_| async { Ok(answer) }))
                .map(|(_, address)| address)
        };
        assert_eq!(dial_with(&["127.0.0.2", "127.0.0.1"]).unwrap(), allowed.local_addr().unwrap());
        assert_eq!(dial_with(&["127.0.0.2"]).unwrap_err().to_string(), "127.0.0.2 is loopback");
        assert!(allowed.accept().is_ok() && barred.accept().is_err());
    }
}
