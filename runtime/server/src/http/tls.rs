//! TLS, with a certificate that is read again for each connection.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use ampoule_base::Size;
use ampoule_base::error::describe;
use ampoule_base::files::read_text;
use jiff::Timestamp;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::Decode;

use crate::ServerError;
use crate::memo::Memo;
use crate::service::Service;

const MAX_FILE: Size = Size::kib(256);

/// The files with which a server speaks TLS.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TlsFiles {
    /// The server's certificate in PEM, followed by any that lead from it to a root.
    pub certificate: PathBuf,
    /// The certificate's private key, in PEM.
    pub key: PathBuf,
}

pub struct Tls {
    files: TlsFiles,
    service: Arc<Service>,
    loaded: Memo<Loaded>,
}

/// A certificate that matches its key.
pub struct Loaded {
    pub config: Arc<ServerConfig>,
    pub expires: Timestamp,
}

impl TlsFiles {
    /// Names a certificate chain and its key, which may be in one file.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: certificate.into(), key: key.into() }
    }
}

impl Tls {
    pub fn new(service: Arc<Service>, files: TlsFiles) -> Result<Self, ServerError> {
        let tls = Self { files, service, loaded: Memo::default() };
        tls.read().map(drop).map(|()| tls)
    }

    /// Returns the certificate in the files, or else the last good one. The two files are seldom
    /// replaced at the same instant, and an old certificate gives nobody any right.
    pub fn current(&self) -> Option<Arc<Loaded>> {
        let read = self.read();
        let fault = read
            .as_ref()
            .err()
            .map(|error| format!("keeping the last certificate: {}", describe(error)));
        self.service.report("tls", fault);
        read.ok().or_else(|| self.loaded.last())
    }

    fn read(&self) -> Result<Arc<Loaded>, ServerError> {
        let TlsFiles { certificate, key } = &self.files;
        let chain = read_text(certificate, MAX_FILE)?;
        let private = read_text(key, MAX_FILE)?;
        let loaded = self.loaded.get(format!("{chain}\0{private}"), |_| load(&chain, &private));
        let loaded = loaded.map_err(|source| ServerError::Tls {
            certificate: certificate.clone(),
            key: key.clone(),
            source,
        })?;
        self.service.metrics.set_certificate_expiry(loaded.expires);
        Ok(loaded)
    }
}

fn load(chain: &str, key: &str) -> Result<Loaded, Box<dyn Error + Send + Sync>> {
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
    let own =
        x509_cert::Certificate::from_der(chain.first().ok_or("there is no PEM certificate")?)?;
    let expires = Timestamp::try_from(own.tbs_certificate().validity().not_after.to_system_time())?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| "there is no unencrypted PEM private key")?;
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
    let mut config = builder.with_single_cert(chain, key).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "the key is not the first certificate's".into(),
        other => Box::<dyn Error + Send + Sync>::from(other),
    })?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Loaded { config: config.into(), expires })
}
