//! Breaks two images down into named parts, and says of each difference whether it widens what
//! the tool may do.

mod kernel_options;
mod listing;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use ampoule_admission::SignedImage;
use ampoule_admission::archive::Member;
use ampoule_admission::initrd::Entry;
use ampoule_admission::manifest::{Limits, Manifest};
use ampoule_base::Digest;
use ampoule_base::text::list;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::listing::texts as listing_texts;
pub use self::words::{visible, word_by_word};

/// The part of an image that a change is in. Sections are shown in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Section {
    /// What an MCP server tells a model: its instructions, and its tools with their schemas.
    Listing,
    /// The signed rules on where the tool's requests may go.
    Egress,
    /// The grants of ordinary Linux, and the variables that a caller may set.
    Grants,
    /// Whatever in the manifest has no other section, such as isolation and shares.
    Sandbox,
    /// The system calls that the tool may make.
    Syscalls,
    /// The limits on a call's time, memory, sizes and processes.
    Limits,
    /// The manifest's description of the tool, and its format and protocol versions.
    Tool,
    /// The packages that the SBOM lists. They are compared only if both images have one.
    Components,
    /// The options that the kernel was built with.
    KernelOptions,
    /// The kernel, and the files in the image's root.
    Files,
}

impl Section {
    /// Returns the section's heading, for a person to read.
    pub fn title(self) -> &'static str {
        match self {
            Self::Listing => "MCP listing",
            Self::Egress => "Egress",
            Self::Grants => "Grants",
            Self::Sandbox => "Sandbox",
            Self::Syscalls => "System calls",
            Self::Limits => "Limits",
            Self::Tool => "Tool",
            Self::Components => "Components",
            Self::KernelOptions => "Kernel options",
            Self::Files => "Files",
        }
    }
}

/// One difference between two images.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The part of the image that it is in.
    pub section: Section,
    /// What changed, such as a rule, a field, a package or a path.
    pub name: String,
    /// The old value, or `None` for something that was added. Something that is only present or
    /// absent has an empty value.
    pub old: Option<String>,
    /// The new value, or `None` for something that was removed.
    pub new: Option<String>,
    /// Whether the change may let the tool do more than before.
    pub widens: bool,
}

/// The values of an image's parts, by name. A part that is only present or absent has an empty
/// value.
type Parts = BTreeMap<String, String>;

/// Lists the differences between two images. The changes that widen come first, and the rest are in
/// order of section.
pub fn images(old: &SignedImage, new: &SignedImage) -> io::Result<Vec<Change>> {
    let mut changes = manifests(&old.contents.manifest, &new.contents.manifest);
    if old.inventory.has_sbom() && new.inventory.has_sbom() {
        changes.extend(compare(Section::Components, components([old, new]), |_| false));
    }
    let options = [options_of(old)?, options_of(new)?];
    changes.extend(compare(Section::KernelOptions, options, |change| {
        kernel_options::widens(&change.name, change.old.is_some())
    }));
    let (old_files, old_rights) = files(old)?;
    let (new_files, new_rights) = files(new)?;
    changes.extend(compare(Section::Files, [old_files, new_files], |change| {
        // A library that was under /usr/lib in Debian 12 is found under /lib in Debian 13.
        let former =
            Some(format!("/usr{}", change.name)).filter(|path| !new_rights.contains_key(path));
        let before = old_rights.get(&change.name).or_else(|| old_rights.get(&former?));
        new_rights.get(&change.name).is_some_and(|rights| rights.exceed(before))
    }));
    changes.sort_by_key(|change| (!change.widens, change.section));
    Ok(changes)
}

fn compare(
    section: Section,
    [old, new]: [Parts; 2],
    widens: impl Fn(&Change) -> bool,
) -> Vec<Change> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let change = |name: &String| {
        let old = old.get(name).cloned();
        let new = new.get(name).cloned();
        let change = Change { section, name: name.clone(), old, new, widens: false };
        Change { widens: widens(&change), ..change }
    };
    names.into_iter().filter(|name| old.get(*name) != new.get(*name)).map(change).collect()
}

