//! Writes a release as one file, a tar of an OCI layout, for a host that has no network.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::{fs, io};

use ampoule_admission::candidate::{BUNDLE_SUFFIX, BundleFile};
use ampoule_admission::catalogue::InstalledRelease;
use ampoule_admission::manifest::Platform;
use ampoule_admission::policy::CatalogueRule;
use ampoule_admission::{Candidate, Expected, ToolName, assess, limits};
use ampoule_base::Digest;
use ampoule_base::files::{self, failed_to};

use super::artifact::{image_tag, place_of};
use super::error::SyncError;
use super::images::Wanted;
use super::report::{Obstacle, Progress};
use super::sync::found;
use crate::HostPolicy;
use crate::remote::{Place, RemoteError, Repository};

/// A release that was written to a file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Exported {
    /// The release's serial.
    pub serial: u64,
    /// The tools in the file, each for every platform.
    pub tools: BTreeSet<ToolName>,
    /// Those of them that this policy would refuse. They are in the file all the same, since a scan
    /// with a finding must reach the hosts that run the image.
    pub obstacles: BTreeMap<ToolName, Obstacle>,
}

impl HostPolicy {
    /// Writes the newest release of one of the policy's catalogues to `file`, with the tools that
    /// the rule takes and all their votes. It checks them as a sync would, and changes no store.
    pub fn export(
        &self,
        rule: &CatalogueRule,
        file: &Path,
        on_progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Exported, SyncError> {
        let place = place_of(rule)?;
        let source = Repository::for_reading(&place, rule.plain_http)?;
        let bundles = found(&place, source.read_release(place.reference())?)?;
        let mut host = self.host_state();
        let release = self.check_release(rule, &bundles, &host)?;
        let tools: BTreeSet<_> =
            release.catalogue.tools.keys().filter(|tool| rule.wants(tool)).cloned().collect();
        host.releases =
            [(rule.name.clone(), Ok(InstalledRelease::new(&release, tools.clone())))].into();

        let draft = Draft::beside(file)?;
        let layout = Place::Path(draft.0.join("layout"));
        let copy = Repository::for_writing(&layout, false)?;
        let mut manifests = Vec::new();
        let mut obstacles = BTreeMap::new();
        for (tool, platform, entry) in
            release.catalogue.entries().filter(|(tool, ..)| tools.contains(*tool))
        {
            let Some(platform) = Platform::all().find(|known| known.to_string() == platform) else {
                continue;
            };
            let wanted = Wanted { tool, platform, entry };
            let image =
                download(&source, wanted, on_progress).map_err(|error| wanted.incomplete(error))?;
            let verdict = wanted.verdict(assess(&image, self, &Expected::default(), &host));
            obstacles.extend(verdict.err().map(|obstacle| (tool.clone(), obstacle)));
            let manifest = copy.put_image(&image)?;
            manifests.extend(copy.put_bundles(&manifest.descriptor(), image.bundles())?);
            manifests.push((Some(image_tag(tool, image.measurement())), manifest));
        }
        manifests.push((Some(layout.tag().into()), copy.put_release(&bundles)?));
        copy.put_manifests(&manifests)?;
        draft.pack_into(file).map_err(|error| failed_to("write", file, &error))?;
        Ok(Exported { serial: release.catalogue.serial, tools, obstacles })
    }
}

fn download(
    source: &Repository,
    wanted: Wanted<'_>,
    on_progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Candidate, RemoteError> {
    let artifact = wanted.artifact();
    let mut bundles = source.read_bundles(&artifact)?;
    let attached: BTreeSet<_> =
        bundles.iter().flat_map(|bundle| &bundle.contents).map(Digest::of).collect();
    for blob in wanted.entry.bundles.iter().filter(|blob| !attached.contains(&blob.digest)) {
        let contents = Ok(source.read_listed_bundle(blob)?);
        bundles.push(BundleFile { name: blob.digest.short_hex() + BUNDLE_SUFFIX, contents });
    }
    let report =
        &mut |done| on_progress(Progress { tool: wanted.tool, done, total: artifact.image.size });
    Ok(Candidate::new(source.read_blob(&artifact.image, limits::IMAGE, report)?, bundles))
}

/// A locked folder beside the file, in which that is put together. It is removed on drop.
struct Draft(std::path::PathBuf, #[expect(dead_code, reason = "it holds the lock")] File);

impl Draft {
    fn beside(file: &Path) -> io::Result<Self> {
        // The name is fixed, so that the next export clears away what a killed one left.
        let folder = file.with_added_extension("ampoule-draft");
        let lock = files::lock_folder(&folder)?;
        let _ = fs::remove_dir_all(folder.join("layout"));
        Ok(Self(folder, lock))
    }

    fn pack_into(&self, file: &Path) -> io::Result<()> {
        let packed = self.0.join("packed");
        let mut archive = tar::Builder::new(BufWriter::new(File::create(&packed)?));
        archive.mode(tar::HeaderMode::Deterministic);
        archive.sparse(false);
        archive.append_dir_all("", self.0.join("layout"))?;
        let mut written = archive.into_inner()?;
        written.flush()?;
        written.get_ref().sync_all()?;
        fs::rename(packed, file)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
