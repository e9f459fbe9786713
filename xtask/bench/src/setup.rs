//! The options, images and servers that every measurement shares.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ampoule_admission::sign::SigningKey;
use ampoule_admission::{Manifest, VerifiedImage};
use ampoule_engine::{Accel, BackendKind, Launcher, Preferences};
use ampoule_store::{Home, ImageRef};
use anyhow::{Context, Result, ensure};

use crate::call_methods::{CallMethod, Tier};
use crate::jobs::{Jobs, LARGE_IMAGE, MCP_IMAGE};
use crate::server::{ToolServer, ampoule, output_of};
use crate::{baseline, variants};

/// The number of callers at once while throughput is measured.
pub const CLIENTS: usize = 2;
/// The name of the first release's image, with the probe in it.
const RELEASED_PROBE: &str = "released-probe";

/// `AMPOULE_HOME` must trust the key.
#[derive(clap::Parser)]
pub struct Options {
    /// The folder that holds a folder for each image
    #[arg(long)]
    pub images: PathBuf,
    #[arg(long)]
    pub public_key: PathBuf,
    #[arg(long)]
    pub cosign: PathBuf,
    /// Debian's kernel and busybox, unpacked
    #[arg(long)]
    pub debian: PathBuf,
    /// An empty folder
    #[arg(long)]
    pub scratch: PathBuf,
    #[arg(long)]
    pub rounds: NonZero<usize>,
    /// A folder of records to scan jq's image against
    #[arg(long)]
    pub advisories: Option<PathBuf>,
    /// The program that scans and publishes
    #[arg(long)]
    pub builder: PathBuf,
    /// The first release's `ampoule`
    #[arg(long, requires = "released_image")]
    pub released_runtime: Option<PathBuf>,
    /// The first release's image of jq
    #[arg(long, requires = "released_runtime")]
    pub released_image: Option<PathBuf>,
    /// Measure nothing but the calls whose names contain one of these; an empty one is in all
    #[arg(long)]
    pub only_calls: Vec<String>,
    /// Measure nothing but following a release
    #[arg(long)]
    pub only_following: bool,
    /// Measure nothing but the server and its log
    #[arg(long)]
    pub only_serving: bool,
}

pub struct Setup {
    pub options: Options,
    pub qemu: PathBuf,
    pub accel: Accel,
    pub wasm_image: VerifiedImage,
    pub wasm_launcher: Launcher,
    pub jobs: Jobs,
    /// The calls that are compared, and a server for each of those that is served.
    pub methods: Vec<CallMethod>,
    pub servers: BTreeMap<CallMethod, ToolServer>,
    /// The manifests of the images whose roots have been unpacked.
    unpacked: BTreeMap<&'static str, Manifest>,
}

impl Setup {
    pub fn new(options: Options) -> Result<Self> {
        let home = Home::from_environment()?;
        let policy = home.policy(None)?;
        let admit = |tool| home.admit(&ImageRef::Folder(options.images.join(tool)), &policy);
        let qemu = BackendKind::named("qemu").context("this build has no QEMU back end")?;
        let mut with_kvm = Preferences::default();
        (with_kvm.backend, with_kvm.accel) = (Some(qemu), Some(Accel::Kvm));
        let has_kvm = Launcher::new(&policy, with_kvm)?.try_boot(&admit("jq")?).is_ok();
        Ok(Self {
            qemu: qemu.locate(ampoule_engine::host_architecture()?)?,
            accel: if has_kvm { Accel::Kvm } else { Accel::Tcg },
            wasm_image: admit("jq-wasm")?,
            wasm_launcher: Launcher::new(&policy, Preferences::default())?,
            jobs: Jobs::new(),
            methods: Vec::new(),
            servers: BTreeMap::new(),
            unpacked: BTreeMap::new(),
            options,
        })
    }

