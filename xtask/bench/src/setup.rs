//! The options, images and pools that every measurement shares.

use std::fs;
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ampoule_admission::VerifiedImage;
use ampoule_engine::{Accel, BackendKind, Launcher, Pool, PoolOptions, Preferences};
use ampoule_store::{Home, ImageRef};
use anyhow::{Context, Result, ensure};

use crate::baseline;

pub const FILTER: &str = "[.users[] | select(.active) | .score] | add";
pub const INPUT: &str = r#"{"users": [{"active": true, "score": 40}, {"active": false, "score": 9}, {"active": true, "score": 2}]}"#;
pub const ANSWER: &str = "42\n";
/// The number of callers at once while throughput is measured.
pub const CLIENTS: usize = 2;

/// `AMPOULE_HOME` must trust the key.
#[derive(clap::Parser)]
pub struct Options {
    /// jq's image folder
    #[arg(long)]
    pub image: PathBuf,
    /// jq-wasm's
    #[arg(long)]
    pub wasm_image: PathBuf,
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
    pub image: ImageRef,
    pub pool: Pool,
    pub wasm: Wasm,
}

/// jq-wasm's image, and two ways to call it. The pool verifies the image for each call. The
/// launcher is given one that is verified already.
pub struct Wasm {
    pub image: ImageRef,
    pub pool: Pool,
    pub verified: VerifiedImage,
    pub launcher: Launcher,
}

impl Setup {
    pub fn new(options: Options) -> Result<Self> {
        let home = Home::from_environment()?;
        let image = ImageRef::Folder(options.image.clone());
        let policy = home.policy(None)?;
        let verified = home.admit(&image, &policy)?;
        let qemu = BackendKind::named("qemu").context("this build has no QEMU back end")?;
        let qemu_with = |accel| {
            let mut preferences = Preferences::default();
            preferences.backend = Some(qemu);
            preferences.accel = Some(accel);
            preferences
        };
        let has_kvm = Launcher::new(&policy, qemu_with(Accel::Kvm))?.try_boot(&verified).is_ok();
        let accel = if has_kvm { Accel::Kvm } else { Accel::Tcg };

        let root = ampoule_admission::initrd::entries(&verified.initrd().to_vec()?)?;
        let jq =
            root.into_iter().find(|file| file.path == "/bin/jq").context("the image has no jq")?;
        let wasm_image = ImageRef::Folder(options.wasm_image.clone());
        let wasm = Wasm {
            verified: home.admit(&wasm_image, &policy)?,
            image: wasm_image,
            pool: Pool::new(home.clone(), PoolOptions::default())?,
            launcher: Launcher::new(&policy, Preferences::default())?,
        };
        let mut pool = PoolOptions::default();
        pool.preferences = qemu_with(accel);
        let pool = Pool::new(home, pool)?;
        let setup = Self {
            options,
            qemu: qemu.locate(ampoule_engine::host_architecture()?)?,
            accel,
            image,
            pool,
            wasm,
        };
        fs::write(setup.file("plain-jq"), &jq.contents)?;
        fs::set_permissions(setup.file("plain-jq"), PermissionsExt::from_mode(0o755))?;
        baseline::write_initrd(&setup, jq.contents)?;
        let mut cosign = Command::new(&setup.options.cosign);
        cosign.args(["trusted-root", "create", "--out"]).arg(setup.file("root.json"));
        ensure!(cosign.output()?.status.success(), "cosign could not make a trusted root");
        Ok(setup)
    }

    pub fn accel_name(&self) -> &'static str {
        if self.accel == Accel::Kvm { "kvm" } else { "tcg" }
    }

    /// Returns the path of `name` in the scratch folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.options.scratch.join(name)
    }

    /// Returns `ampoule COMMAND IMAGE`, with the runtime that was built beside this program.
    pub fn ampoule(&self, command: &str, image: &Path) -> Result<Command> {
        let mut ampoule = Command::new(std::env::current_exe()?.with_file_name("ampoule"));
        ampoule.arg(command).arg(image);
        Ok(ampoule)
    }

    /// Returns `ampoule COMMAND` for jq's image.
    pub fn on_image(&self, command: &str) -> Result<Command> {
        self.ampoule(command, &self.options.image)
    }

    pub fn run_in_vm(&self) -> Result<Command> {
        let mut ampoule = self.on_image("run")?;
        ampoule.args(["--backend", "qemu", "--accel", self.accel_name()]);
        Ok(ampoule)
    }
}

/// Returns the file in `folder` whose name starts with `prefix`.
pub fn file_in(folder: &Path, prefix: &str) -> Result<PathBuf> {
    let mut entries = fs::read_dir(folder)?.flatten();
    let found =
        entries.find(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    Ok(found.with_context(|| format!("{} has no {prefix}*", folder.display()))?.path())
}
