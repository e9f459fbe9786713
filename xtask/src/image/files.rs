//! Takes what a recipe declares out of its build's result, and nothing else.

use std::path::Path;

use ampoule_admission::limits;
use anyhow::{Context, Result, ensure};

use super::architecture::architecture_of;
use super::initrd::{DATA_MODE, EXECUTABLE_MODE, Files};
use super::linking;
use crate::recipe::{Method, Recipe};
use crate::steps::tree::{list_output, read_output};

/// Reads the declared files from `output`, and for a `debian` recipe the libraries that they link.
pub fn declared(recipe: &Recipe, output: &Path) -> Result<Files> {
    let is_prebuilt = matches!(recipe.build.method, Method::Debian(_));
    let missing = |path: &str| match is_prebuilt {
        true => format!("the recipe declares {path}, which none of its packages holds"),
        false => format!("the recipe declares {path}, so its build must install /out{path}"),
    };
    let mut paths: Vec<_> =
        recipe.executables.iter().map(|path| (path.to_string(), EXECUTABLE_MODE)).collect();
    for data in &recipe.data {
        let path = data.path.as_str();
        let listed = if data.is_folder { list_output(output, path) } else { Ok(vec![path.into()]) };
        let listed = listed.with_context(|| missing(path))?;
        ensure!(!listed.is_empty(), "the recipe declares the folder {path}/, which is empty");
        paths.extend(listed.into_iter().map(|path| (path, DATA_MODE)));
    }

    let mut files = Files::new();
    let mut total = 0;
    let limit = limits::UNPACKED_IMAGE;
    for (path, mode) in paths {
        let contents = read_output(output, &path).with_context(|| missing(&path))?;
        total += contents.len() as u64;
        ensure!(total <= limit.bytes(), "the declared files are over an image's limit of {limit}");
        files.insert(path, (mode, contents));
    }
    if is_prebuilt {
        let programs = recipe.executables.iter().map(ToString::to_string).collect();
        let architecture = architecture_of(recipe.platform);
        let libraries =
            linking::libraries_of(&programs, architecture, |path| read_output(output, path).ok())?;
        files.extend(libraries.into_iter().map(|(path, bytes)| (path, (EXECUTABLE_MODE, bytes))));
    }
    Ok(files)
}
