//! `ampoule trust`: the policy's signers, and its revocation list.

use std::path::{Path, PathBuf};

use ampoule_admission::identity::Identity;
use ampoule_admission::policy::Signer;
use ampoule_admission::{PublicKey, SignerName, ToolName, limits};
use ampoule_base::text::{list, printable_path};
use ampoule_base::{Digest, files};
use ampoule_store::{Addition, ImageRef, NewCredential, PolicyEditor, PolicyError, StoredImage};
use anyhow::{Context, Result, anyhow};

use crate::host::Host;
use crate::printer;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Trust a public key, or a keyless identity
    Add(AddOptions),
    /// List the trusted signers
    List,
    /// Stop trusting a signer, or one key
    Remove {
        /// A signer's name, a key's fingerprint, or a public key file
        #[arg(value_name = "SIGNER|sha256:…|FILE.pub")]
        target: String,
    },
    /// Install a signed revocation list
    Update {
        #[arg(value_name = "FILE|URL")]
        source: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct AddOptions {
    /// A PEM public key, as `cargo xtask keygen` and cosign write
    #[arg(value_name = "FILE.pub", required_unless_present = "issuer")]
    #[arg(conflicts_with_all = ["issuer", "identity", "repository", "git_ref"])]
    key: Option<PathBuf>,
    /// The OIDC issuer of a keyless identity
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// The exact e-mail address or workflow URI in the certificate
    #[arg(long, value_name = "ID")]
    identity: Option<String>,
    /// In place of --identity: the certificate's source repository
    #[arg(long, value_name = "URL")]
    repository: Option<String>,
    /// With --repository: the certificate's ref, such as refs/heads/main
    #[arg(long = "ref", value_name = "REF")]
    git_ref: Option<String>,
    /// The party that holds it. Credentials under one name share one vote
    #[arg(long, value_name = "SIGNER")]
    name: Option<SignerName>,
    /// Trust it for this tool only; may be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<ToolName>,
}

pub fn run(host: &Host, command: Command) -> Result<()> {
    match command {
        Command::Add(options) => add(host, options),
        Command::List => show(host),
        Command::Remove { target } => remove(host, &target),
        Command::Update { source } => update(host, &source),
    }
}

fn add(host: &Host, options: AddOptions) -> Result<()> {
    let AddOptions { key, issuer, identity, repository, git_ref, name, tools } = options;
    let credential = match key {
        Some(path) => NewCredential::Key(read_key(&path)?),
        None => Identity::new(
            &issuer.unwrap_or_default(),
            identity.as_deref(),
            repository.as_deref(),
            git_ref.as_deref(),
        )
        .map(NewCredential::Identity)
        .map_err(|message| anyhow!(message))?,
    };
    let editor = PolicyEditor::open(&host.policy_path)?;
    let (name, addition) = editor.add(&credential, name, tools.into_iter().collect())?;
    let policy = printable_path(&host.policy_path);
    printer::note(match addition {
        Addition::NewSigner => format!("added the signer \"{name}\" to {policy}"),
        Addition::NewCredential => format!("added a credential to \"{name}\" in {policy}"),
        Addition::AlreadyTrusted => {
            format!("already trusted, as \"{name}\"; `ampoule trust list` says for what")
        }
    });
    Ok(())
}

pub fn read_key(path: &Path) -> Result<PublicKey> {
    files::read_text(path, limits::KEY_FILE)?.parse().with_context(|| printable_path(path))
}

fn show(host: &Host) -> Result<()> {
    let (signers, catalogues) = match host.policy() {
        Err(PolicyError::Missing { .. }) => Default::default(),
        policy => policy.map(|policy| (policy.signers().to_vec(), policy.catalogues().to_vec()))?,
    };
    if signers.is_empty() {
        printer::note("nobody is trusted, so nothing may run; see `ampoule trust add --help`");
    }
    for Signer { name, keys, identities, tools } in signers {
        let followed: Vec<_> =
            catalogues.iter().filter(|rule| rule.names(&name)).map(|rule| &rule.name).collect();
        let scope = match tools {
            None => "every tool".into(),
            Some(tools) if !tools.is_empty() => list(tools),
            Some(_) if followed.is_empty() => "revocation lists only".into(),
            Some(_) => format!("the tools of {}", list(followed)),
        };
        printer::result(format_args!("{name}, for {scope}"))?;
        let keys = keys.iter().map(|key| format!("key {}", key.fingerprint()));
        for credential in keys.chain(identities.iter().map(Identity::to_string)) {
            printer::result(format_args!("  {credential}"))?;
        }
    }
    Ok(())
}

/// Stops trusting `target`, and warns of the stored images that no longer run as a result.
fn remove(host: &Host, target: &str) -> Result<()> {
    let admitted_before = admitted_images(host);
    remove_from_policy(host, target)?;
    let admitted_now = admitted_images(host);
    let lost = admitted_before.iter().filter(|image| !admitted_now.contains(image));
    let lost: String = lost.map(|image| format!("\n  {image}")).collect();
    if !lost.is_empty() {
        printer::warning(format_args!(
            "these stored images depended on it, and no longer run:{lost}\n  \
             hint: add copies that a trusted signer has signed, or `ampoule remove` them"
        ));
    }
    Ok(())
}

/// Returns the stored images that the policy admits. It returns none if the store or the policy
/// cannot be read, since that must not stand in the way of withdrawing trust.
fn admitted_images(host: &Host) -> Vec<ImageRef> {
    let (Ok(policy), Ok(images)) = (host.policy(), host.home.store().list()) else {
        return Vec::new();
    };
    let images = images.iter().map(StoredImage::reference);
    images.filter(|image| host.home.admit(image, &policy).is_ok()).collect()
}

/// Removes the signer or the key that `target` names. A signer's name wins over a file's.
fn remove_from_policy(host: &Host, target: &str) -> Result<()> {
    let editor = PolicyEditor::open(&host.policy_path)?;
    let is_signer = |name: &SignerName| editor.has_signer(name) || !Path::new(target).exists();
    if let Some(name) = target.parse().ok().filter(is_signer) {
        editor.remove_signer(&name)?;
        printer::note(format_args!("removed the signer \"{name}\""));
        return Ok(());
    }
    let fingerprint: Digest = match target.starts_with("sha256:") {
        true => target.parse()?,
        false => read_key(target.as_ref())?.fingerprint(),
    };
    let owner = editor.remove_key(fingerprint)?;
    printer::note(format_args!("removed key {fingerprint} of \"{owner}\""));
    Ok(())
}

fn update(host: &Host, source: &Path) -> Result<()> {
    let update = host.policy()?.install_revocation_list_from(source)?;
    for entry in &update.no_longer_revoked {
        printer::warning(format_args!("no longer revoked: {entry}"));
    }
    let verb = if update.is_new { "installed" } else { "already have" };
    printer::note(format_args!(
        "{verb} revocation list {}, valid until {}",
        update.list.serial, update.list.expires
    ));
    Ok(())
}
