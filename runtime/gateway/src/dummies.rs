//! Replaces the dummies that an MCP server has in its variables with the real secrets.

use ampoule_admission::ToolName;
use ampoule_admission::egress::{Origin, Target};
use ampoule_admission::manifest::mcp::dummy_value;
use ampoule_admission::policy::{DummyRule, SecretPlace};
use ampoule_base::text::{excerpt, shell_word};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::GatewayError;
use crate::secrets::SecretValue;
use crate::traffic::Denial;

/// The most text that may come before a dummy in a header, such as `Bearer `. With more, a server
/// could have the origin echo a secret that is cut short, which no redaction would find.
const MAX_PREFIX: usize = 16;
const NOT_IN_QUERY: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A server's dummies, and the secrets that one call has for them.
#[derive(Default)]
pub(crate) struct Dummies {
    /// The server, and its variables that hold dummies.
    variables: Vec<(ToolName, String)>,
    secrets: Vec<DummySecret>,
}

struct DummySecret {
    variable: String,
    origin: Origin,
    place: SecretPlace,
    value: SecretValue,
}

/// What was done to one request.
#[derive(Default)]
pub(crate) struct Replaced {
    /// The query to send.
    pub query: Option<String>,
    /// The headers, and as `?NAME` the parameters, that got a secret.
    pub places: Vec<String>,
    /// Each form in which the origin may echo a secret.
    pub needles: Vec<Vec<u8>>,
}

impl Dummies {
    /// Loads the secrets of `rules`, for a `server` that has dummies in `variables`.
    pub fn load<'a>(
        server: &ToolName,
        variables: impl Iterator<Item = &'a String>,
        rules: impl Iterator<Item = &'a DummyRule>,
    ) -> Result<Self, GatewayError> {
        let load = |rule: &DummyRule| {
            Ok(DummySecret {
                variable: rule.name.clone(),
                origin: rule.origin.clone(),
                place: rule.place.clone(),
                value: SecretValue::load(&rule.source, &rule.origin)?,
            })
        };
        Ok(Self {
            variables: variables.map(|name| (server.clone(), name.clone())).collect(),
            secrets: rules.map(load).collect::<Result<_, _>>()?,
        })
    }

    /// Puts secrets in place of the dummies in a request's `headers` and query. A dummy that is
    /// anywhere else in those, or is going elsewhere, has the request denied.
    pub fn replace(&self, target: &Target, headers: &mut HeaderMap) -> Result<Replaced, Denial> {
        let origin = &target.origin;
        let mut replaced = Replaced::default();
        // An earlier request may have left a secret with the origin, so every response is searched.
        for DummySecret { value, .. } in
            self.secrets.iter().filter(|secret| secret.origin == *origin)
        {
            replaced.needles.extend(value.needles().chain([for_query(value).into()]));
        }
        for (name, header) in headers.iter_mut() {
            let login = basic_login(header);
            let text = login.as_deref().unwrap_or(header.as_bytes());
            let place = SecretPlace::Header(name.to_string());
            let Some((before, secret, after)) = self.find(text, origin, &place)? else { continue };
            let mut real = [before, &secret.0, after].concat();
            if login.is_some() && matches!((before, after), ([.., b':'], []) | ([], [b':', ..])) {
                let encoded = BASE64_STANDARD.encode(real);
                real = format!("Basic {encoded}").into();
                replaced.needles.push(encoded.into());
            } else if login.is_some() || before.len() > MAX_PREFIX || !after.is_empty() {
                return Err(mixed_with_text());
            }
            *header = HeaderValue::from_bytes(&real).map_err(|_| mixed_with_text())?;
            header.set_sensitive(true);
            replaced.places.push(name.to_string());
        }

        let mut parameters = Vec::new();
        for parameter in target.query.iter().flat_map(|query| query.split('&')) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            parameters.push(
                match self.find(value.as_bytes(), origin, &SecretPlace::Query(name.into()))? {
                    None => parameter.to_owned(),
                    Some(([], secret, [])) => {
                        replaced.places.push(format!("?{name}"));
                        format!("{name}={}", for_query(secret))
                    }
                    Some(_) => return Err(mixed_with_text()),
                },
            );
        }
        replaced.query = target.query.is_some().then(|| parameters.join("&"));
        Ok(replaced)
    }

    /// Splits `text` around a dummy, if it has one, and returns the secret for that `place`.
    #[expect(clippy::type_complexity, reason = "the three parts are in the order of the text")]
    fn find<'a>(
        &'a self,
        text: &'a [u8],
        origin: &Origin,
        place: &SecretPlace,
    ) -> Result<Option<(&'a [u8], &'a SecretValue, &'a [u8])>, Denial> {
        for (server, variable) in &self.variables {
            let dummy = dummy_value(variable);
            let Some(start) = memchr::memmem::find(text, dummy.as_bytes()) else { continue };
            let secret = self.secrets.iter().find(|secret| {
                (&secret.variable, &secret.origin, &secret.place) == (variable, origin, place)
            });
            let secret = secret.ok_or_else(|| not_granted(server, variable, origin, place))?;
            return Ok(Some((&text[..start], &secret.value, &text[start + dummy.len()..])));
        }
        Ok(None)
    }
}

