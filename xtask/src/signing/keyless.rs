//! Signs with a short-lived certificate for a CI system's OIDC token.

use std::path::Path;
use std::time::Duration;

use ampoule_admission::limits;
use ampoule_admission::statement::Statement;
use ampoule_base::files;
use ampoule_base::text::{printable, printable_path};
use anyhow::{Context, Result, ensure};
use sigstore_sign::oidc::IdentityToken;
use sigstore_sign::trust_root::SigningConfig;
use sigstore_sign::{Signer, SigningContext, SigningServices, SigstoreInstance};
use tokio::runtime::{Builder, Runtime};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Keyless {
    runtime: Runtime,
    signer: Signer,
    pub identity: String,
}

impl Keyless {
    pub fn open(signing_config: Option<&Path>) -> Result<Self> {
        let services = match signing_config {
            None => SigningServices::from_embedded(SigstoreInstance::PublicGood)?,
            Some(path) => {
                let config =
                    SigningConfig::from_json(&files::read_text(path, limits::TRUSTED_ROOT)?);
                let unusable =
                    || format!("{} is not a usable signing config", printable_path(path));
                services_in(&config.with_context(unusable)?).with_context(unusable)?
            }
        };
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let token = match std::env::var("SIGSTORE_ID_TOKEN")
            .ok()
            .filter(|token| !token.trim().is_empty())
        {
            Some(token) => IdentityToken::from_jwt(token.trim())
                .context("SIGSTORE_ID_TOKEN is not an OIDC token")?,
            None => with_timeout(&runtime, IdentityToken::detect_ambient())?.context(
                "there is no OIDC token\n  \
                 hint: give the job `id-token: write` on GitHub Actions, or set SIGSTORE_ID_TOKEN",
            )?,
        };
        ensure!(
            !token.is_expired(),
            "the OIDC token expired at {}; get a new one",
            token.expiration()
        );
        let identity = printable(format!("{} (issuer {})", token.identity(), token.issuer()));
        Ok(Self { runtime, signer: SigningContext::new(services).signer(token), identity })
    }

    pub fn sign(&self, statement: &Statement) -> Result<Vec<u8>> {
        let bundle =
            with_timeout(&self.runtime, self.signer.sign_raw_statement(&statement.to_json()));
        Ok(bundle.context("keyless signing failed")?.to_json_pretty()?.into_bytes())
    }
}

fn with_timeout<T, E: Into<anyhow::Error>>(
    runtime: &Runtime,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let answer = runtime.block_on(async { tokio::time::timeout(REQUEST_TIMEOUT, request).await });
    answer.context("the service did not answer in time")?.map_err(Into::into)
}

/// Returns the services that `config` names. A private Sigstore may have no timestamp authority,
/// and Rekor v1 dates its own entries.
fn services_in(config: &SigningConfig) -> sigstore_sign::Result<SigningServices> {
    match (config.tsa_url(), config.fulcio_url(), config.rekor_url(Some(1))) {
        (None, Some(fulcio), Some(rekor)) => Ok(SigningServices::new(&fulcio.url, &rekor.url)),
        _ => SigningServices::from_signing_config(config),
    }
}
