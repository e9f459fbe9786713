//! The result of auditing a packed image.

use ampoule_base::Digest;
use serde::{Deserialize, Serialize};

/// What an audit of a packed image checked, and what it found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    /// The rules that were applied.
    pub rules: Vec<String>,
    /// The breaches of those rules. It is empty if the image passed.
    pub findings: Vec<Finding>,
    /// The number of `=y` options in the configuration that the kernel carries.
    pub kernel_options: usize,
    /// The initrd's regular files.
    pub files: Vec<AuditedFile>,
}

/// One breach of an audit's rule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// The name of the rule.
    pub rule: String,
    /// What is wrong.
    pub message: String,
}

/// One regular file in an initrd.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditedFile {
    /// The file's absolute path in the guest.
    pub path: String,
    /// Whether any of its execute bits is set.
    pub executable: bool,
    /// Its size in bytes.
    pub size: u64,
    /// The SHA-256 of its contents.
    pub digest: Digest,
}

impl Audit {
    /// Returns whether the audit applied at least one rule, and found nothing.
    pub fn passed(&self) -> bool {
        !self.rules.is_empty() && self.findings.is_empty()
    }
}
