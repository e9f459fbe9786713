//! Keyless identities. Matching is exact: there are no patterns to get wrong.

use std::fmt;

use ampoule_base::text::{excerpt, is_deceptive};
use serde::{Deserialize, Serialize};

use crate::bundle::CertificateClaims;
use crate::statement::provenance::Repository;

/// A keyless identity that a policy trusts or revokes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Fields", into = "Fields")]
pub struct Identity {
    /// The URL of the OIDC issuer that vouches for the subject.
    pub issuer: String,
    /// Whom the certificate must name.
    pub subject: Subject,
}

/// Whom a keyless certificate must name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    /// The certificate has exactly this e-mail address or URI.
    Exact(String),
    /// The certificate is that of any workflow that ran for this repository at this ref.
    Source {
        /// The repository that the workflow ran for.
        repository: Repository,
        /// The ref in full, such as `refs/heads/main`.
        git_ref: String,
    },
}

/// An identity as a policy or a revocation list writes it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    issuer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    identity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repository: Option<String>,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    git_ref: Option<String>,
}

impl TryFrom<Fields> for Identity {
    type Error = String;

    fn try_from(Fields { issuer, identity, repository, git_ref }: Fields) -> Result<Self, String> {
        Self::new(&issuer, identity.as_deref(), repository.as_deref(), git_ref.as_deref())
    }
}

impl From<Identity> for Fields {
    fn from(Identity { issuer, subject }: Identity) -> Self {
        let (identity, repository, git_ref) = match subject {
            Subject::Exact(identity) => (Some(identity), None, None),
            Subject::Source { repository, git_ref } => {
                (None, Some(repository.to_string()), Some(git_ref))
            }
        };
        Self { issuer, identity, repository, git_ref }
    }
}

impl Identity {
    /// Makes an identity from an issuer and either `identity`, or both `repository` and `git_ref`.
    /// It fails on any other combination, and on a value that is empty or looks like a pattern.
    pub fn new(
        issuer: &str,
        identity: Option<&str>,
        repository: Option<&str>,
        git_ref: Option<&str>,
    ) -> Result<Self, String> {
        let issuer = exact_value("issuer", issuer)?;
        if !issuer.starts_with("https://") && !issuer.starts_with("http://") {
            return Err(format!("the issuer `{}` is not a URL", excerpt(&issuer)));
        }
        let subject = match (identity, repository, git_ref) {
            (Some(identity), None, None) => Subject::Exact(exact_value("identity", identity)?),
            (None, Some(repository), Some(git_ref)) if git_ref.trim().starts_with("refs/") => {
                let repository = repository.parse().map_err(|error| format!("{error}"))?;
                Subject::Source { repository, git_ref: exact_value("ref", git_ref)? }
            }
            (None, Some(_), Some(_)) => Err("write `ref` in full, like refs/heads/main")?,
            (None, None, None) => Err("an issuer alone would trust everybody who can sign in \
                 there; add `identity`, or `repository` and `ref`")?,
            _ => Err("give either `identity`, or both `repository` and `ref`")?,
        };
        Ok(Self { issuer, subject })
    }

    /// Returns whether a certificate with `claims` has exactly this identity.
    pub fn matches(&self, claims: &CertificateClaims) -> bool {
        self.issuer == claims.issuer
            && match &self.subject {
                Subject::Exact(identity) => *identity == claims.identity,
                Subject::Source { repository, git_ref } => {
                    claims.repository == Some(repository.to_string())
                        && claims.git_ref.as_ref() == Some(git_ref)
                }
            }
    }

    /// Returns whether `claims` have this identity, ignoring case and any final slash. A revocation
    /// uses this, since one that missed by a difference in spelling would fail open.
    pub(crate) fn could_match(&self, claims: &CertificateClaims) -> bool {
        let is_same = |ours: &str, theirs: Option<&String>| {
            theirs.is_some_and(|theirs| loose_spelling(ours) == loose_spelling(theirs))
        };
        is_same(&self.issuer, Some(&claims.issuer))
            && match &self.subject {
                Subject::Exact(identity) => is_same(identity, Some(&claims.identity)),
                Subject::Source { repository, git_ref } => {
                    is_same(&repository.to_string(), claims.repository.as_ref())
                        && is_same(git_ref, claims.git_ref.as_ref())
                }
            }
    }

    /// Returns the loose spelling of the exact subject, or else of the repository.
    pub(crate) fn loose_name(&self) -> String {
        match &self.subject {
            Subject::Exact(identity) => loose_spelling(identity),
            Subject::Source { repository, .. } => loose_spelling(&repository.to_string()),
        }
    }

    /// Returns whether the two identities could have one holder, however each is spelled.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        loose_spelling(&self.issuer) == loose_spelling(&other.issuer)
            && match (&self.subject, &other.subject) {
                (Subject::Exact(workflow), Subject::Source { repository, git_ref })
                | (Subject::Source { repository, git_ref }, Subject::Exact(workflow)) => {
                    loose_spelling(workflow)
                        .starts_with(&format!("{}/", loose_spelling(&repository.to_string())))
                        && workflow.ends_with(&format!("@{git_ref}"))
                }
                (one, another) => {
                    loose_spelling(&one.to_string()) == loose_spelling(&another.to_string())
                }
            }
    }
}

/// Returns `text` in lower case and with no final slash, for a loose comparison.
fn loose_spelling(text: &str) -> String {
    text.trim_end_matches('/').to_lowercase()
}

/// Trims the value of `field`, and fails if it is empty or holds a `*` or a deceptive character.
fn exact_value(field: &str, text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err(format!("`{field}` is empty, so it would match nobody")),
        text if text.contains('*') => Err(format!("`{field}` is matched exactly; remove the `*`")),
        text if text.contains(is_deceptive) => Err(format!("`{field}` has a control character")),
        text => Ok(text.to_owned()),
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(identity) => f.write_str(identity),
            Self::Source { repository, git_ref } => write!(f, "{repository} at {git_ref}"),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (issuer {})", self.subject, self.issuer)
    }
}