fn manifests(old: &Manifest, new: &Manifest) -> Vec<Change> {
    let before = &old.capabilities;
    let after = &new.capabilities;
    let is_added = |change: &Change| change.old.is_none();
    let both = [old, new];
    // Whatever has no section of its own lands here, so that a new field cannot escape a review.
    let sandbox = |manifest: &Manifest| {
        let mut rest = json!(manifest);
        let mut capabilities = rest["capabilities"].take();
        for name in ["format", "protocol", "tool"] {
            rest[name].take();
        }
        for name in ["syscalls", "unavailable_syscalls", "grants", "variables", "limits", "egress"]
        {
            capabilities[name].take();
        }
        if let Some(server) = rest.get_mut("mcp") {
            server["listing"].take();
        }
        capabilities["shares"] = manifest.capabilities.shares.into();
        flattened(rest).into_iter().chain(flattened(capabilities)).collect()
    };
    let tool = |manifest: &Manifest| {
        let mut parts = flattened(json!(manifest.tool));
        parts
            .extend(flattened(json!({ "format": manifest.format, "protocol": manifest.protocol })));
        parts
    };
    let grants = |manifest: &Manifest| {
        let variables = manifest.capabilities.variables.iter();
        let mut parts = present(manifest.capabilities.all_grants());
        parts.extend(present(variables.map(|name| format!("the caller's variable {name}"))));
        parts
    };
    let syscalls = |manifest: &Manifest| {
        let unavailable = manifest.capabilities.unavailable_syscalls.iter();
        let mut parts: Parts = unavailable.map(|call| (call.to_string(), "fails".into())).collect();
        parts.extend(present(&manifest.capabilities.syscalls));
        parts
    };
    let listing = |manifest: &Manifest| {
        manifest.mcp.iter().flat_map(|server| listing::texts(&server.listing)).collect()
    };
    [
        // Any new word may steer a model.
        compare(Section::Listing, both.map(listing), |change| change.new.is_some()),
        compare(Section::Grants, both.map(grants), is_added),
        compare(
            Section::Egress,
            both.map(|manifest| present(&manifest.capabilities.egress)),
            is_added,
        ),
        compare(Section::Syscalls, both.map(syscalls), |change| change.new.as_deref() == Some("")),
        compare(
            Section::Limits,
            both.map(|manifest| flattened(json!(manifest.capabilities.limits))),
            |change| raised_limits(&before.limits, &after.limits).contains(&(&change.name, true)),
        ),
        // A kernel's command line can switch off any of its defences.
        compare(Section::Sandbox, both.map(sandbox), |change| match &*change.name {
            "shares" => after.shares,
            // The list of system calls shows what a profile changes.
            "profile" => false,
            "isolation" => after.isolation < before.isolation,
            _ => true,
        }),
        // These choose which code runs.
        compare(Section::Tool, both.map(tool), |change| {
            ["program", "environment.", "warm_up."].iter().any(|name| change.name.starts_with(name))
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn raised_limits(old: &Limits, new: &Limits) -> [(&'static str, bool); 6] {
    let Limits { time, memory, input, output, tmp, processes } = *new;
    [
        ("time", time > old.time),
        ("memory", memory > old.memory),
        ("input", input > old.input),
        ("output", output > old.output),
        ("tmp", tmp > old.tmp),
        ("processes", processes > old.processes),
    ]
}

fn present<T: ToString>(items: impl IntoIterator<Item = T>) -> Parts {
    items.into_iter().map(|item| (item.to_string(), String::new())).collect()
}

/// Returns the fields of a JSON object, with those of a nested one under dotted names.
fn flattened(object: Value) -> Parts {
    let mut parts = Parts::new();
    let Value::Object(fields) = object else { return parts };
    for (name, value) in fields {
        match value {
            Value::Null => {}
            Value::Object(_) => parts.extend(
                flattened(value).into_iter().map(|(inner, text)| (format!("{name}.{inner}"), text)),
            ),
            Value::String(text) => drop(parts.insert(name, text)),
            other => drop(parts.insert(name, other.to_string())),
        }
    }
    parts
}

/// Returns the versions of each image's packages. Packages are paired by their source, which stays
/// the same when a library's package is renamed.
fn components(images: [&SignedImage; 2]) -> [Parts; 2] {
    // An older image may not state the source that the other one gives for the same package.
    let packages = images.iter().flat_map(|image| image.inventory.packages());
    let sources: BTreeMap<_, _> =
        packages.filter_map(|package| Some((package.name(), package.debian_source()?))).collect();
    images.map(|image| {
        let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
        for package in image.inventory.packages().iter().filter(|package| !package.is_image()) {
            let source = package.debian_source().or(sources.get(package.name()).copied());
            let name = match package.purl().is_some_and(|purl| purl.starts_with("pkg:cargo/")) {
                true => format!("crate {}", package.name()),
                false => source.unwrap_or(package.name()).into(),
            };
            versions.entry(name).or_default().insert(package.version().unwrap_or("?"));
        }
        versions.into_iter().map(|(name, versions)| (name, list(versions))).collect()
    })
}

fn options_of(image: &SignedImage) -> io::Result<Parts> {
    let config = image.contents.kernel_config.as_ref().map(Member::to_vec).transpose()?;
    Ok(kernel_options::parse(&String::from_utf8_lossy(&config.unwrap_or_default())))
}

/// What a file's mode and owner let the tool do with it.
struct Rights {
    mode: u32,
    owner: (u32, u32),
}

impl Rights {
    /// Returns whether these rights go beyond `old`. A file that was not there is compared with
    /// plain data: root's, and read-only.
    fn exceed(&self, old: Option<&Self>) -> bool {
        let old = old.unwrap_or(&Self { mode: 0o100_444, owner: (0, 0) });
        self.mode & !old.mode != 0 || self.owner != old.owner
    }
}

/// Describes the kernel and each file in the image's root, and also returns the rights over each of
/// those files.
fn files(image: &SignedImage) -> io::Result<(Parts, BTreeMap<String, Rights>)> {
    let describe = |contents: &[u8]| format!("{} bytes, {}", contents.len(), Digest::of(contents));
    let mut files = Parts::new();
    let mut rights = BTreeMap::new();
    let listed = image.contents.for_each_entry(|entry| {
        let Entry { mode, owner, .. } = entry;
        // An ordinary folder says nothing that the files in it do not.
        if (mode, owner) == (0o040_555, (0, 0)) {
            return;
        }
        let shown_mode = if entry.kind().is_file() { mode & 0o7777 } else { mode };
        let shown_owner = if owner == (0, 0) {
            String::new()
        } else {
            format!("owner {}:{}, ", owner.0, owner.1)
        };
        files.insert(
            entry.path.clone(),
            format!("mode {shown_mode:o}, {shown_owner}{}", describe(&entry.contents)),
        );
        rights.insert(entry.path, Rights { mode, owner });
    });
    listed.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot list an image's files: {error}"))
    })?;
    if let Some(kernel) = &image.contents.kernel {
        files.insert("kernel".into(), describe(&kernel.to_vec()?));
    }
    Ok((files, rights))
}
