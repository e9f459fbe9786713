//! Pins a container image, from a registry or from this host's files, and fetches its layers.

use std::collections::BTreeMap;
use std::path::Path;

use ampoule_admission::limits;
use ampoule_base::text::{excerpt, list};
use ampoule_base::{Architecture, Digest, Size, files};
use ampoule_store::remote::Registry;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::container_folder::ContainerFolder;
use crate::cache::Cache;
use crate::pins::{ContainerPin, Fetcher, http};
use crate::printer::Task;
use crate::recipe::packages::ContainerSource;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const NAME_ANNOTATIONS: [&str; 2] =
    ["org.opencontainers.image.ref.name", "io.containerd.image.name"];
const MAX_DOCUMENT: Size = Size::mib(4);
const MAX_NESTED_INDEXES: usize = 4;
const MAX_LAYERS: usize = 256;

/// The container image that a recipe names.
pub struct Container<'a> {
    cache: &'a Cache,
    source: &'a ContainerSource,
    recipe_folder: &'a Path,
}

/// An open source of manifests and blobs.
enum Store<'a> {
    Registry(Box<Registry>),
    Local(ContainerFolder<'a>),
}

/// An index, which has `manifests`, or an image's manifest, which has the rest.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: Digest,
    platform: Option<Platform>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

/// One image in the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// How a container image says that it is to be started.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ContainerConfig {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct ConfigFile {
    #[serde(flatten)]
    platform: Platform,
    config: Option<ContainerConfig>,
}

impl<'a> Container<'a> {
    pub fn new(cache: &'a Cache, source: &'a ContainerSource, recipe_folder: &'a Path) -> Self {
        Self { cache, source, recipe_folder }
    }

