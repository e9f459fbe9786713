//! The newest scans that a host has seen of each image. They are judged along with whatever
//! bundles come with the image, so an older scan can never take their place.
//!
//! They are kept apart from the store, since they must also hold for an image that is run from a
//! folder, that was refused, or that is removed and added again.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ampoule_admission::candidate::{BUNDLE_SUFFIX, BundleFile};
use ampoule_admission::{Assessment, Attestation, Candidate, Policy};
use ampoule_base::Digest;
use ampoule_base::files::{self, failed_to};
use jiff::Timestamp;

use crate::folder;

/// The folder of one image's scans. Each is a bundle, named by its contents.
pub(super) struct KeptScans(pub PathBuf);

impl KeptScans {
    pub fn of(home: &Path, measurement: Digest) -> Self {
        Self(home.join("scans").join(measurement.hex()))
    }

    /// Returns the kept bundles that `candidate` lacks.
    pub fn missing_from(&self, candidate: &Candidate) -> io::Result<Vec<BundleFile>> {
        let _no_writer = match File::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            opened => opened.and_then(|folder| folder.lock_shared().map(|()| folder)),
        }
        .map_err(|error| failed_to("read", &self.0, &error))?;
        let mut kept = folder::read_bundles(&self.0).map_err(io::Error::other)?;
        // A damaged one would be passed over like any other bundle, and an older scan would count.
        for BundleFile { name, contents } in &kept {
            let cause = match contents {
                Ok(bytes) if *name == file_name(bytes) => continue,
                Ok(_) => "it is damaged, so delete it",
                Err(cause) => cause,
            };
            return Err(failed_to("read", &self.0.join(name), &io::Error::other(cause)));
        }
        kept.retain(|bundle| candidate.bundles().iter().all(|own| own.contents != bundle.contents));
        Ok(kept)
    }

    /// Keeps each party's newest scans among the bundles of `candidate`, and drops those that they
    /// replace. `assessment` is of that candidate. Nothing is written unless a scan is new.
    pub fn update(
        &self,
        candidate: &Candidate,
        assessment: &Assessment,
        policy: &Policy,
        now: Timestamp,
    ) -> io::Result<()> {
        let Some(manifest) = &assessment.manifest else { return Ok(()) };
        let counts = |attestation: &&Attestation| {
            attestation.as_scan().is_some_and(|signed| signed.scan.future_date(now).is_none())
                && attestation.is_in_scope(policy, &manifest.tool.name, assessment.source.as_ref())
        };
        let scans =
            candidate.bundles().iter().zip(&assessment.bundles).filter_map(|(file, report)| {
                let attestation = report.outcome.as_ref().ok().filter(counts)?;
                let bytes = file.contents.as_ref().ok()?;
                Some((self.0.join(file_name(bytes)), bytes, attestation))
            });
        let scans: Vec<_> = scans.collect();
        let all = || scans.iter().map(|(.., attestation)| *attestation);
        let (replaced, newest): (Vec<_>, Vec<_>) =
            scans.iter().partition(|(.., attestation)| attestation.is_superseded(all(), now));

        // Anyone can make copies of a bundle that differ in their bytes, and one is enough.
        let (mut kept, unkept): (Vec<_>, Vec<_>) =
            newest.into_iter().partition(|(path, ..)| path.exists());
        let mut lock = None;
        for scan @ (path, bytes, attestation) in unkept {
            let is_copy = |(.., other): &&(_, _, &Attestation)| {
                other.credential == attestation.credential
                    && other.predicate == attestation.predicate
            };
            if !kept.iter().any(is_copy) {
                if lock.is_none() {
                    lock = Some(files::lock_folder(&self.0)?);
                }
                files::write_atomically(path, bytes)?;
                kept.push(scan);
            }
        }
        for (path, ..) in replaced.into_iter().filter(|_| lock.is_some()) {
            // One that stays does no harm, since its replacement is here.
            let _ = fs::remove_file(path);
        }
        Ok(())
    }
}

fn file_name(bundle: &[u8]) -> String {
    Digest::of(bundle).hex() + BUNDLE_SUFFIX
}
