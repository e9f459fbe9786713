//! Makes a CycloneDX SBOM, shaped so that scanners read it right. docs/formats.md gives the
//! reasons.

mod component;
mod crates;
mod debian;
mod pedigree;
mod root_disk;

use std::collections::{BTreeMap, BTreeSet};

use ampoule_admission::archive::Contents;
use ampoule_admission::component::property;
use ampoule_admission::statement::Sbom;
use ampoule_admission::statement::sbom::{Component, Dependency, Metadata};
use ampoule_base::Digest;
use anyhow::{Context, Result};

use self::component::{hashes, library, with_property};
use self::debian::Distribution;
use crate::cache::Cache;
use crate::debian::STABLE;
use crate::image::architecture::{BUILD_MACHINE, architecture_of};
use crate::image::{Base, Plan, prebuilt};
use crate::pinned_source::PinnedSource;
use crate::recipe::{Method, Vendored};
use crate::root_disk::Found;

/// The `bom-ref` of the image itself.
const IMAGE: &str = "image";

/// The components that were found so far, and the dependencies between them.
#[derive(Default)]
struct Graph {
    components: Vec<Component>,
    needs: BTreeMap<String, BTreeSet<String>>,
}

impl Graph {
    /// Adds components that `parent` holds or needs.
    fn add(&mut self, parent: &str, components: impl IntoIterator<Item = Component>) {
        for component in components {
            self.link(parent, &component.reference);
            self.components.push(component);
        }
    }

    fn link(&mut self, parent: &str, child: &str) {
        self.needs.entry(parent.into()).or_default().insert(child.into());
    }
}

/// Returns the SBOM of `image`, which was built from `plan`. `found` describes its root disk.
pub fn describe(
    plan: &Plan,
    cache: &Cache,
    measurement: Digest,
    image: &Contents,
    found: &Found,
) -> Result<Sbom> {
    let distribution = Distribution::of(match &plan.recipe.build.method {
        Method::Debian(request) => &request.suite,
        _ => STABLE,
    });
    let mut graph = Graph::default();
    let mut system = distribution.operating_system();
    if let Some((name, version)) = found.distribution.clone() {
        system = Component { name, version: Some(version), ..system };
    }
    graph.add(IMAGE, [system]);
    for source in plan.sources() {
        add_source(&mut graph, source, plan, cache, &distribution)?;
    }
    add_toolchain(&mut graph, plan, cache, &distribution)?;
    if !plan.tool.inputs.prebuilt.is_empty() {
        let architecture = architecture_of(plan.recipe.platform);
        let mut pins =
            prebuilt::packages_in_image(cache, &plan.recipe, &plan.tool.inputs.prebuilt)?;
        pins.retain(|pin| {
            !plan.recipe.build.method.takes_every_file()
                || found.debian_packages.contains(&pin.name)
        });
        for pin in pins {
            let describe = |package| Component {
                description: Some("Prebuilt by Debian; the digest is of its package".into()),
                ..with_property(package, "ampoule:origin", "prebuilt")
            };
            graph
                .add(IMAGE, distribution.binary_package(cache, pin, architecture, None, describe)?);
        }
    }
    graph.add(IMAGE, root_disk::components(found)?);
    crates::add(&mut graph, plan, cache, image)?;

    // Two programs may share a crate. It is in the image if either of them links it.
    let Graph { mut components, needs } = graph;
    components.sort_by_key(|component| component.scope.is_some());
    let mut seen = BTreeSet::new();
    components.retain(|component| seen.insert(component.reference.clone()));

    let tool = &plan.recipe.tool;
    let itself = Component {
        kind: "container".into(),
        reference: IMAGE.into(),
        name: tool.name.to_string(),
        version: Some(tool.version.to_string()),
        description: Some(tool.description.clone()),
        hashes: hashes(measurement),
        ..Component::default()
    };
    let itself = root_disk::with_left_out(itself, found);
    let dependency = |(reference, needs): (_, BTreeSet<_>)| Dependency {
        reference,
        depends_on: needs.into_iter().collect(),
    };
    Ok(Sbom {
        bom_format: "CycloneDX".into(),
        spec_version: "1.6".into(),
        metadata: Metadata { component: Some(itself) },
        components,
        dependencies: needs.into_iter().map(dependency).collect(),
    })
}

