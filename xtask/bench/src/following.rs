//! Times a new host that follows a release on a loopback registry, with a quorum of two.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ampoule_admission::archive::{MEMBERS, unpack_unverified};
use ampoule_admission::bundle::Bundle;
use ampoule_admission::candidate::{BUNDLE_SUFFIX, IMAGE_FILE};
use ampoule_admission::sign::{SigningKey, compress, pieces};
use ampoule_admission::statement::{Resource, Statement};
use ampoule_base::Digest;
use anyhow::{Context, Result, ensure};

use crate::jobs::{ANSWER, FILTER, INPUT};
use crate::setup::Setup;

pub const TOOLS: usize = 100;
const SYNCS: usize = 21;

/// Each is in seconds.
pub struct Following {
    /// From an empty home to jq's answer, taking three tools.
    pub first_call: f64,
    /// Then taking all the other tools.
    pub whole_sync: f64,
    /// The median and the slowest sync with nothing new.
    pub idle_sync: [f64; 2],
}

/// A registry's process, which is stopped on drop.
struct Registry(Child);

pub fn measure(setup: &Setup) -> Result<Following> {
    eprintln!("{:>12} a host that follows {TOOLS} tools", "Measuring");
    let folder = setup.file("following");
    let keys = [SigningKey::generate()?, SigningKey::generate()?];
    let images = write_images(&setup.image("jq"), &folder, &keys, TOOLS)?;
    fs::write(folder.join("a.key"), keys[0].encrypt(b"")?)?;
    for (key, name) in keys.iter().zip(["a.pub", "b.pub"]) {
        fs::write(folder.join(name), key.public_key().to_string())?;
    }
    let (address, _registry) = start_registry(&folder)?;
    let in_home = |program: &Path, home: &str, words: &str| {
        let mut command = Command::new(program);
        command.args(words.split(' ')).current_dir(&folder).env("COSIGN_PASSWORD", "");
        command.env("AMPOULE_HOME", folder.join(home)).env("AMPOULE_CACHE", folder.join("cache"));
        command
    };
    // Only the first party's bundles are in the catalogue. The second's are found as referrers.
    let publish = format!("publish {address} --key a.key {}", images.join(" "));
    seconds_for(&mut in_home(&setup.options.builder, "publisher", &publish), "")?;

    let runtime = std::env::current_exe()?.with_file_name("ampoule");
    let ampoule = |words: &str| in_home(&runtime, "host", words);
    let follow = format!("follow {address} --publisher a.pub --signer b.pub --quorum 2");
    let mut call = ampoule(&format!("run jq --backend qemu --accel {} --", setup.accel_name()));
    let first_call = seconds_for(
        &mut ampoule(&format!("{follow} --tool jq --tool tool-1 --tool tool-2")),
        "3 tool(s) up to date",
    )? + seconds_for(call.arg(FILTER), ANSWER)?;
    let all = format!("{TOOLS} tool(s) up to date");
    let whole_sync = seconds_for(&mut ampoule(&follow), &all)?;
    let mut syncs =
        (0..SYNCS).map(|_| seconds_for(&mut ampoule("sync"), &all)).collect::<Result<Vec<_>>>()?;
    syncs.sort_by(f64::total_cmp);
    Ok(Following { first_call, whole_sync, idle_sync: [syncs[SYNCS / 2], syncs[SYNCS - 1]] })
}

/// Writes jq's image and copies of it under other names, each with all of jq's statements from
/// each of `keys`, until there are `count`. Returns the folders' names.
pub fn write_images(
    jq: &Path,
    folder: &Path,
    keys: &[SigningKey],
    count: usize,
) -> Result<Vec<String>> {
    let jq = ampoule_store::folder::read(jq)?;
    let contents = unpack_unverified(jq.image())?;
    let bundles = jq.bundles().iter().flat_map(|bundle| &bundle.contents);
    let statements: Vec<_> = bundles
        .map(|bytes| Bundle::parse(bytes)?.unverified_statement())
        .collect::<Result<_, _>>()?;
    // The first two pieces are the manifest's, and the rest are the same in every copy.
    let frames = |members: &[(&str, &[u8])], skip, take| {
        pieces(members)?
            .iter()
            .skip(skip)
            .take(take)
            .map(|piece| compress(piece))
            .collect::<Result<Vec<_>, _>>()
    };
    let others =
        [contents.kernel.as_ref(), contents.kernel_config.as_ref(), Some(&contents.initrd)];
    let others: Vec<_> =
        others.into_iter().flatten().map(|member| member.to_vec()).collect::<Result<_, _>>()?;
    let others = Vec::from_iter(MEMBERS.into_iter().skip(1).zip(others.iter().map(Vec::as_slice)));
    let rest = frames(&others, 0, usize::MAX)?.concat();

    let names: Vec<_> =
        ["jq".into()].into_iter().chain((1..count).map(|index| format!("tool-{index}"))).collect();
    for name in &names {
        let mut manifest = contents.manifest.clone();
        manifest.tool.name = name.parse()?;
        let image =
            [frames(&[(MEMBERS[0], &manifest.to_json())], 0, 2)?.concat(), rest.clone()].concat();
        let subject = vec![Resource::new(IMAGE_FILE, Digest::of(&image))];
        fs::create_dir_all(folder.join(name))?;
        fs::write(folder.join(name).join(IMAGE_FILE), image)?;
        for (key, statement) in
            keys.iter().flat_map(|key| statements.iter().map(move |statement| (key, statement)))
        {
            let bundle = key.sign(&Statement { subject: subject.clone(), ..statement.clone() })?;
            fs::write(folder.join(name).join(Digest::of(&bundle).hex() + BUNDLE_SUFFIX), bundle)?;
        }
    }
    Ok(names)
}

fn start_registry(folder: &Path) -> Result<(String, Registry)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let config = format!(
        "version: 0.1\nlog: {{level: error, accesslog: {{disabled: true}}}}\nhttp: {{addr: '{address}'}}\n\
         storage: {{filesystem: {{rootdirectory: {:?}}}}}\n",
        folder.join("registry")
    );
    fs::write(folder.join("registry.yml"), config)?;
    let mut command = Command::new("docker-registry");
    command.arg("serve").arg(folder.join("registry.yml")).stderr(Stdio::null());
    let mut registry = Registry(command.spawn().context("cannot start docker-registry")?);
    while TcpStream::connect(address).is_err() {
        ensure!(registry.0.try_wait()?.is_none(), "docker-registry has exited");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok((format!("{address}/tools"), registry))
}

/// Times a command, which must succeed and print `expected`.
fn seconds_for(command: &mut Command, expected: &str) -> Result<f64> {
    let started = Instant::now();
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // Only a call reads its input.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(INPUT.as_bytes()));
    let output = child.wait_with_output()?;
    let seconds = started.elapsed().as_secs_f64();
    let is_right =
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains(expected);
    ensure!(is_right, "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(seconds)
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
