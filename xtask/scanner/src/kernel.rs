//! Decides whether a kernel CVE can be in a build, from the files that its record names.

use std::collections::BTreeSet;

use ampoule_admission::statement::KernelFiles;
use ampoule_admission::statement::scan::Status;

use crate::ScanError;

/// Which files of a kernel's tree were compiled.
#[derive(Debug)]
pub struct KernelEvidence {
    compiled: BTreeSet<String>,
    not_compiled: BTreeSet<String>,
}

/// What the evidence shows about one CVE.
pub(crate) struct FileVerdict<'a> {
    pub status: Status,
    pub reason: &'static str,
    /// The files that the reason is about.
    pub files: BTreeSet<&'a str>,
}

impl KernelEvidence {
    /// Combines what several parties state, or returns `None` if there are none. A file counts as
    /// not compiled only if all of them say so.
    pub fn agreed<'a>(
        statements: impl IntoIterator<Item = &'a KernelFiles>,
    ) -> Result<Option<Self>, ScanError> {
        let mut agreed: Option<Self> = None;
        for statement in statements {
            let mut compiled = statement.compiled.paths().map_err(ScanError::KernelFiles)?;
            let mut not_compiled =
                statement.not_compiled.paths().map_err(ScanError::KernelFiles)?;
            if let Some(earlier) = agreed {
                compiled.extend(earlier.compiled);
                not_compiled.retain(|path| earlier.not_compiled.contains(path));
            }
            agreed = Some(Self { compiled, not_compiled });
        }
        Ok(agreed)
    }
}

/// Returns whether two kernel versions are on one stable branch, such as 6.12.
pub(crate) fn share_a_branch(left: &str, right: &str) -> bool {
    let branch = |version| str::split(version, ['.', '-', '~', '+']).take(2);
    branch(left).eq(branch(right))
}

/// Judges a CVE by `lists`, which has the files of each product in each record about it.
pub(crate) fn judge<'a>(
    evidence: Option<&KernelEvidence>,
    lists: &'a [Vec<String>],
) -> FileVerdict<'a> {
    let files: BTreeSet<_> = lists.iter().flatten().map(String::as_str).collect();
    let doubt = |reason, files| FileVerdict { status: Status::UnderInvestigation, reason, files };
    let Some(evidence) = evidence else {
        return doubt("nothing says which of this kernel's files were compiled", BTreeSet::new());
    };
    let those = |test: &dyn Fn(&str) -> bool| {
        let found: BTreeSet<_> = files.iter().copied().filter(|path| test(path)).collect();
        (!found.is_empty()).then_some(found)
    };
    let is_source = |path: &str| [".c", ".h", ".S"].iter().any(|ending| path.ends_with(ending));

    if let Some(files) = those(&|path| evidence.compiled.contains(path)) {
        FileVerdict { status: Status::Affected, reason: "it is in a file that was compiled", files }
    } else if let Some(files) = those(&|path| !is_source(path)) {
        doubt("it names a file that is not C, a header or assembly", files)
    } else if let Some(files) = those(&|path| !evidence.not_compiled.contains(path)) {
        doubt("it names a file that this kernel lacks, which may have been renamed", files)
    } else if lists.is_empty() || lists.iter().any(Vec::is_empty) {
        doubt("its record does not name its files", BTreeSet::new())
    } else {
        FileVerdict { status: Status::NotAffected, reason: "none of its files was compiled", files }
    }
}
