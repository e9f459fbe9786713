//! Makes SLSA v1 provenance for a plan. docs/formats.md defines its build type.

use std::collections::BTreeMap;
use std::path::Path;

use ampoule_admission::statement::provenance::{
    BUILD_TYPE, BuildDefinition, Builder, Checkout, ExternalParameters, InternalParameters,
    Metadata, RunDetails,
};
use ampoule_admission::statement::{Provenance, Resource};
use ampoule_base::Digest;
use anyhow::Result;

use crate::image::compilers::{LINK_FLAGS, RUST_FLAGS};
use crate::image::{Base, Plan, wasi};
use crate::pins::{NpmPin, Pin};
use crate::recipe::{Build, LIBRARY_FILE, Library};
use crate::{carried, checkout};

/// Returns the provenance of a build of `plan` that starts now.
pub fn describe(root: &Path, plan: &Plan) -> Result<Provenance> {
    let (source, recipe_source) = checkouts(root, plan)?;
    let flags: &[_] = match &plan.base {
        Base::Linux(linux) => {
            &[("c", &*linux.compilers.c_flags), ("link", LINK_FLAGS), ("rust", RUST_FLAGS)]
        }
        Base::Wasi(_) => &[("c", wasi::C_FLAGS), ("link", wasi::LINK_FLAGS)],
    };
    Ok(Provenance {
        build_definition: BuildDefinition {
            build_type: BUILD_TYPE.into(),
            external_parameters: ExternalParameters {
                tool: plan.recipe.tool.name.to_string(),
                source,
                recipe_source,
            },
            internal_parameters: InternalParameters {
                flags: flags.iter().map(|&(of, flags)| (of.into(), flags.into())).collect(),
                steps: plan.steps().flat_map(|step| step.scripts()).collect(),
            },
            resolved_dependencies: dependencies(plan)?,
        },
        run_details: RunDetails {
            builder: Builder { id: "urn:ampoule:builder".into(), version: builder_version(root) },
            metadata: Metadata { started_on: Some(super::now()), finished_on: None },
        },
    })
}

/// Returns the builder's version, and where it came from. An installed builder may be of another
/// commit, or another repository, than the checkout in which it is run. One whose origin is unknown
/// counts as dirty.
pub fn builder_version(root: &Path) -> BTreeMap<String, String> {
    let mut version =
        BTreeMap::from([(env!("CARGO_PKG_NAME").into(), env!("CARGO_PKG_VERSION").into())]);
    // `cargo xtask` has just compiled this program from the checkout, which is described already.
    if carried::is_empty() && checkout::is_our_source(root) {
        return version;
    }
    let Checkout { commit, dirty, repository } = carried::origin();
    let mark = if dirty == Some(false) && commit.is_some() { "" } else { "-dirty" };
    version.insert("commit".into(), commit.unwrap_or("unknown".into()) + mark);
    version.extend(repository.map(|repository| ("repository".into(), repository)));
    version
}

/// Describes the builder's checkout, and the recipe's if that is another.
fn checkouts(root: &Path, plan: &Plan) -> Result<(Checkout, Option<Checkout>)> {
    let runner = plan.linux().into_iter().flat_map(|linux| linux.runner.sources.paths());
    let runner = runner.filter(|path| path.starts_with("init-runner/"));
    let mut source = checkout::describe_own(root, &runner.map(String::from).collect::<Vec<_>>());

    let build = &plan.recipe.build;
    let folder = plan.recipe.build.folder.canonicalize()?;
    let mut inputs = files_of(build, &plan.recipe.file_name);
    inputs.extend(plan.tool.cargo.iter().flat_map(|cargo| cargo.sources.paths()).map(String::from));
    inputs.extend(plan.tool.own_files.paths().map(String::from));
    let mut recipe = checkout::describe(&folder, &inputs);
    let own = root.canonicalize()?;
    for Library { build, .. } in build.all_libraries() {
        let library = checkout::describe(&build.folder, &files_of(build, LIBRARY_FILE));
        // A library that is in neither repository is pinned by no commit that provenance names.
        let is_stock = build.folder.starts_with(&own) && library.commit == source.commit;
        let owner = if is_stock { &mut source } else { &mut recipe };
        let is_dirty = library.dirty != Some(false) || library.commit != owner.commit;
        owner.dirty = owner.dirty.map(|dirty| dirty || is_dirty);
    }
    if !folder.starts_with(own) || checkout::git_folder(&folder) != checkout::git_folder(root) {
        return Ok((source, Some(recipe)));
    }
    source.dirty = source.dirty.zip(recipe.dirty).map(|(tree, recipe)| tree || recipe);
    Ok((source, None))
}

