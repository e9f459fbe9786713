//! An image folder as one OCI artifact: the image and each bundle are layers, titled with their
//! file names. It needs no referrers API, and `oras pull` gives the folder back.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Read;
use std::str::FromStr;

use ampoule_admission::candidate::{BUNDLE_SUFFIX, BundleFile, IMAGE_FILE};
use ampoule_admission::{Candidate, ToolName, VerifiedImage, limits};
use ampoule_base::error::Escaped;
use ampoule_base::text::excerpt;
use ampoule_base::{Digest, InvalidValue, Size};
use oci_spec::distribution::Reference;
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Method, Url};
use serde::{Deserialize, Serialize};

use super::session::{Session, successful};
use crate::download::{
    MAX_DOCUMENT, REQUEST_TIMEOUT, RemoteError, TRANSFER_TIMEOUT, body, is_loopback,
};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const ARTIFACT_TYPE: &str = "application/vnd.ampoule.image.v1";
const IMAGE_TYPE: &str = "application/vnd.ampoule.image.v1.tar+zstd";
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const EMPTY_TYPE: &str = "application/vnd.oci.empty.v1+json";
const TITLE: &str = "org.opencontainers.image.title";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    schema_version: u32,
    #[serde(default)]
    media_type: String,
    #[serde(default)]
    artifact_type: String,
    config: Descriptor,
    layers: Vec<Descriptor>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: Digest,
    size: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
}

impl Descriptor {
    fn title(&self) -> &str {
        self.annotations.get(TITLE).map_or("", String::as_str)
    }
}

/// An image's address in a registry: `HOST[:PORT]/NAME[:TAG|@sha256:…]`.
#[derive(Debug, Clone)]
pub struct Address(Reference);

impl FromStr for Address {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        // With no host, other tools assume a public registry. Ampoule sends nothing to one unasked.
        let host = text.trim().split_once('/').map_or("", |(host, _)| host);
        let reference =
            text.trim().parse().ok().filter(|_| host.contains(['.', ':']) || host == "localhost");
        reference.map(Self).ok_or_else(|| {
            InvalidValue::new(text, "an address like registry.example.org/tools/jq:1.8.2")
        })
    }
}

