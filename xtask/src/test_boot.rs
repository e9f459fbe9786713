//! Boots an image that nobody has signed yet. The builder cannot skip admission either: it signs
//! with a key that it then forgets.

use std::fmt;
use std::io::Cursor;
use std::sync::Once;

use ampoule_admission::candidate::BundleFile;
use ampoule_admission::manifest::Isolation;
use ampoule_admission::sign::SigningKey;
use ampoule_admission::statement::{Predicate, Statement};
use ampoule_admission::{Candidate, Expected, VerifiedImage};
use ampoule_base::text::excerpt;
use ampoule_base::toml_file::TomlFile;
use ampoule_base::{Architecture, Digest, Size, Span};
use ampoule_engine::{
    Accel, BackendKind, Call, Capture, Launcher, Outcome, Preferences, Request, RunError, Stdio,
};
use ampoule_store::HostPolicy;
use anyhow::{Result, anyhow};

use crate::printer;

/// The policy of a test boot, without its signer. A tool reaches the gateway, TLS and all, and
/// every request ends there, since a build has no network.
const POLICY: &str = "format = 1
egress.deny = [{ pattern = '.', in = ['url'] }]";
/// The most output that a test call may give. A recipe sets its own limits, and the output is held
/// in the builder's memory.
const MAX_OUTPUT: Size = Size::mib(64);
const MAX_TIME: Span = Span::seconds(600);

/// An image that was admitted under a throwaway key, and the ways to run it.
pub struct TestBoot {
    pub image: VerifiedImage,
    /// Each tier that the manifest allows and this machine has. gVisor comes first, since it needs no emulation.
    pub tiers: Vec<Tier>,
}

/// One kind of sandbox, and a launcher that uses no other.
pub struct Tier {
    isolation: Isolation,
    launcher: Launcher,
}

/// How a test call ended, and what it printed.
pub struct TestCall {
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl TestBoot {
    pub fn new(image: &[u8]) -> Result<Self> {
        static FALLBACK_NOTICE: Once = Once::new();
        let key = SigningKey::generate()?;
        let policy = |isolation: &str| {
            let signer =
                format!("[[signer]]\nname = 'test boot'\nkeys = ['''{}''']", key.public_key());
            let text = format!("{POLICY}\nisolation = {{ {isolation} }}\n{signer}");
            HostPolicy::parse(&TomlFile { path: "the test boot's policy".into(), text })
        };
        let statement =
            Statement::about_image(Digest::of(image), &Predicate::Provenance(Box::default()));
        let bundle = BundleFile { name: "test boot".into(), contents: Ok(key.sign(&statement)?) };
        let strongest = policy("minimum = 'microvm', allow-emulation = true")?;
        let image =
            strongest.admit(&Candidate::new(image.to_vec(), vec![bundle]), &Expected::default())?;

        let mut tiers = Vec::new();
        let weakest = image.manifest().capabilities.isolation;
        let platform = image.manifest().platform;
        let is_foreign = platform.is_linux() && platform.architecture() != Architecture::of_host();
        // gVisor runs a tool on the host's own processor.
        if weakest == Isolation::Gvisor && !is_foreign {
            let mut preferences = Preferences::default();
            preferences.backend = BackendKind::all().find(|backend| backend.isolation() == weakest);
            tiers.push(Tier {
                isolation: weakest,
                launcher: Launcher::new(&*policy("")?, preferences)?,
            });
        }
        let mut preferences = Preferences::default();
        preferences.accel = is_foreign.then_some(Accel::Tcg);
        let launcher = Launcher::new(&strongest, preferences)?.on_fallback(|notice| {
            FALLBACK_NOTICE.call_once(|| printer::note(format_args!("note: {notice}")))
        });
        let isolation = if weakest == Isolation::Wasm { weakest } else { Isolation::Microvm };
        tiers.push(Tier { isolation, launcher });
        Ok(Self { image, tiers })
    }

    /// Makes a call on `tier`, within the limits of a test.
    pub fn call(&self, tier: &Tier, request: Request, stdin: Option<String>) -> Result<TestCall> {
        self.call_with(Call::run, tier, request, stdin)
    }

    /// Does as [`Self::call`], with `run` in the place of [`Call::run`].
    pub fn call_with<'a>(
        &'a self,
        run: impl FnOnce(Call<'a>, &Launcher, Stdio) -> Result<Outcome, RunError>,
        tier: &Tier,
        mut request: Request,
        stdin: Option<String>,
    ) -> Result<TestCall> {
        let capabilities = &self.image.manifest().capabilities;
        request.allow_hosts = capabilities.egress.clone();
        request.timeout = Some(request.timeout.unwrap_or(MAX_TIME).min(capabilities.limits.time));
        request.max_output = Some(capabilities.limits.output.min(MAX_OUTPUT));
        let stdout = Capture::default();
        let stderr = Capture::default();
        let stdio = match stdin {
            Some(text) => Stdio::new(Cursor::new(text), stdout.clone(), stderr.clone()),
            None => Stdio::without_stdin(stdout.clone(), stderr.clone()),
        };
        let outcome = run(Call::new(&self.image, request)?, &tier.launcher, stdio).map_err(
            |error| match error {
                RunError::Unavailable(_) if tier.isolation == Isolation::Gvisor => anyhow!(
                    "{error}\n  hint: the recipe allows gVisor, so its cases must pass there too; \
                 `isolation = \"microvm\"` allows only microVMs"
                ),
                other => other.into(),
            },
        )?;
        Ok(TestCall { outcome, stdout: stdout.bytes(), stderr: stderr.bytes() })
    }
}

impl TestCall {
    /// Returns the end of stderr, as lines that follow a message.
    pub fn last_lines_of_stderr(&self) -> String {
        const SHOWN: usize = 12;
        let lines = Vec::from_iter(
            self.stderr
                .trim_ascii_end()
                .split(|&byte| byte == b'\n')
                .filter(|line| !line.is_empty()),
        );
        lines[lines.len().saturating_sub(SHOWN)..]
            .iter()
            .map(|line| format!("\n  | {}", excerpt(line)))
            .collect()
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.isolation {
            Isolation::Wasm => "in Wasmtime",
            Isolation::Gvisor => "on gVisor",
            Isolation::Microvm => "in a microVM",
        })
    }
}