/// Returns the files that a build reads from its own folder. `description` is the name of its
/// recipe or library file.
fn files_of(build: &Build, description: &str) -> Vec<String> {
    let lock = build.lock_path.file_name().filter(|_| build.lock_path.exists());
    let patches = build.sources.iter().flat_map(|source| &source.patches).map(ToString::to_string);
    [description.into()]
        .into_iter()
        .chain(lock.map(|name| name.display().to_string()))
        .chain(patches)
        .collect()
}

fn dependencies(plan: &Plan) -> Result<Vec<Resource>> {
    let mut all = vec![resource("checkout", "recipe.toml", Digest::of(&plan.recipe.text))];
    if let Some(linux) = plan.linux() {
        all.push(resource("checkout", "kernel-configs", Digest::of(linux.kernel.fragment_text())));
        all.push(resource("checkout", "init-runner", linux.runner.sources.digest()));
    }
    all.extend(plan.recipe.build.all_libraries().iter().map(|library| {
        resource("checkout", &format!("{}/{LIBRARY_FILE}", library.name), Digest::of(&library.text))
    }));
    all.extend(plan.tool.inputs.prebuilt.iter().map(|pin| pinned("prebuilt", pin)));
    let lock = &plan.tool.lock;
    all.extend(
        lock.wheels
            .iter()
            .cloned()
            .chain(lock.npm.iter().map(NpmPin::to_pin))
            .map(|pin| pinned("prebuilt", &pin)),
    );
    for image in lock.oci.iter() {
        all.push(Resource {
            uri: format!("oci:{}", image.request),
            ..resource("prebuilt", "container image", image.digest())
        });
        all.extend(
            image.layers.iter().map(|layer| resource("prebuilt", "container layer", *layer)),
        );
    }
    all.extend(
        plan.tool
            .own_files
            .files()
            .map(|(path, contents)| resource("source", path, Digest::of(contents))),
    );
    let own_code = plan.tool.cargo.iter().filter(|_| plan.recipe.build.sources.is_empty());
    let own_code = own_code.map(|cargo| cargo.sources.digest());
    all.extend(own_code.map(|digest| resource("source", plan.recipe.tool.name.as_str(), digest)));
    for source in plan.sources() {
        all.push(pinned("source", &source.pin));
        for package in source.package.iter() {
            all.extend(package.extra_tarballs().map(|(_, tarball)| pinned("source", tarball)));
            all.extend(package.debian_tarball().map(|tarball| pinned("patch", tarball)));
        }
        all.extend(source.patches.iter().map(|patch| resource("patch", &patch.path, patch.digest)));
    }
    all.extend(plan.cargo_builds().flat_map(|cargo| &cargo.crates).map(|pin| pinned("crate", pin)));
    let lock = &plan.toolchain.lock;
    let compilers = match &plan.base {
        Base::Linux(_) => vec![&lock.conda, &lock.crates],
        Base::Wasi(wasi) => vec![&wasi.lock.debian],
    };
    let root = plan.linux().map_or(&lock.debian, |linux| &linux.compilers.root_packages);
    let packages = [root, &plan.tool.inputs.build_packages].into_iter().chain(compilers);
    all.extend(packages.flatten().map(|pin| pinned("toolchain", pin)));
    all.extend(plan.emulator()?.map(|emulator| pinned("toolchain", &emulator.pin)));
    Ok(all)
}

/// Describes an input that has this `role` in a build.
pub fn resource(role: &str, name: &str, digest: Digest) -> Resource {
    Resource { annotations: [("role".into(), role.into())].into(), ..Resource::new(name, digest) }
}

/// Describes a pinned input that has this `role` in a build.
pub fn pinned(role: &str, pin: &Pin) -> Resource {
    let mut resource = resource(role, &pin.name, pin.digest);
    resource.uri = pin.locations.first().map(ToString::to_string).unwrap_or_default();
    resource.annotations.insert("version".into(), pin.version.clone().into());
    resource
}
