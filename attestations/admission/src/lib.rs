//! Ampoule's formats, and the decision whether an image may run.
//!
//! [`admit`] turns a [`Candidate`], a [`Policy`] and a [`HostState`] into a [`VerifiedImage`] or a
//! [`Refusal`]. Nothing else can make a [`VerifiedImage`], and every back end requires one.
//!
//! This crate opens no file and reads no clock. The caller passes in the bytes and the time, and
//! `ampoule-store` does that for a host.
//!
//! To audit admission, read in this order:
//!
//! 1. `check/mod.rs`, which fixes the order: signatures, then unpacking, then the rules.
//! 2. `check/evidence.rs` and [`bundle`], which decide which statements count, and
//!    `verified_bundles.rs`, which spares a server from checking a signature twice.
//! 3. [`archive`] and [`manifest`], which open the image.
//! 4. `check/rules.rs`, which has each rule of the policy, and `check/scan.rs`.
//! 5. [`policy`], [`identity`] and [`revocations`], which say what the rules are given.
//! 6. `policy/catalogue.rs` and [`catalogue`], which decide whether a host may install a release,
//!    and `check/followed.rs`, which applies an installed one to an image.
#![deny(missing_docs)]

mod advisory;
pub mod archive;
mod audit_key;
pub mod bundle;
pub mod candidate;
pub mod catalogue;
mod check;
pub mod component;
pub mod egress;
mod file_names;
pub mod identity;
pub mod initrd;
mod key;
pub mod limits;
pub mod manifest;
mod name;
pub mod policy;
mod refusal;
pub mod revocations;
pub mod root_disk;
#[cfg(feature = "sign")]
pub mod sign;
pub mod statement;
mod verified_bundles;
mod version;

pub use advisory::{AdvisoryId, Severity};
pub use audit_key::{AuditKey, AuditKeyError};
pub use bundle::BundleFault;
pub use candidate::Candidate;
pub use check::{
    Assessment, BundleReport, Check, Expected, Rule, ScanAllowance, SignedImage, SignedScan,
    VerifiedImage, admit, assess, newest_scans, open_signed,
};
pub use component::ComponentRange;
pub use key::PublicKey;
pub use manifest::Manifest;
pub use name::{SignerName, ToolName};
pub use policy::{HostState, Policy};
pub use refusal::{OpenFinding, Refusal};
pub use verified_bundles::Attestation;
pub use version::Version;
