//! Matches a source with its pins, and makes the commands that unpack and patch it.

use std::path::Path;

use ampoule_base::Digest;
use anyhow::Result;

use crate::pins::{LocalPin, Lock, Pin, SourcePackagePin};
use crate::recipe::Source;
use crate::steps::tree::{Tree, read_output};
use crate::steps::{Input, Script};

/// A source, with the pins of its tarballs and patches.
#[derive(Debug, Clone)]
pub struct PinnedSource {
    pub source: Source,
    /// Upstream's main tarball, under the source's name and its whole version.
    pub pin: Pin,
    pub package: Option<SourcePackagePin>,
    /// The recipe's own patches, in order.
    pub patches: Vec<LocalPin>,
    patch_files: Tree,
}

impl PinnedSource {
    /// Finds the pins of `source` in `lock`, and reads its patches from `folder`. `not_pinned`
    /// makes the error for something that `lock` does not pin.
    pub fn new(
        source: &Source,
        lock: &Lock,
        folder: &Path,
        not_pinned: impl Fn(String) -> anyhow::Error,
    ) -> Result<Self> {
        let package = source.package_in(lock);
        let of_package = package.and_then(SourcePackagePin::orig_tarball);
        let of_package =
            of_package.map(|file| Pin { name: source.name.to_string(), ..file.clone() });
        let pin = of_package.or(source.release_in(lock).cloned());
        let mut pin = pin.ok_or_else(|| not_pinned(source.to_string()))?;
        pin.locations.extend(source.upstream.iter().map(|url| url.at_version(&source.version)));

        let mut patches = Vec::new();
        let mut patch_files = Tree::default();
        for path in &source.patches {
            let contents = read_output(folder, path.as_str())?;
            let patch = LocalPin { path: path.to_string(), digest: Digest::of(&contents) };
            if !lock.patch.contains(&patch) {
                return Err(not_pinned(format!("{path} as it is now ({})", patch.digest)));
            }
            patch_files = patch_files.with(path.as_str(), contents);
            patches.push(patch);
        }
        Ok(Self { source: source.clone(), pin, package: package.cloned(), patches, patch_files })
    }

    /// Returns the contents of one of [`Self::patches`].
    pub fn patch_contents(&self, patch: &LocalPin) -> &[u8] {
        self.patch_files.contents(&patch.path).unwrap_or_default()
    }

    /// Adds the commands that leave the patched source in `folder`.
    pub fn unpack(&self, script: Script, folder: &str) -> Script {
        let name = &self.source.name;
        let extra = self.package.iter().flat_map(SourcePackagePin::extra_tarballs);
        let extra =
            extra.map(|(part, pin)| (format!("{name}.{part}"), format!("{folder}/{part}"), pin));
        let tarballs = [(name.to_string(), folder.to_owned(), &self.pin)].into_iter().chain(extra);
        let depth = usize::from(!self.source.flat);
        let script = tarballs.fold(script, |script, (file, folder, pin)| {
            script.mount(format!("/in/source/{file}"), Input::Download(pin.clone())).then(&format!(
                "mkdir -p {folder}\ntar -xf /in/source/{file} -C {folder} --strip-components={depth}"
            ))
        });
        self.patch(script, folder)
    }

    /// Adds the commands that apply Debian's series to `folder`, and then the recipe's own patches.
    pub fn patch(&self, mut script: Script, folder: &str) -> Script {
        let name = &self.source.name;
        let patch = format!("patch -d {folder} -p1 --fuzz=0 --forward --batch");
        if let Some((package, tarball)) =
            self.package.as_ref().and_then(|pin| Some((pin, pin.debian_tarball()?)))
        {
            let skipped = self.source.skip_patches.values().flatten().map(|skipped| {
                format!("'{}'{}|", skipped.0, if skipped.0.ends_with('/') { "*" } else { "" })
            });
            let skipped = skipped.collect::<String>();
            let debian = format!("/tmp/{name}/debian");
            let heading = format!("{} ({})", package.package, package.version);
            script = script.mount(format!("/in/series/{name}"), Input::Download(tarball.clone())).then(&format!(
                r#"mkdir /tmp/{name}
tar -xf /in/series/{name} -C /tmp/{name}
[[ $(head -n 1 {debian}/changelog) == '{heading}'* ]] || {{ echo 'the pinned patches are not those of {heading}'; exit 1; }}
series=$([ ! -e {debian}/patches/series ] || awk '$1 !~ /^#/ {{ print $1 }}' {debian}/patches/series)
for patch in $series; do case $patch in
    {skipped}'') echo "leaving out $patch"
        [[ ! ${{patch^^}} =~ CVE-[0-9]|GHSA- ]] || {{ echo "$patch is a security fix, so take it out of skip-patches"; exit 1; }} ;;
    *) echo "applying $patch"; {patch} --no-backup-if-mismatch -i "{debian}/patches/$patch" ;;
esac; done
rm -r /tmp/{name}"#
            ));
        }
        let script = script.mount_files("/in/patches", &self.patch_files);
        self.patches.iter().fold(script, |script, own| {
            script.then(&format!("{patch} -i /in/patches/{}", own.path))
        })
    }
}