    /// Chooses the calls to compare, and makes the files and starts the servers that they need.
    pub fn prepare_calls(&mut self) -> Result<()> {
        let Options { only_calls, released_image, .. } = &self.options;
        self.methods = CallMethod::all();
        self.methods.retain(|method| {
            let is_named = only_calls.iter().any(|word| method.to_string().contains(word));
            let lacks_release =
                matches!(method, CallMethod::StreamAtRelease(_)) && released_image.is_none();
            (only_calls.is_empty() || is_named) && !lacks_release
        });

        let jq = variants::file_from(&self.image("jq"), "/bin/jq")?;
        fs::write(self.file("plain-jq"), &jq)?;
        fs::set_permissions(self.file("plain-jq"), PermissionsExt::from_mode(0o755))?;
        baseline::write_initrd(self, jq)?;
        let mut cosign = Command::new(&self.options.cosign);
        cosign.args(["trusted-root", "create", "--out"]).arg(self.file("root.json"));
        ensure!(cosign.output()?.status.success(), "cosign could not make a trusted root");

        let key = SigningKey::generate()?;
        let own_key = self.file("variants.pub");
        fs::write(&own_key, key.public_key().to_string())?;
        if let Some(released) = released_image {
            variants::with_probe(
                released,
                &self.image("probe"),
                &self.image(RELEASED_PROBE),
                &key,
            )?;
            output_of(ampoule(&self.file("released-home"), "trust add")?.arg(&own_key))?;
        }
        for (method, tool) in
            [(CallMethod::PandasPlain, "python-data"), (CallMethod::McpPlain, MCP_IMAGE)]
        {
            if self.methods.contains(&method) {
                variants::unpack_root(&self.image(tool), &self.file(tool))?;
                self.unpacked.insert(tool, variants::contents_of(&self.image(tool))?.manifest);
            }
        }
        for (index, method) in self.methods.iter().enumerate() {
            let Some((tool, tier)) = method.served_tool() else { continue };
            eprintln!("{:>12} a server for {method}", "Starting");
            if tool == LARGE_IMAGE {
                variants::with_large_root(&self.image("probe-on-disk"), &self.image(tool), &key)?;
            }
            let key = if tool == LARGE_IMAGE { &own_key } else { &self.options.public_key };
            let flags = tier.map(|tier| self.flags_for(tier)).unwrap_or_default();
            let home = self.file(&format!("server-{index}"));
            self.servers
                .insert(*method, ToolServer::start(&home, key, &self.image(tool), tool, &flags)?);
        }
        Ok(())
    }

    /// Waits until every server has its sandboxes ready. A served call then finds one, and no refill
    /// slows another call.
    pub fn await_idle(&self) -> Result<()> {
        self.servers.values().try_for_each(ToolServer::await_idle)
    }

    pub fn accel_name(&self) -> &'static str {
        if self.accel == Accel::Kvm { "kvm" } else { "tcg" }
    }

    pub fn flags_for(&self, tier: Tier) -> String {
        match tier {
            Tier::Gvisor => "--backend gvisor".into(),
            Tier::Vm => format!("--backend qemu --accel {}", self.accel_name()),
        }
    }

    /// Returns the path of `name` in the scratch folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.options.scratch.join(name)
    }

    pub fn image(&self, tool: &str) -> PathBuf {
        self.options.images.join(tool)
    }

    /// Returns `ampoule COMMAND IMAGE`, with the runtime that was built beside this program.
    pub fn ampoule(&self, command: &str, image: &Path) -> Result<Command> {
        let mut ampoule = Command::new(std::env::current_exe()?.with_file_name("ampoule"));
        ampoule.arg(command).arg(image);
        Ok(ampoule)
    }

    pub fn run(&self, image: &Path, tier: Tier) -> Result<Command> {
        let mut ampoule = self.ampoule("run", image)?;
        ampoule.args(self.flags_for(tier).split(' '));
        Ok(ampoule)
    }

    /// Returns the first release's `ampoule run`, for the probe in that release's guest.
    pub fn run_at_release(&self, tier: Tier) -> Result<Command> {
        let mut ampoule =
            Command::new(self.options.released_runtime.as_ref().context("no release")?);
        ampoule.arg("run").arg(self.image(RELEASED_PROBE)).args(self.flags_for(tier).split(' '));
        ampoule.env("AMPOULE_HOME", self.file("released-home"));
        Ok(ampoule)
    }

    /// Returns the command of a Python image as an ordinary process, with the image's own libraries.
    pub fn unsealed(&self, tool: &str) -> Result<Command> {
        let manifest = self.unpacked.get(tool).context("the image is not unpacked")?;
        let in_root = |path: &str| self.file(tool).join(&path[1..]);
        let mut python = Command::new(in_root("/lib64/ld-linux-x86-64.so.2"));
        python.arg("--library-path").arg(in_root("/usr/lib/x86_64-linux-gnu"));
        python
            .arg(in_root(&manifest.tool.program))
            .args(manifest.start.args.iter().map(|path| in_root(path)));
        python.env_clear().env("LANG", "C.UTF-8").env("PYTHONHOME", in_root("/usr"));
        Ok(python)
    }
}

/// Returns the file in `folder` whose name starts with `prefix`.
pub fn file_in(folder: &Path, prefix: &str) -> Result<PathBuf> {
    let mut entries = fs::read_dir(folder)?.flatten();
    let found =
        entries.find(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    Ok(found.with_context(|| format!("{} has no {prefix}*", folder.display()))?.path())
}
