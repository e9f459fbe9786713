//! Short names for the types that the other files mention.

pub use std::collections::{BTreeMap, BTreeSet};
pub use std::convert::identity;
pub use std::ffi::{OsStr, OsString};
pub use std::fmt::{Debug, Display};
pub use std::fs::File;
pub use std::hash::Hash;
pub use std::io;
pub use std::io::{Read, Write};
pub use std::net::SocketAddr;
pub use std::num::NonZero;
pub use std::ops::Range;
pub use std::os::fd::AsFd;
pub use std::panic::{RefUnwindSafe, UnwindSafe};
pub use std::path::{Path, PathBuf};
pub use std::str::FromStr;
pub use std::sync::Arc;
pub use std::time::Duration;

pub use ampoule::attestations::archive::{ArchiveFault, Contents, Member};
pub use ampoule::attestations::bundle::{
    Bundle, CertificateClaims, Credential, Signed, SigstoreRoot,
};
pub use ampoule::attestations::egress::{EgressRule, Origin, Target};
pub use ampoule::attestations::files::{ReadError, ReadFault};
pub use ampoule::attestations::folder::{BundleFile, FolderError};
pub use ampoule::attestations::manifest::{
    BootMethod, Capabilities, Isolation, Limits, Platform, Syscall, Tool, Usage, WarmUp,
};
pub use ampoule::attestations::policy::egress::{
    AddressRange, DenyRule, EgressPolicy, MediaRange, Place, Secret, SecretSource, UpstreamProxy,
};
pub use ampoule::attestations::policy::{
    Addition, Identity, IsolationRules, ListFault, ListStore, NewCredential, PolicyEditor,
    PolicyError, Signer, Subject, Update, VmmDigests,
};
pub use ampoule::attestations::sign::{SigningError, SigningKey};
pub use ampoule::attestations::statement::audit::{AuditedFile, Finding};
pub use ampoule::attestations::statement::provenance::{
    BuildDefinition, Builder, Checkout, ExternalParameters, InternalParameters, Repository,
    RunDetails,
};
pub use ampoule::attestations::statement::revocations::Revoked;
pub use ampoule::attestations::statement::sbom::{Component, Dependency, License};
pub use ampoule::attestations::statement::{
    Audit, Kind, Predicate, Provenance, Resource, RevocationList, Sbom, Statement,
};
pub use ampoule::attestations::toml_file::{LineError, TomlFile};
pub use ampoule::attestations::{
    Assessment, Attestation, BundleFault, BundleReport, Candidate, Check, ComponentRange, Digest,
    Expected, Hasher, InvalidValue, Manifest, Policy, PublicKey, Refusal, Rule, SealedBytes,
    SignerName, Size, Span, ToolName, VerifiedImage, Version,
};
pub use ampoule::backend::{Accel, BackendKind};
pub use ampoule::initrd::Entry;
pub use ampoule::jail::Program;
pub use ampoule::remote::{Address, Registry, RemoteError};
pub use ampoule::{
    AdmitError, Call, Cancellation, Capture, Denial, Ending, Exchange, Facts, Home, ImageRef,
    Input, Launcher, Limit, Outcome, Pool, PoolError, PoolOptions, PoolStatus, Preferences, Record,
    Request, RunError, Selector, Served, Snapshots, Stdio, Store, StoreError, StoredImage, Traffic,
};
pub use ampoule_attestations as attestations;
pub use ampoule_protocol as protocol;
pub use ampoule_protocol::{Confinement, Exit, Flow, Frame, FromGuest, Start, Summary, ToGuest};
pub use jiff::Timestamp;
pub use serde::Serialize;
pub use serde::de::DeserializeOwned;

/// The traits that a type has without asking, and can lose without anybody noticing.
pub trait AutoTraits: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}
impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> AutoTraits for T {}

/// Stands for a value of any type, in code that is compiled and never run.
pub fn any<T>() -> T {
    unreachable!("this is only compiled")
}
