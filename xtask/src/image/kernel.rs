//! The guest kernel: `tinyconfig` plus the fragments, checked before it is compiled.

use std::path::Path;

use ampoule_admission::manifest::Capabilities;
use anyhow::{Result, bail};

use super::architecture::{facts, program_prefix, with_ending};
use super::compilers::Compilers;
use crate::kconfig;
use crate::kconfig::{Config, Setting};
use crate::pinned_source::PinnedSource;
use crate::steps::tree::{Tree, read_output};
use crate::steps::{Input, Runner, Script, Step};

const SEALED: [&str; 3] = ["base", "hardening", "sealed"];
/// The one kernel of all images that have a root disk.
const ORDINARY: [&str; 4] = ["base", "hardening", "share", "ordinary"];

/// Makes the configuration. It also lists the options that exist, since a misspelled `=n` would
/// otherwise pass unnoticed.
const CONFIGURE: &str = r#"
make -C /in/linux O=/build tinyconfig
cat /in/settings/fragment >> .config
make -C /in/linux O=/build olddefconfig
cp .config /out/config
find /in/linux -name 'Kconfig*' -type f -exec sed -nE 's/^\s*(menu)?config\s+(\w+).*/CONFIG_\2/p' {} + | sort -u > /out/known
"#;

/// Compiles a kernel. One that adds little to the sealed kernel starts from that one's objects, and
/// compiles only what differs.
const COMPILE: &str = r#"
if [ -d /in/sealed ]; then tar -xf /in/sealed/objects.tar; else mkdir objects; fi
cp /in/configured/config objects/.config
make -C /in/linux O=/build/objects -j"$JOBS" "$KERNEL_TARGET"
cmp objects/.config /in/configured/config
tar -cf /out/objects.tar --format=posix objects
"#;

/// Sorts the tree's C, header and assembly files into those that the build used, and the rest.
///
/// Kbuild keeps a `.cmd` file for each target, with its command and all that the compiler read.
/// Every file that one of them mentions counts as compiled, even for a program that only ran during
/// the build. Those under `tools/` give paths relative to the program's own folder, and the helper
/// that writes them has none. Only x86-64 builds any.
const LIST_FILES: &str = r#"
tar -xf /in/kernel/objects.tar --wildcards '*.cmd'
mentioned() { find "$1" -name '*.cmd' -exec cat {} + | tr -cs 'A-Za-z0-9_./,+-' '\n' | grep '\.[chS]$' | sort -u; }
{
    mentioned objects
    if [ -d objects/tools ]; then
        echo tools/build/fixdep.c
        for folder in tools/objtool tools/lib/subcmd; do mentioned objects/tools | sed "s|^|$folder/|"; done
    fi
} > mentioned
cd /in/linux
xargs -d '\n' realpath -m --relative-to=. -- < /build/mentioned | sort -u > /build/used
find . -type f -name '*.[chS]' -printf '%P\n' | sort > /build/tree
comm -12 /build/tree /build/used > /out/compiled
comm -23 /build/tree /build/used > /out/not-compiled
grep -qx init/main.c /out/compiled && grep -qx include/linux/sched.h /out/compiled ||
    { echo "Kbuild's .cmd files do not say what was compiled"; exit 1; }
"#;

pub struct KernelPlan {
    settings: Vec<Setting>,
    /// The options that the audit forbids. Only here can their spelling be checked.
    forbidden: Vec<Setting>,
    configure: Step,
    compile: Step,
    /// The step that lists which files were compiled. Every other step of the kernel is below it.
    pub list_files: Step,
}

pub struct Kernel {
    pub image: Vec<u8>,
    pub config: Vec<u8>,
}

impl KernelPlan {
    pub fn new(
        checkout: &Path,
        compilers: &Compilers,
        source: &PinnedSource,
        needs: &Capabilities,
        has_root_disk: bool,
    ) -> Result<Self> {
        // Unpacking is slow, so one patched tree serves every configuration and architecture.
        let source = source.unpack(Script::in_root(&compilers.native_root), "/out");
        let source = &source.into_step("kernel-source");
        if has_root_disk {
            // Its options reach nearly every header, so the sealed kernel's objects would not help.
            return Self::of(checkout, compilers, source, &ORDINARY, None);
        }
        let sealed = Self::of(checkout, compilers, source, &SEALED, None)?;
        let mut fragments = SEALED.to_vec();
        if !needs.egress.is_empty() {
            fragments[2] = "net";
        }
        fragments.extend(needs.shares.then_some("share"));
        if fragments == SEALED {
            return Ok(sealed);
        }
        Self::of(checkout, compilers, source, &fragments, Some(sealed.compile))
    }

