//! Takes what a recipe declares out of its build's result, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ampoule_admission::limits;
use ampoule_admission::manifest::Grant;
use anyhow::{Context, Result, ensure};
use object::elf::ELFMAG;

use super::architecture::architecture_of;
use super::initrd::{DATA_MODE, EXECUTABLE_MODE, Files};
use super::linking;
use super::tool::PREFIX;
use crate::recipe::{DataPath, Method, Recipe, grants};
use crate::steps::tree::{list_output, read_output};

/// Reads the declared files from `output`, and for a `debian` recipe the libraries that they link.
/// `alternatives` has the target of each link that an install script would have made.
pub fn declared(
    recipe: &Recipe,
    output: &Path,
    alternatives: &BTreeMap<String, String>,
) -> Result<Files> {
    let is_prebuilt = matches!(recipe.build.method, Method::Debian(_));
    let missing = |path: &str| match is_prebuilt {
        true => format!("the recipe declares {path}, which none of its packages holds"),
        false => format!("the recipe declares {path}, so its build must install /out{path}"),
    };
    let read =
        |path: &str| read_output(output, alternatives.get(path).map_or(path, String::as_str));
    let list = |declared: &DataPath| {
        let path = declared.path.as_str();
        let listed =
            if declared.is_folder { list_output(output, path) } else { Ok(vec![path.into()]) };
        let listed = listed.with_context(|| missing(path))?;
        ensure!(!listed.is_empty(), "the recipe declares the folder {path}/, which is empty");
        Ok(listed)
    };

    let mut files = Files::new();
    let mut programs = BTreeSet::new();
    let mut total = 0;
    let limit = if recipe.has_root_disk { limits::ROOT_CONTENTS } else { limits::UNPACKED_IMAGE };
    let data = recipe.data.iter().map(|declared| (declared, false));
    for (declared, may_execute) in
        data.chain(recipe.executables.iter().map(|declared| (declared, true)))
    {
        for path in list(declared)? {
            let contents = read(&path).with_context(|| missing(&path))?;
            total += contents.len() as u64;
            ensure!(
                total <= limit.bytes(),
                "the declared files are over the limit of {limit}, which `root-disk = true` raises"
            );
            if may_execute && (!declared.is_folder || contents.starts_with(&ELFMAG)) {
                programs.insert(path.clone());
            }
            let mode = if programs.contains(&path) { EXECUTABLE_MODE } else { DATA_MODE };
            files.insert(path, (mode, contents));
        }
    }
    if is_prebuilt {
        let libraries =
            linking::libraries_of(&programs, architecture_of(recipe.platform), |path| {
                read(path).ok()
            })?;
        files.extend(libraries.into_iter().map(|(path, bytes)| (path, (EXECUTABLE_MODE, bytes))));
    }
    Ok(files)
}

/// Returns the files that the recipe's grants add. `time_zones` is the result of that library's build.
pub fn granted(recipe: &Recipe, time_zones: Option<&Path>) -> Result<Files> {
    let mut files = Files::new();
    if recipe.capabilities.grants.contains(&Grant::NamedUser) {
        files.extend(
            grants::USER_FILES
                .map(|(path, lines)| (path.into(), (DATA_MODE, lines.concat().into()))),
        );
    }
    if let Some(output) = time_zones {
        let built = format!("{PREFIX}/share/zoneinfo");
        for path in list_output(output, &built)? {
            files.insert(
                path.replacen(&built, grants::TIME_ZONES, 1),
                (DATA_MODE, read_output(output, &path)?),
            );
        }
    }
    Ok(files)
}
