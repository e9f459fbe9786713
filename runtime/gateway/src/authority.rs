//! A certificate authority that lives for one call, and that only its guest trusts.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use url::Host;

use crate::GatewayError;
use crate::traffic::Fault;

/// The key and the certificate with which one gateway answers for any host.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Makes an authority with a new key.
    pub fn new() -> Result<Self, GatewayError> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Ampoule gateway");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        issuer.map(Self).map_err(|source| GatewayError::Authority { source })
    }

    /// Returns the certificate, in PEM.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Returns the configuration of a TLS server that answers as `host`.
    pub(crate) fn impersonate(&self, host: &Host) -> Result<Arc<ServerConfig>, Fault> {
        let make = || -> Result<_, Box<dyn std::error::Error>> {
            let mut leaf = CertificateParams::new([unbracketed(host)])?;
            leaf.distinguished_name.push(DnType::CommonName, "Ampoule gateway's stand-in");
            leaf.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            let chain = vec![leaf.signed_by(&key, &self.0)?.into()];
            let mut config =
                ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                    .with_safe_default_protocol_versions()?
                    .with_no_client_auth()
                    .with_single_cert(
                        chain,
                        PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
                    )?;
            config.alpn_protocols = vec![b"http/1.1".into()];
            config.send_tls13_tickets = 0;
            Ok(config.into())
        };
        make().map_err(|error| Fault::during("make a certificate", &*error))
    }
}

/// Returns `host` as certificates spell it: an IPv6 address has no brackets.
pub(crate) fn unbracketed(host: &Host) -> String {
    host.to_string().trim_matches(['[', ']']).into()
}
