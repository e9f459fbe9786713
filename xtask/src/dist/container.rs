//! Packs an OCI image of the runtime: its program, QEMU, `runsc`, the libraries that they link, and
//! no shell.

use std::collections::BTreeSet;
use std::path::Path;

use ampoule_admission::statement::Provenance;
use ampoule_admission::statement::provenance::InternalParameters;
use ampoule_base::{Architecture, Digest};
use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::layer::Layer;
use super::provenance;
use crate::attest::provenance::{pinned, resource};
use crate::cache::Cache;
use crate::checkout;
use crate::debian::BinaryPackage;
use crate::image::architecture::facts;
use crate::image::linking::libraries_of;
use crate::image::prebuilt;
use crate::steps::tree::{list_output, read_output};
use crate::steps::unpack::Packaging;
use crate::steps::{Runner, Step};

const RUNTIME: &str = "/usr/bin/ampoule";
const CERTIFICATES: &str = "/usr/share/ca-certificates/mozilla";
/// The folders that every user may write to, since the container may run as any user.
const WRITABLE: [&str; 3] = ["/tmp", "/var/cache/ampoule", "/var/lib/ampoule"];
const COMPRESSION_LEVEL: i32 = 9;

/// Returns an OCI layout as a tar, and the digest of its manifest.
pub fn pack(
    root: &Path,
    cache: &Cache,
    runtime: Vec<u8>,
    architecture: Architecture,
) -> Result<(Vec<u8>, Digest)> {
    let layer = root_files(root, cache, runtime, architecture)?.to_tar()?;
    let mut layout = Layer::default();
    let mut blob = |kind: &str, bytes: Vec<u8>| {
        let digest = Digest::of(&bytes);
        let descriptor = json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len() });
        layout.add(&format!("blobs/sha256/{}", digest.hex()), 0o644, bytes);
        (descriptor, digest)
    };
    let text = |value: Value| value.to_string().into_bytes();
    let config = json!({
        "architecture": architecture.debian_name(),
        "os": "linux",
        "config": {
            "User": "65532:65532",
            "Entrypoint": [RUNTIME],
            "Env": ["PATH=/usr/bin", "AMPOULE_HOME=/var/lib/ampoule", "AMPOULE_CACHE=/var/cache/ampoule"],
        },
        "rootfs": { "type": "layers", "diff_ids": [Digest::of(&layer)] },
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": blob("config.v1+json", text(config)).0,
        "layers": [blob("layer.v1.tar+zstd", zstd::encode_all(&layer[..], COMPRESSION_LEVEL)?).0],
    });
    let (mut manifest, digest) = blob("manifest.v1+json", text(manifest));
    manifest["annotations"] =
        json!({ "org.opencontainers.image.ref.name": env!("CARGO_PKG_VERSION") });
    layout.add("index.json", 0o644, text(json!({ "schemaVersion": 2, "manifests": [manifest] })));
    layout.add("oci-layout", 0o644, text(json!({ "imageLayoutVersion": "1.0.0" })));
    Ok((layout.to_tar()?, digest))
}

/// Returns the provenance of the container image around `runtime`. `compiled` is that program's
/// own provenance, if `dist` compiled it.
pub fn describe(
    root: &Path,
    runtime: &[u8],
    compiled: Option<Provenance>,
    architecture: Architecture,
) -> Result<Provenance> {
    let mut described = compiled.unwrap_or_else(|| {
        let source = checkout::describe_own(root, &[]);
        let inputs = vec![resource("prebuilt", RUNTIME, Digest::of(runtime))];
        provenance::describe(root, source, InternalParameters::default(), inputs)
    });
    let packages = facts(architecture)?.container_kit.load(root)?.lock.debian;
    let inputs = &mut described.build_definition.resolved_dependencies;
    inputs.extend(packages.iter().map(|pin| pinned("prebuilt", pin)));
    Ok(described)
}

/// Returns the paths of the container's programs, and of any module that QEMU loads to emulate.
fn programs(architecture: Architecture) -> Result<BTreeSet<String>> {
    let qemu = format!("/usr/bin/qemu-system-{}", architecture.name());
    let triple = architecture.multiarch_triple();
    let modules = facts(architecture)?.qemu_modules.iter();
    let modules = modules.map(|name| format!("/usr/lib/{triple}/qemu/{name}"));
    Ok(modules.chain([RUNTIME.into(), qemu, "/usr/bin/runsc".into()]).collect())
}

fn root_files(
    root: &Path,
    cache: &Cache,
    runtime: Vec<u8>,
    architecture: Architecture,
) -> Result<Layer> {
    let pins = facts(architecture)?.container_kit.load(root)?.lock.debian;
    let debian =
        Runner::new(cache).output_of(&Step::unpack("container", Packaging::Prebuilt, &pins))?;
    let read =
        |path: &str| if path == RUNTIME { Ok(runtime.clone()) } else { read_output(&debian, path) };
    let programs = programs(architecture)?;
    let libraries = libraries_of(&programs, architecture, |path| read(path).ok())?;
    let firmware = facts(architecture)?.qemu_firmware.iter();
    let firmware: Vec<_> = firmware.map(|name| format!("/usr/share/qemu/{name}")).collect();

    let mut files = Layer::default();
    let mut digests = BTreeSet::new();
    let code = programs.iter().chain(libraries.keys()).map(|path| (&**path, 0o755));
    for (path, mode) in code.chain(firmware.iter().map(|path| (&**path, 0o644))) {
        let contents =
            read(path).with_context(|| format!("the container's packages lack {path}"))?;
        digests.insert(Digest::of(&contents));
        files.add(path, mode, contents);
    }
    let mut certificates = list_output(&debian, CERTIFICATES)?;
    certificates.sort();
    let certificates = certificates.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
    digests.extend(certificates.iter().map(Digest::of));
    files.add("/etc/ssl/certs/ca-certificates.crt", 0o644, certificates.join(&b'\n'));
    WRITABLE.iter().for_each(|folder| files.add(folder, 0o1777, None));
    ["/dev", "/proc"].iter().for_each(|folder| files.add(folder, 0o755, None));

    // Scanners look here for the packages of an image that has no dpkg.
    for pin in prebuilt::owners(&debian, &pins, &digests)? {
        let BinaryPackage { source, source_version, .. } = prebuilt::describe(cache, pin)?;
        let status = format!(
            "Package: {}\nVersion: {}\nSource: {source} ({source_version})\nStatus: install ok installed\n",
            pin.name, pin.version
        );
        files.add(&format!("/var/lib/dpkg/status.d/{}", pin.name), 0o644, status.into_bytes());
    }
    files.add("/etc/os-release", 0o644, b"ID=debian\nVERSION_ID=\"12\"\n".to_vec());
    Ok(files)
}
