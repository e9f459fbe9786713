//! Makes the files that Debian's install scripts would have had a program generate: Python's
//! bytecode, and a few indexes. The programs are Debian's own, and no code of a wheel's is imported.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use ampoule_base::lock;
use anyhow::{Context, Result};

use super::sandbox::Sandbox;
use super::tree::{DEFAULT_TIME, Kind, Owner, Tree};
use crate::cache::Cache;
use crate::printer::Task;
use crate::steps::tree::read_output;

/// The program that writes the list of the plug-ins of Graphviz, without which that has no format.
const LIST_PLUG_INS: &str = "/usr/sbin/libgvc6-config-update";
/// How many sources one process compiles. Bytecode can depend on what its process did before, so
/// this must not depend on the machine.
const SOURCES_PER_PROCESS: usize = 400;
/// `-S` keeps Python from running the `.pth` files of packages. With no import from the compiled
/// files, processes do not affect each other. A source that does not compile is passed over, as pip
/// passes it over.
const COMPILE: &str = "
import py_compile, sys
for index, source in enumerate(sys.argv[1:]):
    try:
        py_compile.compile(source, f'/output/{index}', doraise=True, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    except py_compile.PyCompileError:
        pass
";

/// Adds the generated files to a tree of Debian's packages. `python` is a version such as `3.13`, and
/// `emulator` runs the programs of a tree that is for another architecture.
pub fn generate(
    cache: &Cache,
    tree: &mut Tree,
    emulator: Option<PathBuf>,
    python: Option<&str>,
    task: &mut Task,
) -> Result<()> {
    let libraries = format!("/usr/lib/{}", tree.architecture.multiarch_triple());
    let is_debians =
        |path: &str| tree.find(path).is_some_and(|entry| matches!(entry.owner, Owner::Debian(_)));
    let has_ldconfig = is_debians("/usr/sbin/ldconfig");
    // The index is mounted by its own path, so that bubblewrap follows no package's link.
    let graphviz = tree
        .place_of(&format!("{libraries}/graphviz/config6a"))
        .filter(|_| is_debians(LIST_PLUG_INS));
    let python = python.filter(|version| is_debians(&format!("/usr/bin/python{version}")));
    if let Some(index) = &graphviz {
        tree.add_bytes(index, 0o444, "")?;
    }

    let sandbox = Sandbox::of(cache, tree)?.with_emulator(emulator);
    let output = cache.scratch()?;
    let output = &output.path;
    if has_ldconfig {
        sandbox.run(
            &["/usr/sbin/ldconfig", "-X", "-i", "-C", "/output/libraries"],
            &[(output, "/output")],
        )?;
        tree.add_bytes("/etc/ld.so.cache", 0o444, read_output(output, "libraries")?)?;
    }
    if let Some(index) = &graphviz {
        let file = cache.scratch()?;
        let file = &file.path.join("index");
        fs::write(file, "")?;
        sandbox.run(&[LIST_PLUG_INS, "-c"], &[(file, index)])?;
        tree.add_file(index, 0o444, DEFAULT_TIME, File::open(file)?)?;
    }
    if let Some(version) = python {
        task.update("compiling Python's bytecode".into());
        compile_python(cache, tree, &sandbox, version)
            .context("cannot compile Python's bytecode")?;
    }
    Ok(())
}

/// Compiles every Python source, since a guest cannot keep what it would compile on each call.
fn compile_python(cache: &Cache, tree: &mut Tree, sandbox: &Sandbox, version: &str) -> Result<()> {
    let is_source = |path: &str, kind: &Kind| {
        *kind != Kind::Folder && path.ends_with(".py") && tree.is_file(path)
    };
    let sources: Vec<_> = tree
        .entries()
        .filter(|(path, entry)| is_source(path, &entry.kind))
        .map(|(path, _)| path.to_owned())
        .collect();
    let output = cache.scratch()?;
    let batches = || {
        sources
            .chunks(SOURCES_PER_PROCESS)
            .enumerate()
            .map(|(index, batch)| (output.path.join(index.to_string()), batch))
    };

    let python = format!("/usr/bin/python{version}");
    let compile = |folder: &Path, batch: &[String]| {
        fs::create_dir(folder)?;
        let command =
            [&python, "-S", "-s", "-P", "-B", "-X", "utf8", "-W", "ignore", "-c", COMPILE];
        let command: Vec<_> = command.into_iter().chain(batch.iter().map(String::as_str)).collect();
        sandbox.run(&command, &[(folder, "/output")]).map(drop)
    };
    let waiting = Mutex::new(batches());
    let work = || {
        std::iter::from_fn(|| lock(&waiting).next())
            .try_for_each(|(folder, batch)| compile(&folder, batch))
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism().map_or(1, usize::from))
            .map(|_| scope.spawn(work))
            .collect();
        workers.into_iter().try_for_each(|worker| {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })?;

    let tag = format!("cpython-{}", version.replace('.', ""));
    for (folder, batch) in batches() {
        for (index, source) in
            batch.iter().enumerate().filter(|(index, _)| folder.join(index.to_string()).exists())
        {
            let (parent, name) =
                source.strip_suffix(".py").unwrap_or(source).rsplit_once('/').unwrap_or_default();
            tree.add_bytes(
                &format!("{parent}/__pycache__/{name}.{tag}.pyc"),
                0o444,
                read_output(&folder, &index.to_string())?,
            )?;
        }
    }
    Ok(())
}
