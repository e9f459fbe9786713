//! A CycloneDX SBOM. Crates are read back from the programs in the image, not from a lock.

use std::collections::{BTreeMap, BTreeSet};

use ampoule::initrd::{self, Entry};
use ampoule_attestations::Digest;
use ampoule_attestations::archive::Contents;
use ampoule_attestations::statement::Sbom;
use ampoule_attestations::statement::sbom::{Component, Dependency, Hash, License, Metadata};
use anyhow::{Context, Result};
use auditable_serde::{DependencyKind, Package};
use serde_json::json;

use crate::audit::auditable_data;
use crate::cache::Cache;
use crate::image::compilers::CargoBuild;
use crate::image::initrd::RUNNER;
use crate::image::tool::PinnedSource;
use crate::image::{Base, Plan};
use crate::pins::{self, Pin};
use crate::recipe::{Cpe, Method};
use crate::steps::Runner;
use crate::steps::tree::read_output;
use crate::steps::unpack::OWNERS;

pub fn describe(plan: &Plan, cache: &Cache, measurement: Digest, image: &Contents) -> Result<Sbom> {
    let mut components: Vec<_> = plan.sources()?.iter().map(from_source).collect();
    let root = initrd::entries(&image.initrd.to_vec()?)?;
    components.extend(from_toolchain(plan)?);
    components.extend(from_prebuilt(plan, cache, &root)?);
    let mut direct: Vec<_> = components.iter().map(|it| it.reference.clone()).collect();
    let mut graph = BTreeMap::<String, BTreeSet<String>>::new();

    for program in root {
        let Some(data) = auditable_data(&program.contents) else { continue };
        let build = if program.path == RUNNER {
            plan.linux().map(|it| &it.runner)
        } else {
            plan.tool.cargo.as_ref()
        };
        let describe = |package| from_crate(package, &program, build, cache);
        let crates = data.packages.iter().map(describe).collect::<Result<Vec<_>>>()?;
        for (package, component) in data.packages.iter().zip(&crates) {
            let needs = package.dependencies.iter().filter_map(|&index| crates.get(index));
            graph
                .entry(component.reference.clone())
                .or_default()
                .extend(needs.map(|it| it.reference.clone()));
            direct.extend(package.root.then(|| component.reference.clone()));
        }
        components.extend(crates);
    }
    // Two programs may share a crate. It is in the image if either of them links it.
    components.sort_by_key(|component| component.scope.is_some());
    let mut seen = BTreeSet::new();
    components.retain(|component| seen.insert(component.reference.clone()));

    let tool = &plan.recipe.tool;
    let itself = Component {
        kind: "container".into(),
        reference: "image".into(),
        name: tool.name.to_string(),
        version: Some(tool.version.to_string()),
        description: Some(tool.description.clone()),
        hashes: hashes(measurement),
        ..Component::default()
    };
    graph.insert(itself.reference.clone(), direct.into_iter().collect());
    let dependency = |(reference, needs): (_, BTreeSet<_>)| Dependency {
        reference,
        depends_on: needs.into_iter().collect(),
    };
    Ok(Sbom {
        bom_format: "CycloneDX".into(),
        spec_version: "1.6".into(),
        metadata: Metadata { component: Some(itself) },
        components,
        dependencies: graph.into_iter().map(dependency).collect(),
    })
}

fn from_source(PinnedSource { source, pin, patches }: &PinnedSource) -> Component {
    let upstream = |name: &str,
                    version: &ampoule_attestations::Version,
                    license: &str,
                    cpe: Option<&Cpe>| Component {
        cpe: cpe.map(|cpe| cpe.at_version(version)),
        ..library("generic", name, version.as_str(), pin.digest, Some(license))
    };
    let vendored = source.vendored.iter().map(|it| Component {
        reference: format!("{}/{}", source.name, it.name),
        description: Some(format!("Vendored in {source}; the digest is of that tarball")),
        ..upstream(it.name.as_str(), &it.version, &it.license, it.cpe.as_ref())
    });
    let patches: Vec<_> = patches.iter().map(|patch| {
        json!({ "type": "unofficial", "diff": { "url": format!("{}#{}", patch.path, patch.digest) } })
    }).collect();
    Component {
        kind: if source.name.as_str() == "linux" { "operating-system" } else { "library" }.into(),
        components: vendored.collect(),
        pedigree: (!patches.is_empty()).then(|| json!({ "patches": patches })),
        ..upstream(source.name.as_str(), &source.version, &source.license, source.cpe.as_ref())
    }
}

