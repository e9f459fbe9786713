//! An image's components and a folder of records, to scan one against the other.

use std::fs;
use std::path::PathBuf;

use ampoule_admission::Manifest;
use ampoule_admission::component::Inventory;
use ampoule_admission::sign::compress;
use ampoule_admission::statement::kernel_files::FileList;
use ampoule_admission::statement::{KernelFiles, Predicate};
use ampoule_scanner::{Answers, KernelEvidence, Report, ScanError, Subject, scan};
use ampoule_test_support::tiny::MANIFEST;
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const LINUX: &str = "pkg:deb/debian/linux@6.12.100-1?arch=source&distro=debian-13";

/// An image to scan, and a temporary folder with its `answers.toml` and its `feed/`.
pub struct Case {
    folder: TempDir,
    inventory: Inventory,
    pub kernel: Option<KernelEvidence>,
}

/// Returns the SBOM's component for `purl`.
pub fn component(purl: &str) -> Value {
    let (path, version) = purl.split('?').next().unwrap().rsplit_once('@').unwrap();
    json!({ "name": path.rsplit('/').next(), "version": version, "purl": purl })
}

pub fn kernel_files(compiled: &str, not_compiled: &str) -> KernelFiles {
    let list = |paths: &str| {
        FileList::from_compressed(&compress(paths.replace(' ', "\n").as_bytes()).unwrap())
    };
    KernelFiles::new(list(compiled), list(not_compiled))
}

impl Case {
    pub fn of(purls: &[&str]) -> Self {
        Self::of_components(purls.iter().copied().map(component).collect())
    }

    /// Returns an image with `components`, whose kernel, if it has one, compiled `used.c` and
    /// `used.h`, and not `idle.c`, `idle.h` or `idle.S`.
    pub fn of_components(components: Value) -> Self {
        let sbom =
            json!({ "bomFormat": "CycloneDX", "specVersion": "1.6", "components": components });
        let sbom = Predicate::Sbom(serde_json::from_value(sbom).unwrap());
        let tool = Manifest::from_json(MANIFEST.as_bytes()).unwrap().tool;
        Self {
            folder: TempDir::new().unwrap(),
            inventory: Inventory::new(&tool, [&sbom].into_iter()),
            kernel: KernelEvidence::agreed([&kernel_files(
                "used.c used.h",
                "idle.c idle.h idle.S",
            )])
            .unwrap(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Makes `records` all that `feed/` holds.
    pub fn with_feed(&self, records: &[Value]) -> &Self {
        let _ = fs::remove_dir_all(self.path("feed"));
        for (index, record) in records.iter().enumerate() {
            self.write(&format!("feed/{index}.json"), record.to_string());
        }
        self
    }

    pub fn scan_folders(
        &self,
        names: &[&str],
        commit: Option<Timestamp>,
    ) -> Result<Report<'_>, ScanError> {
        let answers = Answers::read(self.folder.path())?;
        let subject =
            Subject { inventory: &self.inventory, kernel: self.kernel.as_ref(), answers: &answers };
        let folders: Vec<_> = names.iter().map(|name| self.path(name)).collect();
        scan(&subject, &folders, |_| commit, Timestamp::now())
    }

    pub fn report(&self) -> Report<'_> {
        self.scan_folders(&["feed"], None).unwrap()
    }

    pub fn error(&self) -> String {
        self.scan_folders(&["feed"], None).unwrap_err().to_string()
    }

    /// Scans against `record` alone, and returns the status and the fix, or `clear`.
    pub fn verdict(&self, record: Value) -> String {
        let report = self.with_feed(&[record]).report();
        let findings: Vec<_> = report.scan.findings().map(|finding| finding.conclusion).collect();
        match findings[..] {
            [] => "clear".into(),
            [only] if only.fixed_in.is_some() => format!("{}, {}", only.status, only.fix()),
            [only] => only.status.to_string(),
            _ => panic!("{findings:?}"),
        }
    }

    /// Returns each finding's name and status, in order of name.
    pub fn statuses(&self) -> Vec<String> {
        let scan = self.report().scan;
        let mut all: Vec<_> =
            scan.findings().map(|one| format!("{} {}", one.id, one.conclusion.status)).collect();
        all.sort();
        all
    }
}
