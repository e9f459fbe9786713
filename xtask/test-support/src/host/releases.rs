//! Parties with keys of their own, tiny images for them to publish, and a proxy before a registry.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use ampoule_admission::sign::SigningKey;
use ampoule_admission::statement::Kind;
use ampoule_base::Digest;
use serde_json::json;

use super::{Host, Received, Running, Server, response, start_registry};
use crate::tiny::{self, Party};

/// A host that has a signing key, in `ampoule.key` and `ampoule.pub`.
pub struct Signatory {
    pub host: Host,
    pub party: Party,
}

impl Signatory {
    pub fn new() -> Self {
        let host = Host::new();
        // A key with no password opens at once, and these tests open one often.
        let key =
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem();
        let party = Party(SigningKey::from_pem(&key, b"").unwrap());
        host.write("ampoule.key", key);
        host.write("ampoule.pub", party.0.public_key().to_string());
        Self { host, party }
    }

    pub fn public_key(&self) -> PathBuf {
        self.host.path("ampoule.pub")
    }

    /// Returns `NAME=FILE.pub`, as `ampoule follow` takes a party.
    pub fn named(&self, name: &str) -> String {
        format!("{name}={}", self.public_key().display())
    }

    /// Returns a builder's command that signs with this party's key.
    pub fn xtask(&self, words: &str) -> Command {
        self.host.xtask(&format!("{words} --key ampoule.key"))
    }

    /// Writes the folder `TOOL-REVISION`, with an image that never boots and with this party's
    /// provenance and SBOM. Every party gets the same image. Returns its measurement.
    pub fn tiny_image(&self, tool: &str, revision: u32) -> Digest {
        self.write_image(&format!("{tool}-{revision}"), tiny::MANIFEST, tool, revision)
    }

    /// Does as [`Self::tiny_image`] for arm64, in the folder `TOOL-REVISION.arm64`.
    pub fn tiny_arm64_image(&self, tool: &str, revision: u32) -> Digest {
        let manifest = tiny::MANIFEST
            .replace("linux/amd64", "linux/arm64")
            .replace("pvh-mptable", "device-tree")
            .replace("\"protocol\": 1", "\"protocol\": 4");
        self.write_image(&format!("{tool}-{revision}.arm64"), &manifest, tool, revision)
    }

    fn write_image(&self, folder: &str, manifest: &str, tool: &str, revision: u32) -> Digest {
        let manifest = manifest
            .replace("\"tiny\"", &format!("{tool:?}"))
            .replace("\"revision\": 2", &format!("\"revision\": {revision}"));
        let image = tiny::pack(tiny::members(&manifest));
        let zlib = json!({ "name": "zlib", "version": format!("1.{revision}"), "purl": format!("pkg:cargo/zlib@1.{revision}.0") });
        let sbom = json!({ "bomFormat": "CycloneDX", "specVersion": "1.6", "components": [zlib] });
        let write = |name, bytes: &[u8]| self.host.write(&format!("{folder}/{name}"), bytes);
        write("image.tar.zst", &image);
        write("provenance.sigstore.json", &self.party.vouches(&image));
        write("sbom.sigstore.json", &self.party.attests(&image, Kind::Sbom, sbom));
        Digest::of(image)
    }
}

impl Host {
    /// Returns the revision of each tool's current image, as `NAME-REVISION`.
    pub fn current_images(&self) -> Vec<String> {
        let list = super::Run::passes(&mut self.ampoule("list --json")).json();
        let current =
            list["images"].as_array().unwrap().iter().filter(|image| image["current"] == true);
        current
            .map(|image| format!("{}-{}", image["name"].as_str().unwrap(), image["revision"]))
            .collect()
    }
}

type Interceptor = Arc<dyn Fn(&Received) -> Option<Vec<u8>> + Send + Sync>;

/// A real registry behind a proxy, which records each request and can answer in the registry's place.
pub struct ProxiedRegistry {
    pub proxy: Server,
    /// The registry's own address.
    pub direct: String,
    /// The host whose folder `registry/` holds all that the registry stores.
    pub host: Host,
    interceptor: Arc<Mutex<Interceptor>>,
    _process: Running,
}

impl ProxiedRegistry {
    pub fn start() -> Self {
        let host = Host::new();
        let (direct, process) = start_registry(&host, "");
        let interceptor = Arc::new(Mutex::new(Arc::new(|_: &Received| None) as Interceptor));
        let current = interceptor.clone();
        let registry = direct.clone();
        let proxy = Server::http(move |request| {
            let intercept = current.lock().unwrap().clone();
            intercept(request).unwrap_or_else(|| forward(request, &registry))
        });
        Self { proxy, direct, host, interceptor, _process: process }
    }

    /// Returns the address of `repository`, through the proxy.
    pub fn address(&self, repository: &str) -> String {
        format!("{}/{repository}", self.proxy.authority)
    }

    /// From now on, answers each request for which `intercept` returns a response.
    pub fn intercept(
        &self,
        intercept: impl Fn(&Received) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) {
        *self.interceptor.lock().unwrap() = Arc::new(intercept);
    }

    /// Runs `action`, and returns the request lines that the registry got meanwhile.
    pub fn requests_during<T>(&self, action: impl FnOnce() -> T) -> Vec<String> {
        let before = self.proxy.received().len();
        action();
        let line = |request: &Received| request.head.lines().next().unwrap().to_owned();
        self.proxy.received()[before..].iter().map(line).collect()
    }
}

/// Returns a response that closes its connection, as the test servers do after each one.
pub fn last_response(status: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    response(&format!("{status}\r\nConnection: close"), body)
}

/// Sends `request` on to `address`, and returns the whole response.
pub fn forward(request: &Received, address: &str) -> Vec<u8> {
    use std::io::{Read, Write};
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    let head = request.head.replacen("\r\n", "\r\nConnection: close\r\n", 1);
    stream.write_all(&[head.as_bytes(), &request.body].concat()).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    answer
}