impl Address {
    /// Returns whether the tool's name is a whole word of the repository or the tag.
    pub fn mentions(&self, tool: &ToolName) -> bool {
        let words = |text: &str| format!("-{}-", text.replace(['/', '.', '_'], "-"));
        let place = format!("{}/{}", self.0.repository(), self.0.tag().unwrap_or_default());
        words(&place).contains(&words(tool.as_str()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A client of one repository in an OCI registry, for pushing or downloading an image.
pub struct Registry {
    session: Session,
    reference: Reference,
}

impl Registry {
    /// Makes a client for `actions` on the address's repository. It uses HTTPS, unless `plain_http`
    /// is set or the registry is on this machine.
    fn open(
        Address(reference): &Address,
        plain_http: bool,
        actions: &str,
    ) -> Result<Self, RemoteError> {
        let url = |scheme| {
            Url::parse(&format!(
                "{scheme}://{}/v2/{}/",
                reference.resolve_registry(),
                reference.repository()
            ))
        };
        let is_plain = plain_http || url("https").is_ok_and(|url| is_loopback(&url));
        let base = url(if is_plain { "http" } else { "https" })
            .map_err(|error| RemoteError::Request { source: Escaped::new(error) })?;
        let scope = format!("repository:{}:{actions}", reference.repository());
        Ok(Self {
            session: Session::new(base, reference.resolve_registry().into(), scope)?,
            reference: reference.clone(),
        })
    }

    /// Uploads an image and its bundles, and returns the OCI manifest's digest. `admitted` shows
    /// that `candidate` passed the policy.
    pub fn push(
        address: &Address,
        plain_http: bool,
        candidate: &Candidate,
        admitted: &VerifiedImage,
    ) -> Result<Digest, RemoteError> {
        if admitted.measurement() != candidate.measurement() {
            return Err(RemoteError::BadPush);
        }
        Self::upload_image(address, plain_http, candidate)
    }

    #[tracing::instrument(name = "push", skip_all, fields(%address))]
    pub(super) fn upload_image(
        address: &Address,
        plain_http: bool,
        candidate: &Candidate,
    ) -> Result<Digest, RemoteError> {
        if address.0.digest().is_some() {
            return Err(RemoteError::BadPush);
        }
        let mut registry = Self::open(address, plain_http, "pull,push")?;
        let mut layers = vec![registry.upload(IMAGE_TYPE, Some(IMAGE_FILE), candidate.image())?];
        let mut titles = BTreeSet::new();
        for BundleFile { name, contents } in candidate.bundles() {
            if let Some(contents) = contents.as_ref().ok().filter(|_| titles.insert(name)) {
                layers.push(registry.upload(BUNDLE_TYPE, Some(name), contents)?);
            }
        }
        let config = registry.upload(EMPTY_TYPE, None, b"{}")?;
        let media_type = MANIFEST_TYPE.into();
        let artifact_type = ARTIFACT_TYPE.into();
        let manifest = Manifest { schema_version: 2, media_type, artifact_type, config, layers };
        let json = serde_json::to_vec(&manifest)
            .map_err(|error| RemoteError::Request { source: Escaped::new(error) })?;

        let url = registry.manifest_url()?;
        let put = |request: reqwest::blocking::RequestBuilder| {
            request.header(CONTENT_TYPE, MANIFEST_TYPE).body(json.clone())
        };
        successful(registry.session.send(Method::PUT, &url, put)?)?;
        Ok(Digest::of(json))
    }

    /// Brings an image into memory, where it is as untrusted as any other candidate. To store it
    /// too, use [`pull`](super::pull()), which guards against a rollback.
    pub fn download_image(address: &Address, plain_http: bool) -> Result<Candidate, RemoteError> {
        let mut registry = Self::open(address, plain_http, "pull")?;
        let json = registry.read_manifest(None, MANIFEST_TYPE)?;

        let layers =
            serde_json::from_slice::<Manifest>(&json).map_err(|_| RemoteError::NotAnImage)?.layers;
        // Titles count too, for a folder that `oras push` uploaded.
        let is_image =
            |layer: &&Descriptor| layer.media_type == IMAGE_TYPE || layer.title() == IMAGE_FILE;
        let is_bundle = |layer: &&Descriptor| {
            layer.media_type == BUNDLE_TYPE || layer.title().ends_with(BUNDLE_SUFFIX)
        };
        let [image] = layers.iter().filter(is_image).collect::<Vec<_>>()[..] else {
            return Err(RemoteError::NotAnImage);
        };
        if layers.iter().filter(is_bundle).count() > limits::BUNDLES_PER_IMAGE {
            return Err(RemoteError::TooManyBundles { limit: limits::BUNDLES_PER_IMAGE });
        }

        let image = registry.download(image, limits::IMAGE)?;
        let mut bundles = Vec::new();
        for layer in layers.iter().filter(is_bundle) {
            let contents = match layer.size > limits::BUNDLE.bytes() {
                true => Err(format!("it is over the limit of {}", limits::BUNDLE)),
                false => Ok(registry.download(layer, limits::BUNDLE)?),
            };
            bundles.push(BundleFile { name: excerpt(layer.title()), contents });
        }
        Ok(Candidate::new(image, bundles))
    }

    /// Makes a client that only reads the address's repository, whatever kind of image that holds.
    pub fn for_reading(address: &Address) -> Result<Self, RemoteError> {
        Self::open(address, false, "pull")
    }

    /// Returns the manifest or the index with `digest`, or else the one that the address names.
    /// `media_types` is the request's `Accept` header.
    pub fn read_manifest(
        &mut self,
        digest: Option<Digest>,
        media_types: &str,
    ) -> Result<Vec<u8>, RemoteError> {
        let wanted =
            digest.map(|digest| digest.to_string()).or(self.reference.digest().map(String::from));
        let url = match &wanted {
            Some(digest) => self.session.url(&format!("manifests/{digest}"))?,
            None => self.manifest_url()?,
        };
        let response =
            self.session.send(Method::GET, &url, |request| request.header(ACCEPT, media_types))?;
        let json = body(successful(response)?, MAX_DOCUMENT, "the manifest")?;
        if wanted.is_some_and(|wanted| wanted != Digest::of(&json).to_string()) {
            return Err(RemoteError::WrongManifest);
        }
        Ok(json)
    }

    /// Starts to download a blob. The caller must bound its size, and check its digest.
    pub fn open_blob(&mut self, digest: Digest) -> Result<impl Read + use<>, RemoteError> {
        let url = self.session.url(&format!("blobs/{digest}"))?;
        successful(
            self.session.send(Method::GET, &url, |request| request.timeout(TRANSFER_TIMEOUT))?,
        )
    }

    fn manifest_url(&self) -> Result<Url, RemoteError> {
        let name = self.reference.digest().or(self.reference.tag()).unwrap_or("latest");
        self.session.url(&format!("manifests/{name}"))
    }

    fn upload(
        &mut self,
        media_type: &str,
        title: Option<&str>,
        contents: &[u8],
    ) -> Result<Descriptor, RemoteError> {
        let session = &mut self.session;
        let digest = Digest::of(contents);
        let is_there = session
            .send(Method::HEAD, &session.url(&format!("blobs/{digest}"))?, |request| request)?
            .status()
            .is_success();
        if !is_there {
            let started = successful(session.send(
                Method::POST,
                &session.url("blobs/uploads/")?,
                |request| request.body(""),
            )?)?;
            let location = started.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            let mut url = session.url(location.ok_or(RemoteError::NoUploadAddress)?)?;
            url.query_pairs_mut().append_pair("digest", &digest.to_string());
            successful(session.send(Method::PUT, &url, |request| {
                request
                    .header(CONTENT_TYPE, "application/octet-stream")
                    .timeout(TRANSFER_TIMEOUT)
                    .body(contents.to_vec())
            })?)?;
        }
        let annotations = title.map(|title| (TITLE.into(), title.into())).into_iter().collect();
        Ok(Descriptor {
            media_type: media_type.into(),
            digest,
            size: contents.len() as u64,
            annotations,
        })
    }

    fn download(&mut self, layer: &Descriptor, limit: Size) -> Result<Vec<u8>, RemoteError> {
        let what = format!("the layer {}", excerpt(layer.title()));
        if layer.size > limit.bytes() {
            return Err(RemoteError::LayerTooLarge { title: layer.title().into(), limit });
        }
        let url = self.session.url(&format!("blobs/{}", layer.digest))?;
        let timeout = if limit == limits::IMAGE { TRANSFER_TIMEOUT } else { REQUEST_TIMEOUT };
        let response =
            successful(self.session.send(Method::GET, &url, |request| request.timeout(timeout))?)?;
        let contents = body(response, Size::new(layer.size), &what)?;
        if Digest::of(&contents) != layer.digest {
            return Err(RemoteError::WrongLayer { title: layer.title().into() });
        }
        Ok(contents)
    }
}
