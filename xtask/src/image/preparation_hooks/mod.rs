//! The files by which a prepared Python or Node.js waits for its call, and then makes it as a cold
//! interpreter would.

use ampoule_admission::Manifest;
use ampoule_admission::manifest::Preparation;

use super::initrd::DATA_MODE;
use crate::recipe::{Interpreter, RecipePreparation};

/// The folder has nothing else in it, since it is on Python's path until the hook has been found.
const FOLDER: &str = "/etc/ampoule/prepare";
const FOR_NODE: &str = "/etc/ampoule/prepare/prepare.cjs";

/// Returns the hook's path, mode and contents.
pub fn file(interpreter: Interpreter) -> (String, (u32, Vec<u8>)) {
    let (path, source) = match interpreter {
        Interpreter::Python => {
            (format!("{FOLDER}/sitecustomize.py"), include_str!("sitecustomize.py"))
        }
        Interpreter::Node => (FOR_NODE.into(), include_str!("prepare.cjs")),
    };
    (path, (DATA_MODE, source.into()))
}

/// Returns the manifest's preparation, which loads any hook that the recipe asks for.
pub fn complete(preparation: &RecipePreparation, manifest: &Manifest) -> Preparation {
    let mut work = preparation.work.clone();
    let (name, hook, separator, open_args): (_, _, _, &[&str]) = match preparation.hook {
        None => return work,
        Some(Interpreter::Python) => ("PYTHONPATH", FOLDER.into(), ':', &["-m", "ampoule-call"]),
        Some(Interpreter::Node) => (
            "NODE_OPTIONS",
            format!("--require={FOR_NODE}"),
            ' ',
            &["--expose-internals", FOR_NODE],
        ),
    };
    let own = manifest.tool.environment.get(name);
    let rest = own.map(|rest| format!("{separator}{rest}")).unwrap_or_default();
    work.environment.insert(name.into(), hook + &rest);

    // This tells the hook what the interpreter was started on.
    let mode = match &manifest.mcp {
        Some(_) => "server",
        None if manifest.start.args.iter().all(|word| word.starts_with('-')) => "any",
        None => "script",
    };
    work.environment.insert("AMPOULE_PROGRAM".into(), mode.into());
    if mode == "any" {
        work.args = open_args.iter().map(ToString::to_string).collect();
    }
    work
}