/// Returns the `USER:PASSWORD` of a header that has HTTP's basic authentication.
fn basic_login(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    BASE64_STANDARD.decode(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

fn for_query(secret: &SecretValue) -> String {
    percent_encode(&secret.0, NOT_IN_QUERY).to_string()
}

fn not_granted(server: &ToolName, variable: &str, origin: &Origin, place: &SecretPlace) -> Denial {
    let (key, kind, name) = match place {
        SecretPlace::Header(name) => ("header", "header", excerpt(name)),
        SecretPlace::Query(name) => ("query", "parameter", excerpt(name)),
    };
    let flag = match &*name {
        "authorization" if key == "header" => format!("{variable}={origin}"),
        _ => format!("{variable}={origin},{key}={name}"),
    };
    Denial::new("secret", format!("the {kind} `{name}` is to carry {variable}, which is not granted there"))
        .with_remedy(format!(
            "if {origin} is meant to have that secret, pass `--secret {}` to `ampoule mcp {server}`, or add an [[egress.dummy]] to the policy",
            shell_word(flag)
        ))
}

fn mixed_with_text() -> Denial {
    Denial::new(
        "secret",
        "it has a secret's dummy inside other text, where the gateway puts no secret",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const DUMMY: &str = "ampoule-KEY-dummy";

    /// Returns the header and the query that would be sent, or the reason for the denial.
    fn send(url: &str, name: &'static str, value: &str) -> Result<(String, String), String> {
        let secret = |place| DummySecret {
            variable: "KEY".into(),
            origin: "https://api.test".parse().unwrap(),
            place,
            value: SecretValue(b"real&key".into()),
        };
        let dummies = Dummies {
            variables: vec![("server".parse().unwrap(), "KEY".into())],
            secrets: [
                SecretPlace::Header("authorization".into()),
                SecretPlace::Query("key".into()),
            ]
            .map(secret)
            .into(),
        };
        let mut headers = HeaderMap::new();
        headers.insert(name, value.parse().unwrap());
        let replaced =
            dummies.replace(&url.parse().unwrap(), &mut headers).map_err(|denial| denial.reason)?;
        Ok((headers[name].to_str().unwrap().into(), replaced.query.unwrap_or_default()))
    }

    #[test]
    fn a_secret_takes_its_dummys_place_in_a_header_a_login_or_a_parameter() {
        let header = |value: &str| send("https://api.test/", "authorization", value).unwrap().0;
        assert_eq!(header(&format!("token {DUMMY}")), "token real&key");
        let basic = |login: &str| format!("Basic {}", BASE64_STANDARD.encode(login));
        assert_eq!(header(&basic(&format!("me:{DUMMY}"))), basic("me:real&key"));
        assert_eq!(header(&basic(&format!("{DUMMY}:"))), basic("real&key:"));
        assert_eq!(header("Bearer own"), "Bearer own");
        let sent = send(&format!("https://api.test/?a=b&key={DUMMY}&c"), "accept", "*/*");
        assert_eq!(sent.unwrap().1, "a=b&key=real%26key&c");
    }

    #[test]
    fn a_dummy_for_another_origin_or_place_or_in_other_text_is_denied() {
        for (url, name, value, reason) in [
            ("https://other.test/", "authorization", DUMMY, "not granted there"),
            ("http://api.test/", "authorization", DUMMY, "not granted there"),
            ("https://api.test:444/", "authorization", DUMMY, "not granted there"),
            ("https://api.test/", "x-title", DUMMY, "the header `x-title`"),
            (&format!("https://api.test/?title={DUMMY}"), "accept", "", "the parameter `title`"),
            (&format!("https://api.test/?key=a{DUMMY}"), "accept", "", "inside other text"),
            ("https://api.test/", "authorization", &format!("{DUMMY} x"), "inside other text"),
            ("https://api.test/", "authorization", &format!("{DUMMY:>40}"), "inside other text"),
        ] {
            let denied = send(url, name, value).unwrap_err();
            assert!(denied.contains(reason), "{url} {value}: {denied}");
        }
    }
}
