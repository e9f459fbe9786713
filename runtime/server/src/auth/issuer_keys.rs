//! Keeps the public keys of OIDC issuers, and fetches them again as the issuers rotate them.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ampoule_base::error::describe;
use ampoule_base::files::read_text;
use ampoule_base::{Size, lock};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::callers::{Issuer, KeySource};

const MAX_DOCUMENT: Size = Size::kib(256);
/// The age at which keys are fetched again in the background.
const REFRESH_AGE: Duration = Duration::from_secs(300);
/// The age past which keys are not used, since the issuer may have withdrawn one.
const MAX_AGE: Duration = Duration::from_secs(3600);
/// The least time between two fetches. Anybody can send a token that names an unknown key.
const FETCH_INTERVAL: Duration = Duration::from_secs(5);
/// The most requests that wait for one issuer. Each holds a thread.
const MAX_WAITING: usize = 32;

type Fault = Box<dyn Error + Send + Sync>;
/// Each key, with its id if it has one.
type KeySet = Vec<(Option<String>, DecodingKey)>;

/// The keys of every issuer that has been asked for.
#[derive(Default)]
pub struct IssuerKeys(Mutex<BTreeMap<Issuer, Arc<Fetched>>>);

struct Fetched {
    keys: Mutex<Option<(Instant, KeySet)>>,
    /// When the last fetch ended, and why it failed. This is locked during a fetch.
    last_try: Mutex<Option<(Instant, Option<String>)>>,
    waiting: Semaphore,
}

impl IssuerKeys {
    /// Returns the issuer's keys that could have the id `wanted`, or `None` if its keys cannot be had.
    pub fn matching(&self, issuer: &Issuer, wanted: Option<&str>) -> Option<Vec<DecodingKey>> {
        let pick = |keys: &KeySet| -> Vec<_> {
            let fits = |id: &Option<String>| {
                id.as_deref().zip(wanted).is_none_or(|(id, wanted)| id == wanted)
            };
            keys.iter().filter(|(id, _)| fits(id)).map(|(_, key)| key.clone()).collect()
        };
        if matches!(issuer.keys, KeySource::File(_)) {
            return load(issuer).ok().as_ref().map(pick);
        }
        let fetched = self.entry(issuer);
        let known = || {
            let keys = lock(&fetched.keys);
            keys.as_ref().filter(|(time, _)| time.elapsed() < MAX_AGE).map(|(_, keys)| pick(keys))
        };
        known().filter(|keys| !keys.is_empty()).or_else(|| {
            let _waiting = fetched.waiting.try_acquire().ok()?;
            fetched.fetch(issuer);
            known()
        })
    }

    /// Returns whether a token of `issuer` could be checked now. It fetches nothing.
    pub fn has_keys(&self, issuer: &Issuer) -> bool {
        match issuer.keys {
            KeySource::File(_) => load(issuer).is_ok(),
            _ => lock(&self.entry(issuer).keys)
                .as_ref()
                .is_some_and(|(time, _)| time.elapsed() < MAX_AGE),
        }
    }

    /// Fetches the keys of `issuer` if they are due, and says why they cannot be had, if so.
    pub fn refresh(&self, issuer: &Issuer) -> Option<String> {
        if matches!(issuer.keys, KeySource::File(_)) {
            return load(issuer).err().map(|fault| describe(&*fault));
        }
        let fetched = self.entry(issuer);
        let is_due =
            lock(&fetched.keys).as_ref().is_none_or(|(time, _)| time.elapsed() > REFRESH_AGE);
        is_due.then(|| fetched.fetch(issuer)).flatten()
    }

    fn entry(&self, issuer: &Issuer) -> Arc<Fetched> {
        let new = || {
            Fetched {
                keys: None.into(),
                last_try: None.into(),
                waiting: Semaphore::new(MAX_WAITING),
            }
            .into()
        };
        lock(&self.0).entry(issuer.clone()).or_insert_with(new).clone()
    }
}

