//! Checks a JWT against the issuers of the callers file.

use jsonwebtoken::dangerous::insecure_decode_claims;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Validation, decode, decode_header};
use serde_json::Value;

use super::issuer_keys::IssuerKeys;
use crate::callers::CallersFile;
use crate::failure::Failure;

/// How far an issuer's clock may be from this host's, in seconds.
const LEEWAY: u64 = 30;

/// Returns the name of the issuer that signed `token`, and the token's claims, which have a subject.
pub fn verify<'a>(
    token: &str,
    callers: &'a CallersFile,
    keys: &IssuerKeys,
) -> Result<(&'a str, Value), Failure> {
    let refused = |reason| Failure::BadToken { reason };
    // Nothing here is believed yet. It only picks the keys to try.
    let unverified = decode_header(token)
        .and_then(|header| Ok((header, insecure_decode_claims::<Value>(token)?)));
    let (header, claimed) = unverified.map_err(|_| Failure::Unauthorized)?;
    let issuer = callers.issuers.iter().find(|(_, issuer)| claimed["iss"] == *issuer.url);
    let (name, issuer) = issuer.ok_or(refused("this server does not know its issuer"))?;
    if header.alg.family() == AlgorithmFamily::Hmac {
        return Err(refused("it is not signed with a public key"));
    }
    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[&issuer.url]);
    validation.set_audience(&[&issuer.audience]);
    validation.set_required_spec_claims(&["aud", "exp", "iss", "sub"]);
    validation.validate_nbf = true;
    validation.leeway = LEEWAY;

    for key in keys
        .matching(issuer, header.kid.as_deref())
        .ok_or(Failure::Unusable { what: "keys for that issuer" })?
    {
        let reason =
            match decode::<Value>(token, &key, &validation).map_err(|error| error.into_kind()) {
                Ok(token)
                    if token.claims["sub"].as_str().is_some_and(|subject| !subject.is_empty()) =>
                {
                    return Ok((name, token.claims));
                }
                Err(ErrorKind::ExpiredSignature) => "it has expired",
                Err(ErrorKind::ImmatureSignature) => "it is not valid yet",
                Err(ErrorKind::InvalidAudience) => "it is for another audience",
                Ok(_) | Err(ErrorKind::MissingRequiredClaim(_)) => "it lacks `aud`, `exp` or `sub`",
                Err(_) => continue,
            };
        return Err(refused(reason));
    }
    Err(refused("none of its issuer's keys signed it"))
}
