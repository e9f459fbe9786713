//! Sends requests to one repository, and logs in when the registry asks.

use ampoule_base::error::Escaped;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use crate::download::{MAX_DOCUMENT, REQUEST_TIMEOUT, RemoteError, body, client};

pub(super) struct Session {
    client: Client,
    /// The repository's URL, which ends in `/v2/NAME/`.
    base: Url,
    /// The name under which Docker keeps this registry's credentials.
    server: String,
    scope: String,
    login: Option<Login>,
}

enum Login {
    Basic(String, String),
    Bearer(String),
}

impl Session {
    pub fn new(base: Url, server: String, scope: String) -> Result<Self, RemoteError> {
        Ok(Self { client: client()?, base, server, scope, login: None })
    }

    pub fn url(&self, path: &str) -> Result<Url, RemoteError> {
        self.base.join(path).map_err(|_| RemoteError::BadLocation { location: path.into() })
    }

    /// Sends a request, and logs in and sends it again if the registry asks. Returns any answer but
    /// a demand to log in.
    pub fn send(
        &mut self,
        method: Method,
        url: &Url,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, RemoteError> {
        let attempt = |session: &Self| {
            let request = finish(
                session.client.request(method.clone(), url.clone()).timeout(REQUEST_TIMEOUT),
            );
            // Uploads may go to another host, which gets no credentials.
            match session.login.as_ref().filter(|_| url.origin() == session.base.origin()) {
                Some(Login::Basic(user, password)) => {
                    request.basic_auth(user, Some(password)).send()
                }
                Some(Login::Bearer(token)) => request.bearer_auth(token).send(),
                None => request.send(),
            }
        };
        let response = attempt(self)?;
        if response.status() != StatusCode::UNAUTHORIZED
            || response.url().origin() != self.base.origin()
        {
            return Ok(response);
        }
        self.login = Some(self.log_in(&response)?);
        match attempt(self)? {
            response if response.status() == StatusCode::UNAUTHORIZED => Err(self.denied()),
            response => Ok(response),
        }
    }

    fn log_in(&self, demand: &Response) -> Result<Login, RemoteError> {
        let header = demand.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        let challenges =
            http_auth::parse_challenges(header.unwrap_or_default()).unwrap_or_default();
        let bearer =
            challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        match (bearer, self.credential()?) {
            (Some(challenge), credential) => {
                let parameter = |name: &str| {
                    let found =
                        challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
                    found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
                };
                self.token(&parameter("realm"), &parameter("service"), credential)
                    .map(Login::Bearer)
            }
            (None, Some(DockerCredential::UsernamePassword(user, password))) => {
                Ok(Login::Basic(user, password))
            }
            (None, _) => Err(self.denied()),
        }
    }

    fn token(
        &self,
        realm: &str,
        service: &str,
        credential: Option<DockerCredential>,
    ) -> Result<String, RemoteError> {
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
        let response = request.timeout(REQUEST_TIMEOUT).send()?;
        let granted = response.status().is_success();
        let answer: Value =
            serde_json::from_slice(&body(response, MAX_DOCUMENT, "the login token")?)
                .unwrap_or_default();
        let token =
            answer["token"].as_str().or(answer["access_token"].as_str()).filter(|_| granted);
        token.map(String::from).ok_or_else(|| self.denied())
    }

    fn credential(&self) -> Result<Option<DockerCredential>, RemoteError> {
        use CredentialRetrievalError::{
            ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured,
        };
        match docker_credential::get_credential(&self.server) {
            Ok(credential) => Ok(Some(credential)),
            // Public images need none; if one was needed, `denied` says so.
            Err(
                ConfigNotFound | ConfigReadError | NoCredentialConfigured | HelperFailure { .. },
            ) => Ok(None),
            Err(error) => Err(RemoteError::Credentials { source: Escaped::new(error) }),
        }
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
    let answer: Value =
        serde_json::from_slice(&body(response, MAX_DOCUMENT, "").unwrap_or_default())
            .unwrap_or_default();
    let detail = answer["errors"][0]["message"].as_str().map(String::from);
    Err(RemoteError::Status { status, detail })
}