/// The parts of the toolchain that end up inside programs.
fn from_toolchain(plan: &Plan) -> Result<Vec<Component>> {
    let find = |pins: &[Pin], name: fn(&str) -> bool| {
        pins.iter()
            .find(|pin| name(&pin.name))
            .cloned()
            .context("the toolchain lacks rust-src, libgcc or libclang-rt")
    };
    if let Base::Wasi(wasi) = &plan.base {
        let pin = find(&wasi.lock.debian, |name| name.starts_with("libclang-rt-"))?;
        let license = Some("Apache-2.0 WITH LLVM-exception");
        return Ok(vec![library("deb/debian", &pin.name, &pin.version, pin.digest, license)]);
    }
    let rust = find(&plan.toolchain.lock.conda, |name| name == "rust-src")?;
    let gcc = find(&plan.toolchain.lock.debian, |name| {
        name.starts_with("libgcc-") && name.ends_with("-dev")
    })?;
    Ok(vec![
        Component {
            cpe: Some(format!("cpe:2.3:a:rust-lang:rust:{}:*:*:*:*:*:*:*", rust.version)),
            ..library("generic", "rust-std", &rust.version, rust.digest, Some("MIT OR Apache-2.0"))
        },
        library(
            "deb/debian",
            &gcc.name,
            &gcc.version,
            gcc.digest,
            Some("GPL-3.0-or-later WITH GCC-exception-3.1"),
        ),
    ])
}

/// The Debian packages that gave the image a file, and none of the others that were unpacked.
fn from_prebuilt(plan: &Plan, cache: &Cache, root: &[Entry]) -> Result<Vec<Component>> {
    let Method::Debian(wishes) = &plan.recipe.build.method else { return Ok(Vec::new()) };
    let owners = read_output(&Runner::new(cache).output_of(&plan.tool.step)?, OWNERS)?;
    let files = root.iter().filter(|file| !file.contents.is_empty());
    let digests: BTreeSet<_> = files.map(|file| Digest::of(&file.contents).to_string()).collect();
    let lines = str::from_utf8(&owners)?.lines().filter_map(|line| line.split_once(' '));
    let used: BTreeSet<_> =
        lines.filter(|(file, _)| digests.contains(*file)).map(|it| it.1).collect();
    let describe = |pin: &Pin| {
        let package = library("deb/debian", &pin.name, &pin.version, pin.digest, None);
        Component {
            purl: Some(format!("{}?distro={}", package.reference, wishes.suite)),
            description: Some("Prebuilt by Debian; the digest is of its package".into()),
            properties: Some(json!([{ "name": "ampoule:origin", "value": "prebuilt" }])),
            ..package
        }
    };
    Ok(plan
        .tool
        .inputs
        .prebuilt
        .iter()
        .filter(|pin| used.contains(&*pin.name))
        .map(describe)
        .collect())
}

fn from_crate(
    package: &Package,
    program: &Entry,
    build: Option<&CargoBuild>,
    cache: &Cache,
) -> Result<Component> {
    let (name, version) = (&package.name, package.version.to_string());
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
        ..library("cargo", name, &version, digest, license.as_deref())
    })
}

fn license_of(name: &str, manifest: &str) -> Option<String> {
    let manifest: toml::Table = manifest.parse().ok()?;
    let field = |key| manifest.get("package")?.get(key)?.as_str();
    // Older crates write `MIT/Apache-2.0`.
    (field("name")? == name).then(|| Some(field("license")?.replace('/', " OR ")))?
}

fn library(
    purl_type: &str,
    name: &str,
    version: &str,
    digest: Digest,
    license: Option<&str>,
) -> Component {
    let purl = format!("pkg:{purl_type}/{name}@{}", version.replace('+', "%2B"));
    Component {
        kind: "library".into(),
        reference: purl.clone(),
        name: name.into(),
        version: Some(version.into()),
        hashes: hashes(digest),
        licenses: license.map(|it| License { expression: it.trim().into() }).into_iter().collect(),
        purl: Some(purl),
        ..Component::default()
    }
}

fn hashes(digest: Digest) -> Vec<Hash> {
    vec![Hash { alg: "SHA-256".into(), content: digest.hex() }]
}