    /// Pins the image that the source has now for `architecture`. It downloads no layer from a
    /// registry.
    pub fn resolve(&self, architecture: Architecture) -> Result<ContainerPin> {
        let task = &mut Task::start("Resolving", "the container image");
        let mut resolve = || {
            let mut store = self.open(task)?;
            let pin = match &store {
                Store::Local(folder) if !folder.has("index.json") => {
                    self.resolve_saved(folder, task)?
                }
                _ => self.resolve_manifest(&mut store, architecture, task)?,
            };
            ensure!(pin.layers.len() <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
            self.fetch_blob(&mut store, pin.config, task)?;
            let platform = self.read_json::<ConfigFile>(pin.config)?.platform;
            ensure!(
                platform.is(architecture),
                "it is for {platform}, and not for linux/{}",
                architecture.debian_name()
            );
            Ok(pin)
        };
        resolve().with_context(|| format!("cannot pin {}", excerpt(self.source.summary())))
    }

    /// Brings the pinned configuration and layers into the cache.
    pub fn fetch(&self, pin: &ContainerPin) -> Result<()> {
        let missing: Vec<_> =
            pin.blobs().filter(|digest| !Fetcher(self.cache).has(*digest)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let task = &mut Task::start("Fetching", "the container image");
        let mut fetch = || {
            let mut store = self.open(task)?;
            missing.iter().try_for_each(|digest| self.fetch_blob(&mut store, *digest, task))
        };
        fetch().with_context(|| {
            format!("cannot fetch the pinned image from {}", excerpt(self.source.summary()))
        })
    }

    /// Returns the configuration of an image that has been fetched.
    pub fn config(&self, pin: &ContainerPin) -> Result<ContainerConfig> {
        Ok(self.read_json::<ConfigFile>(pin.config)?.config.unwrap_or_default())
    }

    fn open(&self, task: &mut Task) -> Result<Store<'a>> {
        Ok(match self.source {
            ContainerSource::Registry(reference) => {
                Store::Registry(Registry::for_reading(&reference.whole().parse()?)?.into())
            }
            ContainerSource::Local { path, .. } => Store::Local(ContainerFolder::open(
                self.cache,
                &self.recipe_folder.join(path),
                task,
            )?),
        })
    }

    fn tag(&self) -> Option<&str> {
        let ContainerSource::Local { tag, .. } = self.source else { return None };
        tag.as_deref()
    }

    /// Follows indexes down to the manifest for `architecture`.
    fn resolve_manifest(
        &self,
        store: &mut Store<'_>,
        architecture: Architecture,
        task: &mut Task,
    ) -> Result<ContainerPin> {
        let mut next = None;
        for depth in 0..=MAX_NESTED_INDEXES {
            let digest = match (&mut *store, next) {
                (Store::Registry(registry), _) => Fetcher(self.cache).store(
                    &registry.read_manifest(next, MANIFEST_TYPES)?[..],
                    "a manifest",
                    task,
                )?,
                (Store::Local(folder), None) => folder.store("index.json", task)?,
                (local, Some(digest)) => self.fetch_blob(local, digest, task).map(|()| digest)?,
            };
            let Document { manifests, config, layers } = self.read_json(digest)?;
            let Some(manifests) = manifests else {
                let config = config.context("it is not a container image")?.digest;
                let layers = layers.iter().map(|layer| layer.digest).collect();
                return Ok(ContainerPin {
                    request: self.source.summary(),
                    manifest: Some(digest),
                    config,
                    layers,
                });
            };
            let offered = list(manifests.iter().flat_map(|one| &one.platform));
            let mut fitting: Vec<_> = manifests
                .iter()
                .filter(|one| {
                    one.platform.as_ref().is_none_or(|platform| platform.is(architecture))
                })
                .collect();
            ensure!(
                !fitting.is_empty(),
                "it has no image for linux/{}, only for: {}",
                architecture.debian_name(),
                excerpt(offered)
            );
            if depth == 0 && matches!(store, Store::Local(_)) {
                let names = |one: &&Descriptor| {
                    NAME_ANNOTATIONS
                        .iter()
                        .filter_map(|key| one.annotations.get(*key))
                        .cloned()
                        .collect()
                };
                fitting = vec![self.choose(fitting, names, |one| one.digest.hex())?];
            }
            next = Some(fitting[0].digest);
        }
        bail!("its indexes are nested more than {MAX_NESTED_INDEXES} deep")
    }

    /// Pins an image in the format that Docker saved before it took up OCI layouts.
    fn resolve_saved(&self, folder: &ContainerFolder<'_>, task: &mut Task) -> Result<ContainerPin> {
        ensure!(
            folder.has("manifest.json"),
            "it is neither an OCI layout nor what `docker save` writes"
        );
        let images: Vec<SavedImage> = self.read_json(folder.store("manifest.json", task)?)?;
        let image = self.choose(
            images,
            |image| image.repo_tags.clone().unwrap_or_default(),
            |image| image.config.clone(),
        )?;
        Ok(ContainerPin {
            request: self.source.summary(),
            manifest: None,
            config: folder.store(&image.config, task)?,
            layers: image
                .layers
                .iter()
                .map(|name| folder.store(name, task))
                .collect::<Result<_>>()?,
        })
    }

    /// Returns the one of `images` that has the recipe's tag, or the only one if it gives none.
    fn choose<T>(
        &self,
        mut images: Vec<T>,
        names: impl Fn(&T) -> Vec<String>,
        identity: impl Fn(&T) -> String,
    ) -> Result<T> {
        let offered = excerpt(list(images.iter().flat_map(&names)));
        if let Some(tag) = self.tag() {
            images.retain(|image| {
                names(image).iter().any(|name| name == tag || name.ends_with(&format!(":{tag}")))
            });
            ensure!(!images.is_empty(), "it has no image with that tag, only: {offered}");
        }
        images.dedup_by_key(|image| identity(image));
        ensure!(
            images.len() <= 1,
            "it holds several images; choose one as PATH:TAG, from: {offered}"
        );
        images.pop().context("it holds no image")
    }

    fn fetch_blob(&self, store: &mut Store<'_>, digest: Digest, task: &mut Task) -> Result<()> {
        let fetcher = Fetcher(self.cache);
        if fetcher.has(digest) {
            return Ok(());
        }
        let found = match store {
            Store::Registry(registry) => http::with_retries(|| {
                fetcher.store(registry.open_blob(digest, limits::IMAGE.bytes())?, "a layer", task)
            })?,
            Store::Local(folder) => {
                folder.store(&format!("blobs/sha256/{}", digest.hex()), task)?
            }
        };
        ensure!(found == digest, "the blob {digest} has other contents, whose digest is {found}");
        Ok(())
    }

    fn read_json<T: DeserializeOwned>(&self, digest: Digest) -> Result<T> {
        let json = files::read_regular(&self.cache.download(digest), MAX_DOCUMENT)?;
        serde_json::from_slice(&json).map_err(|error| {
            anyhow::anyhow!("it is not a container image: {}", excerpt(error.to_string()))
        })
    }
}

impl Platform {
    fn is(&self, architecture: Architecture) -> bool {
        (&*self.os, &*self.architecture) == ("linux", architecture.debian_name())
    }
}

impl std::fmt::Display for Platform {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", excerpt(&self.os), excerpt(&self.architecture))
    }
}
