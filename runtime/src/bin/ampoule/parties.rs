//! The flags with which `ampoule follow` is told whom to trust.

use std::path::Path;

use ampoule_admission::SignerName;
use ampoule_admission::identity::Identity;
use ampoule_base::text::excerpt;
use ampoule_store::{FollowOptions, NewCredential, Party};
use anyhow::{Result, anyhow, bail, ensure};

use crate::trust::read_key;

#[derive(clap::Args)]
pub struct PartyFlags {
    /// Who signs the releases: a public key's file, a keyless identity, or a signer in the policy.
    /// Its vote counts too. Repeat it for each of that party's credentials
    #[arg(long, value_name = "[NAME=]FILE.pub|ID", required = true)]
    publisher: Vec<String>,
    /// Another party whose vote counts, written as for --publisher; may be repeated
    #[arg(long = "signer", value_name = "[NAME=]FILE.pub|ID", requires = "quorum")]
    signers: Vec<String>,
    /// How many of those parties must vote for an image [default: 1, if there is only the publisher]
    #[arg(long, value_name = "COUNT")]
    quorum: Option<usize>,
    /// The OIDC issuer of the keyless identities
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
}

impl PartyFlags {
    /// Reads the keys, and returns options that take every tool.
    pub fn options(&self) -> Result<FollowOptions> {
        let mut publisher = Party::new(None, Vec::new());
        for argument in &self.publisher {
            let Party { name, credentials, .. } = self.party(argument)?;
            ensure!(
                name.is_none() || publisher.name.is_none() || name == publisher.name,
                "a catalogue has one publisher; name the other parties with --signer"
            );
            publisher.name = name.or(publisher.name);
            publisher.credentials.extend(credentials);
        }
        let mut options = FollowOptions::new(publisher);
        options.signers =
            self.signers.iter().map(|argument| self.party(argument)).collect::<Result<_>>()?;
        options.quorum = self.quorum.unwrap_or(1);
        Ok(options)
    }

    fn party(&self, argument: &str) -> Result<Party> {
        let named = argument.split_once('=').filter(|_| !Path::new(argument).exists());
        let named = named.and_then(|(name, rest)| Some((name.parse::<SignerName>().ok()?, rest)));
        let (name, text) = named.map_or((None, argument), |(name, rest)| (Some(name), rest));
        let is_identity = !Path::new(text).exists() && (text.contains("://") || text.contains('@'));
        let credential = match (&self.issuer, text.parse::<SignerName>()) {
            (Some(issuer), _) if is_identity => NewCredential::Identity(
                Identity::new(issuer, Some(text), None, None)
                    .map_err(|message| anyhow!(message))?,
            ),
            (_, Ok(known))
                if name.is_none() && !Path::new(text).is_file() && !text.ends_with(".pub") =>
            {
                return Ok(Party::new(Some(known), Vec::new()));
            }
            (None, _) if is_identity => bail!(
                "`{}` is no file\n  hint: for a keyless identity, add --issuer URL; download a key first",
                excerpt(text)
            ),
            _ => NewCredential::Key(read_key(text.as_ref())?),
        };
        Ok(Party::new(name, vec![credential]))
    }
}
