//! A host's signed word that one image turned certain inputs into certain outputs.
//! docs/formats.md specifies it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use ampoule_admission::bundle::{Bundle, Credential, SigstoreRoot};
use ampoule_admission::egress::EgressRule;
use ampoule_admission::manifest::Limits;
use ampoule_admission::statement::{Resource, Statement};
use ampoule_admission::{
    AuditKey, AuditKeyError, BundleFault, PublicKey, SignerName, ToolName, Version,
};
use ampoule_base::text::excerpt;
use ampoule_base::{Digest, Size};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::record::GivenEntry;
use crate::{Fingerprint, LogEntry, Outcome};

/// What a receipt says. It is the predicate of an in-toto statement, whose subjects are the outputs.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Receipt {
    /// The call's id, as the call log has it.
    pub id: String,
    /// When the call was asked for.
    pub time: Timestamp,
    /// Who asked for it.
    pub caller: String,
    /// The tool's name.
    pub tool: ToolName,
    /// The tool's version.
    pub version: Version,
    /// The image that ran.
    pub measurement: Digest,
    /// The digest of the policy that admitted the image.
    pub policy: Digest,
    /// The signers whose votes counted.
    pub signers: Vec<SignerName>,
    /// The back end that ran the call.
    pub backend: String,
    /// How the guest's code was run.
    pub accel: String,
    /// The limits that were in force.
    pub limits: Limits,
    /// The hosts that the call was allowed.
    pub hosts: Vec<EgressRule>,
    /// How many network requests the tool made.
    pub requests: usize,
    /// The id of the MCP session, if the sandbox was kept. Earlier calls may then have shaped this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// What the tool was given.
    pub inputs: ReceiptInputs,
    /// What came of it.
    pub outputs: ReceiptOutputs,
}

/// What a tool was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReceiptInputs {
    arguments: Vec<Text>,
    /// The value of each variable that the caller set.
    pub variables: BTreeMap<String, Contents>,
    /// The tool's stdin, if it had one.
    pub stdin: Option<Contents>,
    /// Whether that is all of stdin. A tool can end before all of a stream has been read.
    pub whole_stdin: bool,
    /// Each entry of the working directory by its name, and of an MCP server's folders by its path.
    pub files: BTreeMap<String, InputEntry>,
}

/// What came of a call.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReceiptOutputs {
    /// How the tool ended, as the call log has it.
    pub ending: Value,
    /// Whether the tool exited by itself, and all of its output was delivered.
    pub complete: bool,
    /// What the tool wrote to stdout.
    pub stdout: Contents,
    /// What the tool wrote to stderr.
    pub stderr: Contents,
    /// The files that it wrote, by name, or `None` if they were discarded unread.
    pub files: Option<BTreeMap<String, Contents>>,
}

/// The length and the digest of some bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contents {
    /// How many bytes there were.
    pub bytes: u64,
    /// Their SHA-256.
    pub digest: Digest,
}

/// One entry of a tool's working directory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum InputEntry {
    /// A file.
    File(Contents),
    /// A file that may be executed.
    Program(Contents),
    /// A folder.
    Folder,
    /// A symbolic link.
    Link {
        /// Where it leads.
        target: String,
    },
    /// A shared folder. The tool read it in place, so its contents are not known.
    Share,
}

/// An argument: text as it is, and any other bytes in base64.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum Text {
    Plain(String),
    Binary { base64: String },
}

/// Why a receipt could not be signed or believed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReceiptError {
    /// The bundle is malformed, or its signature is wrong.
    #[error(transparent)]
    Bundle(BundleFault),
    /// None of the keys made the signature.
    #[error(
        "none of the keys signed it\n  hint: give the public key of the host that made it, with `--key`"
    )]
    OtherSigner,
    /// The signed statement is of another kind.
    #[error("it is no receipt that this release can read: {0}")]
    NotAReceipt(String),
    /// The call's record lacks what only admission notes.
    #[error("the call's image was not admitted through its record")]
    Incomplete,
    /// The key failed.
    #[error(transparent)]
    Key(#[from] AuditKeyError),
}

impl Receipt {
    /// The predicate type of a receipt.
    pub const PREDICATE_TYPE: &str = "urn:ampoule:receipt:v1";
    /// The largest receipt that is read. One with the most files and the longest names is smaller.
    pub const MAX_SIZE: Size = Size::mib(128);

    /// Describes the call of `entry`, which ended with `outcome`.
    pub fn new(entry: &LogEntry, outcome: &Outcome) -> Result<Self, ReceiptError> {
        let facts = entry.record().facts();
        let given = facts.given;
        let mut contents = facts.input_files.iter().map(Contents::from);
        let describe = |(name, entry): (Vec<u8>, GivenEntry)| {
            let entry = match entry {
                GivenEntry::File => InputEntry::File(contents.next()?),
                GivenEntry::Program => InputEntry::Program(contents.next()?),
                GivenEntry::Folder => InputEntry::Folder,
                GivenEntry::Link(target) => InputEntry::Link { target: escaped(&target) },
                GivenEntry::Share => InputEntry::Share,
            };
            Some((escaped(&name), entry))
        };
        let inputs = ReceiptInputs {
            arguments: given.arguments.into_iter().map(Text::from).collect(),
            variables: given
                .variables
                .iter()
                .map(|(name, value)| (name.clone(), value.into()))
                .collect(),
            stdin: given.has_stdin.then(|| (&facts.stdin).into()),
            whole_stdin: given.stdin_has_ended || !given.has_stdin,
            files: given.entries.into_iter().filter_map(describe).collect(),
        };
        let names =
            outcome.output_files.iter().map(|name| escaped(name.as_os_str().as_encoded_bytes()));
        let outputs = ReceiptOutputs {
            ending: json!(outcome.ending),
            complete: outcome.complete,
            stdout: (&facts.stdout).into(),
            stderr: (&facts.stderr).into(),
            files: given
                .wants_files
                .then(|| names.zip(facts.output_files.iter().map(Contents::from)).collect()),
        };
        let header = entry.header();
        Ok(Self {
            id: header.id.clone(),
            time: header.time,
            caller: header.caller.clone(),
            tool: facts.tool.ok_or(ReceiptError::Incomplete)?,
            version: facts.version.ok_or(ReceiptError::Incomplete)?,
            measurement: facts.measurement.ok_or(ReceiptError::Incomplete)?,
            policy: facts.policy.ok_or(ReceiptError::Incomplete)?,
            signers: facts.signers,
            backend: outcome.backend.to_string(),
            accel: outcome.accel.to_string(),
            limits: outcome.limits,
            hosts: given.hosts,
            requests: outcome.requests.len(),
            session: facts.mcp.and_then(|mcp| mcp.session),
            inputs,
            outputs,
        })
    }

