//! Replaces the dummies that an MCP server has in its variables with the real secrets.

use ampoule_admission::ToolName;
use ampoule_admission::egress::{Origin, Target};
use ampoule_admission::manifest::mcp::dummy_value;
use ampoule_admission::policy::{DummyRule, SecretPlace};
use ampoule_base::text::{excerpt, shell_word};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::GatewayError;
use crate::secrets::{SHORTEST_WORD, SecretValue};
use crate::traffic::Denial;

/// The most text that may come before a dummy in a header, such as `Bearer `. With more, a server
/// could have the origin echo a secret that is cut short, which no redaction would find.
const MAX_PREFIX: usize = 16;
/// The longest user's name that may come before a dummy in a login, for the same reason.
const MAX_USER: usize = 80;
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
        for secret in self.secrets.iter().filter(|secret| secret.origin == *origin) {
            replaced.needles.extend(secret.value.needles().chain(secret.encoded_forms()));
        }
        let names = Vec::from_iter(headers.iter().map(|(name, _)| name.clone()));
        for (name, header) in headers.iter_mut() {
            let login = basic_login(header).filter(|_| name == AUTHORIZATION);
            let text = login.as_deref().unwrap_or(header.as_bytes());
            let place = if login.is_some() {
                SecretPlace::Basic
            } else {
                SecretPlace::Header(name.to_string())
            };
            let Some((before, secret, after)) = self.find(text, origin, &place)? else { continue };
            let mut real = [before, &secret.0, after].concat();
            let is_plain = match (login.is_some(), before, after) {
                (true, [.., b':'], []) => before.len() <= MAX_USER,
                (true, [], [b':', ..]) | (false, _, []) => before.len() + after.len() <= MAX_PREFIX,
                _ => false,
            };
            // An origin may join the values of a header that is repeated.
            if !is_plain || names.iter().filter(|other| *other == name).count() > 1 {
                return Err(mixed_with_text());
            }
            if login.is_some() {
                let encoded = BASE64_STANDARD.encode(real);
                real = format!("Basic {encoded}").into();
                replaced.needles.push(encoded.into());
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

impl DummySecret {
    /// Returns the other forms in which the origin is sent the secret.
    fn encoded_forms(&self) -> Vec<Vec<u8>> {
        // Base64 has three spellings of one text, by where it starts. Each is cut to the letters that
        // its neighbours do not affect.
        let in_base64 = |offset: usize| {
            let bytes = [&[0; 2][..offset], &self.value.0].concat();
            let letters = BASE64_STANDARD.encode(&bytes).into_bytes();
            letters
                .get((offset * 8).div_ceil(6)..bytes.len() * 8 / 6)
                .filter(|part| part.len() >= SHORTEST_WORD)
                .map(Vec::from)
        };
        match self.place {
            SecretPlace::Basic => (0..3).filter_map(in_base64).collect(),
            _ => vec![for_query(&self.value).into()],
        }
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
    let (part, option) = match place {
        SecretPlace::Header(name) if name == "authorization" => {
            ("the header `authorization`".into(), String::new())
        }
        SecretPlace::Header(name) => {
            (format!("the header `{}`", excerpt(name)), format!(",header={}", excerpt(name)))
        }
        SecretPlace::Query(name) => {
            (format!("the parameter `{}`", excerpt(name)), format!(",query={}", excerpt(name)))
        }
        _ => ("its login".into(), ",basic".into()),
    };
    let flag = format!("{variable}={origin}{option}");
    Denial::new("secret", format!("{part} is to carry {variable}, which is not granted there"))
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

    fn dummies(places: &[SecretPlace]) -> Dummies {
        let secret = |place: &SecretPlace| DummySecret {
            variable: "KEY".into(),
            origin: "https://api.test".parse().unwrap(),
            place: place.clone(),
            value: SecretValue(b"real&key".into()),
        };
        Dummies {
            variables: vec![("server".parse().unwrap(), "KEY".into())],
            secrets: places.iter().map(secret).collect(),
        }
    }

    fn basic(login: &str) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(login))
    }

    /// Returns the header and the query that would be sent, or the reason for the denial.
    fn send(url: &str, name: &'static str, value: &str) -> Result<(String, String), String> {
        let dummies = dummies(&[
            SecretPlace::Header("authorization".into()),
            SecretPlace::Query("key".into()),
            SecretPlace::Basic,
        ]);
        let mut headers = HeaderMap::new();
        value.split('\n').for_each(|value| _ = headers.append(name, value.parse().unwrap()));
        let replaced =
            dummies.replace(&url.parse().unwrap(), &mut headers).map_err(|denial| denial.reason)?;
        Ok((headers[name].to_str().unwrap().into(), replaced.query.unwrap_or_default()))
    }

    #[test]
    fn a_secret_takes_its_dummys_place_in_a_header_a_login_or_a_parameter() {
        let header = |value: &str| send("https://api.test/", "authorization", value).unwrap().0;
        assert_eq!(header(&format!("token {DUMMY}")), "token real&key");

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
            (
                "https://api.test/",
                "authorization",
                &format!("padding\n{DUMMY}"),
                "inside other text",
            ),
            (
                "https://api.test/",
                "authorization",
                &basic(&format!("{:90}:{DUMMY}", "")),
                "inside other text",
            ),
            (
                "https://api.test/",
                "authorization",
                &basic(&format!("{DUMMY}:{:20}", "")),
                "inside other text",
            ),
        ] {
            let denied = send(url, name, value).unwrap_err();
            assert!(denied.contains(reason), "{url} {value}: {denied}");
        }
    }

    #[test]
    fn a_login_gets_the_secret_only_by_its_own_rule_and_any_echo_of_one_is_found() {
        let target = "https://api.test/".parse().unwrap();
        let mut headers =
            HeaderMap::from_iter([(AUTHORIZATION, basic(&format!("me:{DUMMY}")).parse().unwrap())]);
        let denial = dummies(&[SecretPlace::Header("authorization".into())])
            .replace(&target, &mut headers)
            .err()
            .unwrap();
        assert!(denial.remedy.unwrap().contains("KEY=https://api.test,basic"));

        let later = dummies(&[SecretPlace::Basic]).replace(&target, &mut HeaderMap::new()).unwrap();
        for user in ["a", "ab", "abc"] {
            let echo = basic(&format!("{user}:real&key and more"));
            assert!(
                later
                    .needles
                    .iter()
                    .any(|needle| memchr::memmem::find(echo.as_bytes(), needle).is_some()),
                "{user}"
            );
        }
    }
}