    /// Plans the kernel that `fragments` describe. A later fragment overrides an earlier one.
    fn of(
        checkout: &Path,
        compilers: &Compilers,
        source: &Step,
        fragments: &[&str],
        sealed: Option<Step>,
    ) -> Result<Self> {
        let architecture = compilers.architecture;
        let facts = facts(architecture)?;
        let mut settings = Vec::<Setting>::new();
        for name in fragments {
            let own = kconfig::fragment(checkout, name, architecture)?;
            settings.retain(|earlier| own.iter().all(|setting| setting.name != earlier.name));
            settings.extend(own);
        }
        let additions = fragments.iter().filter(|name| !SEALED.contains(name));
        let name = match fragments == ORDINARY {
            true => "kernel-ordinary".to_owned(),
            false => additions.fold("kernel".to_owned(), |name, added| format!("{name}-{added}")),
        };
        let named = |ending: &str| with_ending(&format!("{name}{ending}"), architecture);
        let script = Script::in_root(&compilers.root)
            .mount("/in/linux", Input::Output(source.clone()))
            .set("ARCH", facts.kernel_name)
            .set("CROSS_COMPILE", program_prefix(architecture));
        let fragment = Tree::default().with("fragment", fragment_text(&settings));
        let list_files = script.clone();
        let configure = script.clone().mount("/in/settings", Input::Files(fragment));
        let configure = configure.then(CONFIGURE).into_step(&named("-config"));
        let script = sealed
            .into_iter()
            .fold(script, |script, step| script.mount("/in/sealed", Input::Output(step)));
        let compile = script
            .mount("/in/configured", Input::Output(configure.clone()))
            .set("KBUILD_BUILD_HOST", "ampoule")
            .set("KBUILD_BUILD_TIMESTAMP", "1980-01-01")
            .set("KBUILD_BUILD_USER", "ampoule")
            .set("KBUILD_BUILD_VERSION", "1")
            .set("KERNEL_TARGET", facts.kernel_target)
            .then(COMPILE)
            .then(facts.kernel_copy)
            .into_step(&named(""));
        let list_files = list_files
            .mount("/in/kernel", Input::Output(compile.clone()))
            .then(LIST_FILES)
            .into_step(&named("-files"));
        Ok(Self {
            settings,
            forbidden: kconfig::fragment(checkout, "forbidden", architecture)?,
            configure,
            compile,
            list_files,
        })
    }

    /// Returns the settings without comments and in order, so that editing a reason compiles nothing.
    pub fn fragment_text(&self) -> String {
        fragment_text(&self.settings)
    }

    pub fn build(&self, runner: &Runner) -> Result<Kernel> {
        let configured = runner.output_of(&self.configure)?;
        let config = String::from_utf8(read_output(&configured, "config")?)?;
        self.check(
            &Config::parse(&config),
            &String::from_utf8(read_output(&configured, "known")?)?,
        )?;
        Ok(Kernel {
            image: read_output(&runner.output_of(&self.compile)?, "kernel")?,
            config: config.into(),
        })
    }

    fn check(&self, config: &Config, known: &str) -> Result<()> {
        let known: std::collections::HashSet<_> = known.lines().collect();
        let exists = |setting: &&Setting| known.contains(setting.name.as_str());
        let unknown =
            self.settings.iter().chain(&self.forbidden).filter(|setting| !exists(setting));
        let unknown = unknown.map(|Setting { place, name, .. }| {
            format!("\n  {place}: this kernel has no option {name}")
        });
        let unmet = config.unmet(&self.settings).filter(exists).map(
            |Setting { name, value, place, .. }| {
                format!("\n  {place}: {name}={value}, but it came out as {}", config.value(name))
            },
        );
        let problems: String = unknown.chain(unmet).collect();
        if !problems.is_empty() {
            bail!(
                "a kernel option did not take effect{problems}\n  \
                 hint: set what it depends on, or unset what selects it"
            );
        }
        Ok(())
    }
}

fn fragment_text(settings: &[Setting]) -> String {
    let mut lines: Vec<_> =
        settings.iter().map(|Setting { name, value, .. }| format!("{name}={value}\n")).collect();
    lines.sort();
    lines.concat()
}