    /// Signs the receipt, and returns a Sigstore bundle as JSON.
    pub fn sign(&self, key: &AuditKey) -> Result<Vec<u8>, ReceiptError> {
        let statement = Statement::new(Resource::default(), Self::PREDICATE_TYPE, self);
        Ok(key.sign_statement(&Statement { subject: self.subjects(), ..statement })?)
    }

    fn subjects(&self) -> Vec<Resource> {
        let ReceiptOutputs { stdout, stderr, files, .. } = &self.outputs;
        let streams =
            [Resource::new("stdout", stdout.digest), Resource::new("stderr", stderr.digest)];
        let files = files
            .iter()
            .flatten()
            .map(|(name, file)| Resource::new(format!("output/{name}"), file.digest));
        streams.into_iter().chain(files).collect()
    }

    /// Reads the receipt in `bundle`, if one of `keys` signed it.
    pub fn verify(bundle: &[u8], keys: &[PublicKey]) -> Result<Self, ReceiptError> {
        let bundle = Bundle::parse_up_to(bundle, Self::MAX_SIZE).map_err(ReceiptError::Bundle)?;
        let signed = match bundle.verify(Digest::of(""), keys, &SigstoreRoot::default()) {
            // Anybody can get a certificate, so only a key counts.
            Ok(signed) if matches!(signed.credential, Credential::Key(_)) => signed,
            Ok(_) | Err(BundleFault::UntrustedKey(_)) => return Err(ReceiptError::OtherSigner),
            Err(fault) => return Err(ReceiptError::Bundle(fault)),
        };
        let statement = signed.statement().map_err(ReceiptError::Bundle)?;
        if statement.predicate_type != Self::PREDICATE_TYPE {
            return Err(ReceiptError::NotAReceipt(format!(
                "it is a {}",
                excerpt(statement.predicate_type)
            )));
        }
        let receipt: Self = serde_json::from_value(statement.predicate)
            .map_err(|error| ReceiptError::NotAReceipt(excerpt(error.to_string())))?;
        // cosign checks the subjects, and a replay checks the outputs, so the two must be the same.
        if receipt.subjects() != statement.subject {
            return Err(ReceiptError::NotAReceipt("its subjects are not its outputs".into()));
        }
        Ok(receipt)
    }
}

impl ReceiptInputs {
    /// Returns the caller's arguments.
    pub fn arguments(&self) -> Result<Vec<OsString>, ReceiptError> {
        let decode = |text: &Text| match text {
            Text::Plain(text) => Ok(text.into()),
            Text::Binary { base64 } => BASE64_STANDARD.decode(base64).map(OsString::from_vec),
        };
        let arguments: Result<_, _> = self.arguments.iter().map(decode).collect();
        arguments.map_err(|error| ReceiptError::NotAReceipt(error.to_string()))
    }

    /// States all of stdin, for a caller that has it all, however much of it the tool read.
    pub fn set_whole_stdin(&mut self, contents: Contents) {
        self.stdin = Some(contents);
        self.whole_stdin = true;
    }
}

impl Contents {
    /// Describes `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self { bytes: bytes.len() as u64, digest: Digest::of(bytes) }
    }

    /// Describes all that `source` gives.
    pub fn of_reader(source: impl std::io::Read) -> std::io::Result<Self> {
        let mut counted = source.take(u64::MAX);
        let digest = Digest::of_reader(&mut counted)?;
        Ok(Self { bytes: u64::MAX - counted.limit(), digest })
    }
}

impl From<&Fingerprint> for Contents {
    fn from(fingerprint: &Fingerprint) -> Self {
        Self { bytes: fingerprint.bytes(), digest: fingerprint.digest() }
    }
}

impl From<OsString> for Text {
    fn from(argument: OsString) -> Self {
        match argument.into_string() {
            Ok(text) => Self::Plain(text),
            Err(bytes) => Self::Binary { base64: BASE64_STANDARD.encode(bytes.into_vec()) },
        }
    }
}

/// Returns a file's name as text that no other name has: `\` is doubled, and a byte that is not
/// UTF-8 becomes `\xNN`.
fn escaped(name: &[u8]) -> String {
    let escape = |chunk: std::str::Utf8Chunk<'_>| {
        format!("{}{}", chunk.valid().replace('\\', r"\\"), chunk.invalid().escape_ascii())
    };
    name.utf8_chunks().map(escape).collect()
}
