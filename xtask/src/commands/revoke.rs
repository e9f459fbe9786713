//! `revoke` issues the next revocation list. Each list holds all that the one before it held.

use std::path::{Path, PathBuf};

use ampoule_admission::bundle::{Bundle, Credential, SigstoreRoot};
use ampoule_admission::catalogue::CatalogueName;
use ampoule_admission::identity::Identity;
use ampoule_admission::revocations::{Fingerprint, RevocationList, Revocations, SUBJECT};
use ampoule_admission::{ComponentRange, limits};
use ampoule_base::text::printable_path;
use ampoule_base::{Digest, Span, files};
use ampoule_store::Home;
use ampoule_store::remote::Place;
use anyhow::{Context, Result, ensure};

use crate::release::next::{NextRelease, Settings};
use crate::release::place_parser;
use crate::release::publisher::Publisher;
use crate::signing::{Signer, SignerOptions};
use crate::{attest, printer};

const LIFETIME: Span = Span::seconds(30 * 86_400);

#[derive(clap::Args)]
pub struct Options {
    /// The list to extend, or to start
    #[arg(long, value_name = "FILE", default_value = "revocations.sigstore.json")]
    list: PathBuf,
    /// In place of a file: extend the list of the release at this address, and publish that
    #[arg(long, value_name = "ADDRESS", value_parser = place_parser(), conflicts_with_all = ["list", "start_over_at"])]
    at: Option<Place>,
    /// With --at: drop every earlier revocation, and keep only what this command names
    #[arg(long, requires = "at")]
    start_over: bool,
    /// With --at: the catalogue's name, if it is not the address
    #[arg(long, requires = "at")]
    name: Option<CatalogueName>,
    /// With --at: do without TLS, as is the default for a registry on this machine
    #[arg(long, requires = "at")]
    plain_http: bool,
    /// Revoke an image
    #[arg(long = "measurement", value_name = "sha256:…")]
    measurements: Vec<Digest>,
    /// Revoke a key
    #[arg(long = "public-key", value_name = "FILE.pub|sha256:…")]
    keys: Vec<String>,
    /// Revoke a keyless identity of this OIDC issuer
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// With --issuer: the exact e-mail address or workflow URI in the certificate
    #[arg(long, value_name = "ID", requires = "issuer")]
    identity: Option<String>,
    /// In place of --identity: the certificate's source repository
    #[arg(long, value_name = "URL", requires = "issuer")]
    repository: Option<String>,
    /// With --repository: the certificate's ref, such as refs/heads/main
    #[arg(long = "ref", value_name = "REF", requires = "issuer")]
    git_ref: Option<String>,
    /// Revoke every image that holds such a component, as in 'jq < 1.8.1'
    #[arg(long = "component", value_name = "RANGE")]
    components: Vec<ComponentRange>,
    /// How long hosts accept the list. Run this again before then, even with nothing to add
    /// [default: 30d, or with --at as the last release]
    #[arg(long, value_name = "DURATION")]
    valid_for: Option<Span>,
    /// Start a new list at this serial. Hosts that install it forget all earlier revocations
    #[arg(long, value_name = "SERIAL")]
    start_over_at: Option<u64>,
    #[command(flatten)]
    signer: SignerOptions,
    /// Check a list that another credential signed against this policy, not the host's
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

impl Options {
    fn additions(&self) -> Result<Revocations> {
        let mut additions = Revocations::default();
        additions.measurements.extend(&self.measurements);
        additions.keys = self.keys.iter().map(|key| fingerprint(key)).collect::<Result<_>>()?;
        additions.components = self.components.clone();
        if let Some(issuer) = &self.issuer {
            let [identity, repository, git_ref] =
                [&self.identity, &self.repository, &self.git_ref].map(Option::as_deref);
            additions.keyless.push(
                Identity::new(issuer, identity, repository, git_ref).map_err(anyhow::Error::msg)?,
            );
        }
        Ok(additions)
    }
}

pub fn run(home: &Home, options: Options) -> Result<()> {
    let additions = options.additions()?;
    if options.at.is_none() {
        warn_of_unknown_names(home, options.policy.as_deref(), &additions);
    }
    let signer = options.signer.open(home)?;
    if let Some(place) = &options.at {
        let published = publish_list(home, signer, place, additions, &options);
        return published.with_context(|| format!("cannot publish to {place}"));
    }

    let path = std::path::absolute(&options.list)?;
    let _lock = files::lock_folder(path.parent().unwrap_or(&path))?;
    let previous = previous_list(&path, &signer, home, options.policy.as_deref())?;
    ensure!(
        previous.is_none() || options.start_over_at.is_none(),
        "{} exists; to start over, move it away",
        printable_path(&path)
    );
    let (last_serial, mut revoked) =
        previous.map(|list| (list.serial, list.revoked)).unwrap_or_default();
    let serial = options.start_over_at.unwrap_or(last_serial.saturating_add(1));
    ensure!(
        serial > last_serial,
        "the serial must be above {last_serial}, or hosts will refuse the list"
    );
    revoked.extend(additions);
    let revokes_itself = signer
        .public_key()
        .is_some_and(|key| revoked.has_credential(&Credential::Key(key.fingerprint())));
    ensure!(
        !revokes_itself,
        "this list revokes the key that would sign it; sign with its successor"
    );

    let issued = attest::now();
    let list = RevocationList::new(
        serial,
        issued,
        issued.checked_add(options.valid_for.unwrap_or(LIFETIME).duration())?,
        revoked,
    );
    let bundle = signer.sign(&list.to_statement(), SUBJECT.as_bytes())?;
    // Hosts would install such a list, and then refuse every renewal of it.
    let identity = Bundle::parse(&bundle)?.unverified_identity();
    ensure!(
        !identity.is_some_and(|identity| list.revoked.has_credential(&identity)),
        "this list revokes the identity that would sign it; sign with its successor"
    );
    ensure!(
        bundle.len() as u64 <= limits::BUNDLE.bytes(),
        "the list would be over the limit of {}",
        limits::BUNDLE
    );
    files::write_atomically(&path, &bundle)?;
    let Revocations { measurements, keys, keyless, components, .. } = &list.revoked;
    printer::status(
        "Issued",
        format_args!(
            "{}, serial {serial}, valid until {}: {} image(s), {} key(s), {} keyless signer(s), {} component range(s)",
            printable_path(&options.list),
            list.expires,
            measurements.len(),
            keys.len(),
            keyless.len(),
            components.len()
        ),
    );
    Ok(())
}

/// Publishes the release at `place` again, with `additions` in its list.
fn publish_list(
    home: &Home,
    signer: Signer,
    place: &Place,
    additions: Revocations,
    options: &Options,
) -> Result<()> {
    let publisher = Publisher::new(home, signer, options.policy.as_deref(), false)?;
    let settings = Settings {
        name: options.name.clone(),
        list_valid_for: options.valid_for,
        plain_http: options.plain_http,
        ..Settings::default()
    };
    let mut next = NextRelease::open(home, &publisher, place, settings)?;
    ensure!(
        next.previous.is_some(),
        "there is no release there; `cargo xtask publish` makes the first"
    );
    if options.start_over {
        next.revoked = Revocations::default();
        next.revocations_restarted = Some(next.issued);
    }
    for entry in additions.entries() {
        printer::status("Revoking", entry);
    }
    next.print_effect_of(&additions);
    next.revoked.extend(additions);
    next.commit()
}

/// Warns of components and identities that match nothing on this host. That is no error, since the
/// list is for other hosts too.
fn warn_of_unknown_names(home: &Home, policy: Option<&Path>, additions: &Revocations) {
    let policy = home.policy(policy).ok();
    let stored = policy.iter().filter(|_| !additions.components.is_empty());
    let stored = stored.flat_map(|policy| home.inventories(policy)).flatten();
    let inventories: Vec<_> = stored.flat_map(|stored| stored.inventory).collect();
    let of_ranges =
        additions.components.iter().filter_map(|range| range.warning_if_unmatched(&inventories));

    let is_unknown = |identity: &&Identity| {
        policy.as_ref().is_some_and(|policy| !policy.trusts_identity(identity))
    };
    let unknown = additions.keyless.iter().filter(is_unknown);
    let of_identities = unknown
        .map(|identity| format!("{identity} matches no signer in the policy; check its spelling"));
    of_ranges
        .chain(of_identities)
        .for_each(|warning| printer::note(format_args!("warning: {warning}")));
}

fn fingerprint(argument: &str) -> Result<Fingerprint> {
    match argument.starts_with("sha256:") {
        true => Ok(argument.parse()?),
        false => Ok(files::read_text(argument.as_ref(), limits::KEY_FILE)?.parse()?),
    }
}

/// Reads and verifies the list at `path`, if there is one. Without that check, someone who edited
/// the file could have revocations dropped under a new signature.
pub fn previous_list(
    path: &Path,
    signer: &Signer,
    home: &Home,
    policy: Option<&Path>,
) -> Result<Option<RevocationList>> {
    let bytes = match files::read_regular(path, limits::BUNDLE) {
        Err(error) if error.is_not_found() => return Ok(None),
        bytes => bytes?,
    };
    let signed_by_us = || {
        let bundle = Bundle::parse(&bytes).ok()?;
        let key = signer.public_key()?;
        let signed = bundle.verify(Digest::of(SUBJECT), [key], &SigstoreRoot::default()).ok()?;
        let is_ours = signed.credential == Credential::Key(key.fingerprint());
        RevocationList::from_statement(&signed.statement().ok()?).ok().filter(|_| is_ours)
    };
    let by_policy = || Ok::<_, anyhow::Error>(home.policy(policy)?.read_revocation_list(&bytes)?);
    let list = signed_by_us().map_or_else(by_policy, Ok).with_context(|| {
        format!(
            "refusing to extend {}, which neither this key nor the policy vouches for",
            printable_path(path)
        )
    });
    list.map(Some)
}
