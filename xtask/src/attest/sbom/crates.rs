//! Lists the crates in an image. They are read back from its programs, and not from a lock.

use ampoule_admission::archive::Contents;
use ampoule_admission::initrd::Entry;
use ampoule_admission::statement::sbom::Component;
use ampoule_base::Digest;
use anyhow::Result;
use auditable_serde::{DependencyKind, Package};

use super::component::library;
use super::{Graph, IMAGE};
use crate::audit::auditable_data;
use crate::cache::Cache;
use crate::image::Plan;
use crate::image::compilers::CargoBuild;
use crate::image::initrd::RUNNER;
use crate::pins;
use crate::steps::Runner;
use crate::steps::tree::read_output;

/// Adds to `graph` the crates that cargo-auditable recorded in each of the image's programs.
pub fn add(graph: &mut Graph, plan: &Plan, cache: &Cache, image: &Contents) -> Result<()> {
    let mut programs = Vec::new();
    image.for_each_entry(|entry| {
        programs.extend(auditable_data(&entry.contents).map(|data| (entry, data)))
    })?;
    for (program, data) in &programs {
        let build = match program.path == RUNNER {
            true => plan.linux().map(|linux| &linux.runner),
            false => plan.tool.cargo.as_ref(),
        };
        let describe = |package| from_crate(package, program, build, cache);
        let crates = data.packages.iter().map(describe).collect::<Result<Vec<_>>>()?;
        for (package, component) in data.packages.iter().zip(&crates) {
            let needs = package.dependencies.iter().filter_map(|&index| crates.get(index));
            let listed = graph.needs.entry(component.reference.clone()).or_default();
            listed.extend(needs.map(|needed| needed.reference.clone()));
            if package.root {
                graph.link(IMAGE, &component.reference);
            }
        }
        graph.components.extend(crates);
    }
    Ok(())
}

fn from_crate(
    package: &Package,
    program: &Entry,
    build: Option<&CargoBuild>,
    cache: &Cache,
) -> Result<Component> {
    let name = &package.name;
    let version = package.version.to_string();
    let (digest, manifests) =
        match build.map(|build| (build, pins::find(&build.crates, name, &version))) {
            Some((build, Some(pin))) => {
                let vendored = Runner::new(cache).output_of(&build.vendored)?;
                let manifest = read_output(&vendored, &format!("{name}-{version}/Cargo.toml"))?;
                (pin.digest, vec![String::from_utf8(manifest)?])
            }
            // A crate from the checkout has no published digest, so the program's own stands in.
            Some((build, None)) => {
                let paths = build.sources.paths().filter(|path| path.ends_with("Cargo.toml"));
                (
                    Digest::of(&program.contents),
                    paths.filter_map(|path| build.sources.text(path)).collect(),
                )
            }
            None => (Digest::of(&program.contents), Vec::new()),
        };
    let license = manifests.iter().find_map(|manifest| license_of(name, manifest));
    Ok(Component {
        kind: if package.root { "application" } else { "library" }.into(),
        scope: (package.kind == DependencyKind::Build).then(|| "excluded".into()),
        ..library("cargo", name, &version, digest, license.as_deref())?
    })
}

fn license_of(name: &str, manifest: &str) -> Option<String> {
    let manifest: toml::Table = manifest.parse().ok()?;
    let field = |key| manifest.get("package")?.get(key)?.as_str();
    // Older crates write `MIT/Apache-2.0`.
    (field("name")? == name).then(|| Some(field("license")?.replace('/', " OR ")))?
}
