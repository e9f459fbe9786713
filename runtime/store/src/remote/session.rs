//! Sends requests to one repository, and logs in when the registry asks.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ampoule_base::lock;
use docker_credential::DockerCredential;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use super::credentials;
use crate::download::{
    MAX_DOCUMENT, REQUEST_TIMEOUT, RemoteError, body, client, wait_after_response,
};

pub(super) struct Session {
    client: Client,
    /// The repository's URL, which ends in `/v2/NAME/`.
    base: Url,
    /// The name under which Docker keeps this registry's credentials.
    server: String,
    scope: String,
    login: Mutex<Option<Login>>,
    /// The time after which no request is started.
    pub deadline: Option<Instant>,
}

#[derive(Clone)]
enum Login {
    Basic(String, String),
    Bearer(String),
}

impl Session {
    pub fn new(base: Url, server: String, scope: String) -> Result<Self, RemoteError> {
        Ok(Self {
            client: client(base.scheme() == "http")?,
            base,
            server,
            scope,
            login: Mutex::default(),
            deadline: None,
        })
    }

    pub fn url(&self, path: &str) -> Result<Url, RemoteError> {
        self.base.join(path).map_err(|_| RemoteError::BadLocation { location: path.into() })
    }

    /// Sends a request, and logs in and sends it again if the registry asks. Returns any answer but
    /// a demand to log in.
    pub fn send(
        &self,
        method: Method,
        url: &Url,
        finish: impl Fn(RequestBuilder) -> io::Result<RequestBuilder>,
    ) -> Result<Response, RemoteError> {
        if self.deadline.is_some_and(|deadline| deadline < Instant::now()) {
            return Err(RemoteError::TooSlow);
        }
        let attempt = |login: Option<Login>| {
            let request =
                finish(self.client.request(method.clone(), url.clone()).timeout(REQUEST_TIMEOUT))?;
            // Uploads may go to another host, which gets no credentials.
            let request = match login.filter(|_| url.origin() == self.base.origin()) {
                Some(Login::Basic(user, password)) => request.basic_auth(user, Some(password)),
                Some(Login::Bearer(token)) => request.bearer_auth(token),
                None => request,
            };
            Ok::<_, RemoteError>(request.send()?)
        };
        let login = lock(&self.login).clone();
        let response = attempt(login)?;
        if response.status() != StatusCode::UNAUTHORIZED
            || response.url().origin() != self.base.origin()
        {
            return Ok(response);
        }
        // A public image needs no credential, so an unusable one matters only once access is denied.
        let (credential, denial) = match credentials::find(&self.server) {
            Ok(credential) => (credential, self.denied()),
            Err(source) => (None, RemoteError::Credentials { source }),
        };
        let Some(login) = self.log_in(&response, credential)? else { return Err(denial) };
        *lock(&self.login) = Some(login.clone());
        match attempt(Some(login))? {
            response if response.status() == StatusCode::UNAUTHORIZED => Err(denial),
            response => Ok(response),
        }
    }

    /// Meets the registry's demand to log in, or returns `None` if `credential` is not enough.
    fn log_in(
        &self,
        demand: &Response,
        credential: Option<DockerCredential>,
    ) -> Result<Option<Login>, RemoteError> {
        let header = demand.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        let challenges =
            http_auth::parse_challenges(header.unwrap_or_default()).unwrap_or_default();
        let bearer =
            challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        match (bearer, credential) {
            (Some(challenge), credential) => {
                let parameter = |name: &str| {
                    let found =
                        challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
                    found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
                };
                let token = self.token(&parameter("realm"), &parameter("service"), credential)?;
                Ok(token.map(Login::Bearer))
            }
            (None, Some(DockerCredential::UsernamePassword(user, password))) => {
                Ok(Some(Login::Basic(user, password)))
            }
            (None, _) => Ok(None),
        }
    }

    fn token(
        &self,
        realm: &str,
        service: &str,
        credential: Option<DockerCredential>,
    ) -> Result<Option<String>, RemoteError> {
        let is_safe = |url: &Url| url.scheme() == "https" || url.scheme() == self.base.scheme();
        let mut url = Url::parse(realm)
            .ok()
            .filter(is_safe)
            .ok_or_else(|| RemoteError::InsecureLogin { realm: realm.into() })?;
        let parameters = [("service", service), ("scope", &self.scope)];
        let request = if let Some(DockerCredential::IdentityToken(token)) = &credential {
            let grant = [
                ("grant_type", "refresh_token"),
                ("client_id", "ampoule"),
                ("refresh_token", token),
            ];
            self.client.post(url).form(&[&parameters[..], &grant].concat())
        } else {
            url.query_pairs_mut().extend_pairs(parameters);
            match credential {
                Some(DockerCredential::UsernamePassword(user, password)) => {
                    self.client.get(url).basic_auth(user, Some(password))
                }
                _ => self.client.get(url),
            }
        };
        let response = match successful(request.timeout(REQUEST_TIMEOUT).send()?) {
            Err(RemoteError::Status { .. }) => return Ok(None),
            response => response?,
        };
        let answer: Value =
            serde_json::from_slice(&body(response, MAX_DOCUMENT, "the login token")?)
                .unwrap_or_default();
        Ok(answer["token"].as_str().or(answer["access_token"].as_str()).map(String::from))
    }

    fn denied(&self) -> RemoteError {
        RemoteError::Denied { server: self.server.clone() }
    }
}

/// Returns `response` if it is a success, and otherwise an error with the registry's own
/// explanation.
pub(super) fn successful(response: Response) -> Result<Response, RemoteError> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let wait = wait_after_response(&response);
    let answer: Value =
        serde_json::from_slice(&body(response, MAX_DOCUMENT, "").unwrap_or_default())
            .unwrap_or_default();
    let detail = answer["errors"][0]["message"].as_str().map(String::from);
    // While another party uploads the same file, a registry may briefly deny that it has it.
    let is_race = status == StatusCode::BAD_REQUEST
        && ["MANIFEST_BLOB_UNKNOWN", "DIGEST_INVALID"]
            .iter()
            .any(|code| answer["errors"][0]["code"] == *code);
    let error = RemoteError::Status { status, detail };
    Err(match wait.or(is_race.then_some(Duration::ZERO)) {
        Some(wait) => error.passing(wait),
        None => error,
    })
}