impl Fetched {
    /// Fetches the keys unless that has just been tried, and returns the fault of the last try.
    fn fetch(&self, issuer: &Issuer) -> Option<String> {
        let mut last_try = lock(&self.last_try);
        if last_try.as_ref().is_none_or(|(time, _)| time.elapsed() > FETCH_INTERVAL) {
            let loaded = load(issuer).map(|keys| *lock(&self.keys) = Some((Instant::now(), keys)));
            *last_try = Some((Instant::now(), loaded.err().map(|fault| describe(&*fault))));
        }
        last_try.as_ref()?.1.clone()
    }
}

fn load(issuer: &Issuer) -> Result<KeySet, Fault> {
    let mut document: Value = match &issuer.keys {
        KeySource::File(path) => serde_json::from_str(&read_text(path, MAX_DOCUMENT)?)?,
        KeySource::Url(url) => download(issuer, url)?,
        KeySource::Discovery(url) => {
            let discovery = download(issuer, url)?;
            if discovery["issuer"] != *issuer.url {
                return Err("its discovery document names another issuer; `url` must be the tokens' `iss` exactly".into());
            }
            let url = discovery["jwks_uri"].as_str().and_then(KeySource::secure_url);
            download(issuer, &url.ok_or("its discovery document has no HTTPS `jwks_uri`")?)?
        }
    };
    // A key of a kind that is not known here does not spoil the others.
    let usable = |key: &mut Value| {
        let key: Jwk = serde_json::from_value(key.take()).ok()?;
        let signs =
            key.common.public_key_use.as_ref().is_none_or(|used| *used == PublicKeyUse::Signature);
        let decoded = DecodingKey::from_jwk(&key).ok()?;
        (signs && decoded.family() != AlgorithmFamily::Hmac).then_some((key.common.key_id, decoded))
    };
    let keys = document
        .get_mut("keys")
        .and_then(Value::as_array_mut)
        .ok_or("it is not a JSON Web Key Set")?;
    let keys: KeySet = keys.iter_mut().filter_map(usable).collect();
    if keys.is_empty() { Err("it has no public key for signatures".into()) } else { Ok(keys) }
}

#[cfg(feature = "remote")]
fn download(issuer: &Issuer, url: &url::Url) -> Result<Value, Fault> {
    use reqwest::{Certificate, blocking, redirect};

    let mut client = blocking::Client::builder().redirect(redirect::Policy::none());
    if let Some(path) = &issuer.ca_file {
        client = client.tls_certs_only(Certificate::from_pem_bundle(
            read_text(path, Size::mib(1))?.as_bytes(),
        )?);
    }
    // Plain HTTP is for loopback alone, where a proxy could substitute keys.
    if url.scheme() == "http" {
        client = client.no_proxy().tls_certs_only([]);
    }
    let mut request = client.build()?.get(url.clone()).timeout(Duration::from_secs(5));
    // The token is for the server that the operator named, and not for one that this names in turn.
    let is_named = matches!(&issuer.keys, KeySource::Discovery(named) | KeySource::Url(named) if named.origin() == url.origin());
    if let Some(path) = issuer.token_file.as_ref().filter(|_| is_named) {
        request = request.bearer_auth(read_text(path, MAX_DOCUMENT)?.trim());
    }
    let response = request.send()?;
    if !response.status().is_success() {
        return Err(format!(
            "{} answers {}",
            ampoule_base::text::excerpt(url.as_str()),
            response.status()
        )
        .into());
    }
    Ok(serde_json::from_slice(&ampoule_base::files::read_to_limit(response, MAX_DOCUMENT)?)?)
}

#[cfg(not(feature = "remote"))]
fn download(_: &Issuer, _: &url::Url) -> Result<Value, Fault> {
    Err("this build has no network code; save the issuer's keys, and name the file in `keys`"
        .into())
}
