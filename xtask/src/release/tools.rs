//! Changes the tools of the next release, and uploads their files.

use std::path::PathBuf;

use ampoule_admission::candidate::{BUNDLE_SUFFIX, BundleFile};
use ampoule_admission::catalogue::{Blob, Entry};
use ampoule_admission::revocations::Revocations;
use ampoule_admission::statement::Kind;
use ampoule_admission::{Candidate, Expected, Refusal, ToolName, limits};
use ampoule_base::text::suggestion;
use ampoule_store::release::image_tag;
use ampoule_store::remote::ImageArtifact;
use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::next::NextRelease;
use crate::printer::{self, Task};
use crate::recipe::Recipe;
use crate::scan::inputs::{ScanInputs, read_answers};
use crate::scan::signing;

impl NextRelease<'_> {
    /// Uploads an image that the publisher has signed, and makes it its tool's current one.
    /// Returns the tool's name and the platform.
    pub fn add_image(
        &mut self,
        image: &Candidate,
        may_roll_back: bool,
    ) -> Result<(ToolName, String)> {
        let assessment = self.publisher.policy.assess(image, &Expected::default());
        let manifest = match (assessment.manifest, assessment.verdict) {
            (Some(manifest), Ok(_)) => manifest,
            (None, Err(refusal)) if !matches!(refusal, Refusal::MalformedImage(_)) => bail!(
                "you have not signed it: {refusal}\n  hint: `cargo xtask sign` or `rebuild` adds your signature"
            ),
            (_, verdict) => bail!("{}", verdict.err().unwrap_or(Refusal::NoBundle)),
        };
        let tool = &manifest.tool;
        let platform = manifest.platform.to_string();
        let mut entry =
            Entry::new(tool.version.clone(), tool.revision, Blob::of(image.image()), self.issued);
        self.check_may_be_current(&tool.name, &platform, &entry, may_roll_back)?;

        let task = Task::start("Uploading", &tool.to_string());
        let oci = self.repository.put_image(image)?;
        let bundles = self.repository.put_bundles(&oci.descriptor(), image.bundles())?;
        self.manifests.push((Some(image_tag(&tool.name, image.measurement())), oci));
        self.manifests.extend(bundles);
        task.finish("Uploaded");
        entry.bundles = self.own_bundles(image);
        self.tools.entry(tool.name.clone()).or_default().insert(platform.clone(), entry);
        Ok((tool.name.clone(), platform))
    }

    /// Makes an image that is in the repository already its tool's current one.
    pub fn choose(
        &mut self,
        tool: &ToolName,
        platform: &str,
        entry: &Entry,
        may_roll_back: bool,
    ) -> Result<()> {
        self.check_may_be_current(tool, platform, entry, may_roll_back)?;
        let mut entry = entry.clone();
        entry.chosen = self.issued;
        // The last release may have a newer scan of the same image.
        if let Some(current) =
            self.current(tool, platform).filter(|current| current.image == entry.image)
        {
            entry.bundles = current.bundles.clone();
        }
        self.tools.entry(tool.clone()).or_default().insert(platform.into(), entry);
        Ok(())
    }

    pub fn remove(&mut self, tool: &ToolName) -> Result<()> {
        let advice = suggestion(tool.as_str(), self.tools.keys().map(ToolName::as_str));
        self.tools
            .remove(tool)
            .map(drop)
            .with_context(|| format!("the release has no {tool} to remove{advice}"))
    }

    /// Scans one of the release's images, and publishes the scan with it. `recipes` may hold the
    /// recipe whose answers apply; otherwise a stock one's do.
    pub fn scan(
        &mut self,
        tool: &ToolName,
        platform: &str,
        advisories: &[PathBuf],
        recipes: &[Recipe],
    ) -> Result<()> {
        let mut entry =
            self.current(tool, platform).context("the release has no such image")?.clone();
        let image = self.download(&entry)?;
        let super::publisher::Publisher { policy, signer, .. } = self.publisher;
        let inputs = ScanInputs::verified(&image, &Expected::default(), policy)?;
        let answers =
            read_answers(&inputs.tool, recipes.iter().find(|recipe| recipe.tool.name == *tool))?;
        let mut report = inputs.scan(&answers, advisories)?;
        let (name, bundle) = signing::sign(&mut report, &image, policy, signer)?;
        for warning in inputs.warnings.iter().chain(&report.warnings) {
            printer::note(format_args!("warning: {tool}: {warning}"));
        }
        printer::status(
            "Scanned",
            format_args!("{tool}: {} open finding(s)", report.scan.open_findings().count()),
        );

        let subject = ImageArtifact::of(entry.image.digest, entry.image.size).subject;
        self.manifests.push((None, self.repository.put_bundle(&subject, &bundle)?));
        entry.bundles =
            self.own_bundles(&image.with_bundles([BundleFile { name, contents: Ok(bundle) }]));
        self.tools.entry(tool.clone()).or_default().insert(platform.into(), entry);
        Ok(())
    }

    /// Fails if a file that the release names is not in the repository, since then no host could
    /// move to the release at all.
    pub fn check_is_whole(&self) -> Result<()> {
        for (tool, images) in &self.tools {
            for blob in images.values().flat_map(|entry| entry.bundles.iter().chain([&entry.image]))
            {
                ensure!(
                    self.repository.has_blob(blob.digest)?,
                    "a file of {tool} is missing there, {}\n  hint: publish that tool again, or --remove it",
                    blob.digest
                );
            }
        }
        Ok(())
    }

    /// Names each tool that `additions` would stop, and warns of a range that matches no image of
    /// the release. An image that cannot be read is passed over, since nothing may delay a revocation.
    pub fn print_effect_of(&self, additions: &Revocations) {
        let mut inventories = Vec::new();
        for (tool, entry) in self
            .tools
            .iter()
            .flat_map(|(tool, images)| images.values().map(move |entry| (tool, entry)))
        {
            let image =
                (!additions.components.is_empty()).then(|| self.download(entry).ok()).flatten();
            let signed = image.and_then(|image| {
                self.publisher.policy.open_signed(&image, &Expected::default()).ok()
            });
            let inventory = signed.map(|signed| signed.inventory);
            let holds = |range| {
                inventory.as_ref().is_some_and(|inventory| !inventory.findings(range).is_empty())
            };
            if additions.measurements.contains(&entry.image.digest)
                || additions.components.iter().any(holds)
            {
                printer::status(
                    "Stopping",
                    format_args!("{tool}, until you publish another image of it"),
                );
            }
            inventories.extend(inventory);
        }
        for warning in
            additions.components.iter().filter_map(|range| range.warning_if_unmatched(&inventories))
        {
            printer::note(format_args!(
                "warning: {}",
                warning.replace("stored image", "released image")
            ));
        }
    }

    /// Says how the tools differ from the last release's.
    pub fn print_changes(&self) {
        let last = self.previous.iter().flat_map(|release| &release.catalogue.tools);
        for (tool, _) in last.filter(|(tool, _)| !self.tools.contains_key(*tool)) {
            printer::status("Removed", tool);
        }
        for (tool, images) in &self.tools {
            let is_new = |entry: &Entry| entry.chosen == self.issued;
            let left = images.iter().filter(|(_, entry)| !is_new(entry));
            for (platform, _) in left.filter(|_| images.values().any(is_new)) {
                printer::note(format_args!(
                    "warning: {tool} keeps its earlier image for {platform}; if that needs the same \
                     fix, publish it with --platform {platform}"
                ));
            }
            for Entry { version, revision, image, .. } in
                images.values().filter(|entry| is_new(entry))
            {
                let tag = image_tag(tool, image.digest);
                printer::status(
                    "Current",
                    format_args!(
                        "{tool} {version}-r{revision}, {}, at {}:{tag}",
                        image.digest,
                        self.place.repository()
                    ),
                );
            }
        }
    }

    fn current(&self, tool: &ToolName, platform: &str) -> Option<&Entry> {
        self.tools.get(tool)?.get(platform)
    }

    fn check_may_be_current(
        &self,
        tool: &ToolName,
        platform: &str,
        new: &Entry,
        may_roll_back: bool,
    ) -> Result<()> {
        ensure!(
            !self.revoked.measurements.contains(&new.image.digest),
            "the release's own list revokes this image of {tool}, {}",
            new.image.digest
        );
        if let Some(old) = self.current(tool, platform) {
            ensure!(
                may_roll_back || (&new.version, new.revision) >= (&old.version, old.revision),
                "{tool} {}-r{} is older than the release's {}-r{}\n  hint: to roll back on purpose, give --roll-back",
                new.version,
                new.revision,
                old.version,
                old.revision
            );
            // A kernel fix need not raise the revision.
            ensure!(
                may_roll_back || new.image == old.image || new.chosen >= old.chosen,
                "that image of {tool} was published before the release's own\n  hint: to roll back on purpose, give --roll-back"
            );
        }
        Ok(())
    }

    fn download(&self, entry: &Entry) -> Result<Candidate> {
        let artifact = ImageArtifact::of(entry.image.digest, entry.image.size);
        let image = self.repository.read_blob(&artifact.image, limits::IMAGE, &mut |_| {})?;
        let read = |blob: &Blob| {
            let contents = Ok(self.repository.read_listed_bundle(blob)?);
            anyhow::Ok(BundleFile { name: blob.digest.short_hex() + BUNDLE_SUFFIX, contents })
        };
        Ok(Candidate::new(image, entry.bundles.iter().map(read).collect::<Result<_>>()?))
    }

    /// Describes the publisher's own bundles among the image's, without the scans that it has replaced.
    fn own_bundles(&self, image: &Candidate) -> Vec<Blob> {
        let reports = self.publisher.policy.assess(image, &Expected::default()).bundles;
        let all = || reports.iter().flat_map(|report| &report.outcome);
        let mut own = Vec::new();
        for (file, report) in image.bundles().iter().zip(&reports) {
            if let (Ok(bytes), Ok(attestation)) = (&file.contents, &report.outcome)
                && !attestation.is_superseded(all(), Timestamp::now())
            {
                own.push((attestation.predicate.kind() != Kind::Provenance, Blob::of(bytes)));
            }
        }
        own.sort_by_key(|(is_other, blob)| (*is_other, blob.digest));
        own.dedup();
        own.into_iter().map(|(_, blob)| blob).take(limits::BUNDLES_PER_IMAGE).collect()
    }
}
