//! The result of auditing a packed image.

use ampoule_base::Digest;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    /// The rules that were applied.
    pub rules: Vec<String>,
    /// Empty if the image passed.
    pub findings: Vec<Finding>,
    /// The number of `=y` options in the configuration that the kernel carries.
    pub kernel_options: usize,
    /// The initrd's regular files.
    pub files: Vec<AuditedFile>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditedFile {
    pub path: String,
    pub executable: bool,
    pub size: u64,
    pub digest: Digest,
}

impl Audit {
    pub fn passed(&self) -> bool {
        !self.rules.is_empty() && self.findings.is_empty()
    }
}