fn add_source(
    graph: &mut Graph,
    pinned: &PinnedSource,
    plan: &Plan,
    cache: &Cache,
    distribution: &Distribution,
) -> Result<()> {
    let PinnedSource { source, pin, package, .. } = pinned;
    let name = source.name.as_str();
    let license = Some(source.license.as_str());
    let mut component = match package {
        Some(package) => debian::source_package(package, name, pin.digest, license)?,
        None => library("generic", name, source.version.as_str(), pin.digest, license)?,
    };
    let mut release = &source.version;
    let patched_copy = patched_copy(plan);
    if let Some((holder, copy)) = patched_copy.filter(|(_, copy)| copy.name == source.name) {
        release = &copy.version;
        component = Component {
            description: Some(format!(
                "The copy of {name} {release} in {}, with this package's patches",
                holder.source
            )),
            hashes: hashes(holder.pin.digest),
            ..with_property(component, property::UPSTREAM_VERSION, release.as_str())
        };
    }
    component.cpe = source.cpe.as_ref().map(|cpe| cpe.at_version(release));

    let pedigree = pedigree::of(pinned, cache)?;
    component.pedigree = pedigree.clone();
    for (reason, skipped) in &source.skip_patches {
        for patch in skipped {
            component = with_property(
                component,
                "ampoule:skipped-patch",
                &format!("{}: {reason}", patch.0),
            );
        }
    }

    let reference = component.reference.clone();
    let follows = source.debian_name().filter(|_| package.is_none());
    graph.add(IMAGE, distribution.upstream_release(component, follows.as_deref())?);
    let is_patched_copy =
        |vendored| patched_copy.is_some_and(|(_, copy)| std::ptr::eq(copy, vendored));
    for vendored in source.vendored.iter().filter(|&vendored| !is_patched_copy(vendored)) {
        let name = vendored.name.as_str();
        let version = vendored.version.as_str();
        let component = Component {
            reference: format!("{}/{name}", source.name),
            description: Some(format!("Vendored in {source}; the digest is of that tarball")),
            cpe: vendored.cpe.as_ref().map(|cpe| cpe.at_version(&vendored.version)),
            // The patches are applied to the whole tarball.
            pedigree: pedigree.clone(),
            ..library("generic", name, version, pin.digest, Some(&vendored.license))?
        };
        graph.add(&reference, distribution.upstream_release(component, vendored.debian_name())?);
    }
    Ok(())
}

/// Returns wasi-libc and its copy of musl, for a WebAssembly image. That copy is listed once, with
/// its own release and with the patch level of the Debian package whose patches it has.
fn patched_copy(plan: &Plan) -> Option<(&PinnedSource, &Vendored)> {
    let Base::Wasi(wasi) = &plan.base else { return None };
    let holder = wasi.source("wasi-libc").ok()?;
    Some((holder, holder.source.vendored.iter().find(|copy| copy.name.as_str() == "musl")?))
}

/// Adds the parts of the toolchain that end up inside programs.
fn add_toolchain(
    graph: &mut Graph,
    plan: &Plan,
    cache: &Cache,
    distribution: &Distribution,
) -> Result<()> {
    let (toolchain, license) = match &plan.base {
        Base::Wasi(wasi) => (&**wasi, "Apache-2.0 WITH LLVM-exception"),
        Base::Linux(_) => (&plan.toolchain, "GPL-3.0-or-later WITH GCC-exception-3.1"),
    };
    let lacking = "the toolchain lacks rust-src, libgcc or libclang-rt";
    if plan.linux().is_some() {
        let rust =
            toolchain.lock.conda.iter().find(|pin| pin.name == "rust-src").context(lacking)?;
        let std = Component {
            cpe: Some(format!("cpe:2.3:a:rust-lang:rust:{}:*:*:*:*:*:*:*", rust.version)),
            ..library("generic", "rust-std", &rust.version, rust.digest, Some("MIT OR Apache-2.0"))?
        };
        graph.add(IMAGE, distribution.upstream_release(std, Some("rustc"))?);
    }
    // A cross compiler's packages come after those of the build machine's own.
    let packages =
        plan.linux().map_or(&toolchain.lock.debian, |linux| &linux.compilers.root_packages);
    let runtime = packages.iter().rfind(|pin| crate::toolchain::is_linked_in(&pin.name));
    let (runtime, request) = runtime.zip(toolchain.spec.debian.as_ref()).context(lacking)?;
    let of_toolchain = Distribution::of(&request.suite);
    let components =
        of_toolchain
            .binary_package(cache, runtime, BUILD_MACHINE, Some(license), |package| package)?;
    graph.add(IMAGE, components);
    Ok(())
}
