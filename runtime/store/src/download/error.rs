//! Why a registry or a download failed.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use ampoule_base::error::Escaped;
use ampoule_base::files::ReadFault;
use ampoule_base::text::{excerpt, printable_path};
use ampoule_base::{Digest, Size};
use reqwest::StatusCode;

use super::retry::wait_after_error;

/// Why a registry or a download failed. Its message escapes whatever the server said.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RemoteError {
    /// The request could not be made, or got no usable answer.
    #[error("{source}\n  hint: check the address, and that its server is up")]
    Request {
        /// The HTTP client's error, without its URL.
        source: Escaped,
    },
    /// The host has no CA certificates to check a server's with.
    #[error("cannot set up HTTPS: {source}\n  hint: install ca-certificates, or set SSL_CERT_FILE")]
    NoTls {
        /// The HTTP client's error.
        source: Escaped,
    },
    /// A response's body was cut short or too large.
    #[error("cannot read {what}: {source}")]
    Unreadable {
        /// What the body should have been, such as "the manifest".
        what: String,
        /// Why it could not be read.
        source: ReadFault,
    },
    /// The registry answered with an error.
    #[error(
        "the registry answered {status}{}",
        detail.as_ref().map(|text| format!(": {}", excerpt(text))).unwrap_or_default()
    )]
    Status {
        /// The HTTP status.
        status: StatusCode,
        /// The registry's own explanation, if it gave one.
        detail: Option<String>,
    },
    /// The server is busy or failing, and may recover.
    #[error("{source}")]
    Passing {
        /// What it answered.
        source: Box<Self>,
        /// How long it asks a client to wait.
        wait: Duration,
    },
    /// The registry wants a login that this user does not have.
    #[error(
        "the registry refused access\n  hint: run `docker login {server}` or `oras login {server}`, \
         and check $DOCKER_CONFIG/config.json"
    )]
    Denied {
        /// The name under which Docker keeps this registry's credentials.
        server: String,
    },
    /// Docker's configuration holds credentials that cannot be used.
    #[error("the registry needs a login, and $DOCKER_CONFIG/config.json cannot be used: {source}")]
    Credentials {
        /// What is wrong with them.
        source: Escaped,
    },
    /// The registry would have credentials sent without TLS.
    #[error("the registry's login service, `{}`, is not an HTTPS URL", excerpt(realm))]
    InsecureLogin {
        /// The address that the registry gave.
        realm: String,
    },
    /// The registry gave a location that is no URL.
    #[error("the registry named a bad URL, `{}`", excerpt(location))]
    BadLocation {
        /// The location as the registry gave it.
        location: String,
    },
    /// The registry accepted an upload and did not say where to send it.
    #[error("the registry gave no upload address")]
    NoUploadAddress,
    /// A push named a digest, or an image other than the one that was admitted.
    #[error("push an admitted image to a tag, not to a digest")]
    BadPush,
    /// The repository has nothing under this tag or digest.
    #[error("there is nothing at `{}`\n  hint: check the address, and that it has been published", excerpt(.0))]
    NotFound(String),
    /// The repository lacks the blob with this digest.
    #[error("the file {0} is missing there\n  hint: publish it again, or make a whole copy")]
    MissingBlob(Digest),
    /// A list of tags, referrers or manifests is malformed or endless.
    #[error("its list of tags, referrers or manifests is malformed, or has no end")]
    BadListing,
    /// The registry has taken longer, over all requests, than it was given.
    #[error("the registry is too slow; what has been fetched is kept, so try again")]
    TooSlow,
    /// The index of an image's referrers never came to list all of them.
    #[error("the registry's list of the image's bundles keeps changing; push again")]
    IndexKeepsChanging,
    /// The path is not an OCI image layout.
    #[error(
        "{} is not an OCI layout\n  hint: name a folder that `cargo xtask publish` wrote, or a whole file from `ampoule export`",
        printable_path(path)
    )]
    NotALayout {
        /// The folder or the file.
        path: PathBuf,
    },
    /// The folder holds other files than an OCI image layout.
    #[error("{} holds other files; choose a new or an empty folder", printable_path(path))]
    FolderInUse {
        /// The folder.
        path: PathBuf,
    },
    /// A file on this machine could not be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The artifact at the address holds no Ampoule image, or several.
    #[error("this is not an Ampoule image")]
    NotAnImage,
    /// The address has images, and none is for the platform that is wanted.
    #[error(
        "it has no image for {platform}, only for {offered}\n  hint: ask its publisher for one, or \
         take another with --platform"
    )]
    NoImageFor {
        /// The platform that is wanted.
        platform: ampoule_admission::manifest::Platform,
        /// The platforms that it has, as a list.
        offered: String,
    },
    /// The artifact at the address is not a release.
    #[error(
        "this is not an Ampoule release\n  hint: give the address that `cargo xtask publish` was given; `ampoule pull` takes a single image"
    )]
    NotARelease,
    /// The artifact has more bundles than an image may have.
    #[error("the image has more than {limit} bundles")]
    TooManyBundles {
        /// The most bundles that an image may have.
        limit: usize,
    },
    /// A layer is larger than its kind may be.
    #[error("the layer {} is over the limit of {limit}", excerpt(title))]
    LayerTooLarge {
        /// The layer's file name.
        title: String,
        /// The largest such layer.
        limit: Size,
    },
    /// The registry sent another manifest than the digest that was asked for.
    #[error("the registry sent a manifest with another digest")]
    WrongManifest,
    /// The registry sent other bytes than the manifest lists for a layer.
    #[error("the layer {} does not have the digest that its manifest gives", excerpt(title))]
    WrongLayer {
        /// The layer's file name.
        title: String,
    },
}

impl RemoteError {
    /// Marks the error as one that may have passed after `wait`.
    pub(crate) fn passing(self, wait: Duration) -> Self {
        Self::Passing { source: self.into(), wait }
    }

    /// Takes a manifest that is false or too large for one that is absent, so that whoever put it
    /// there cannot stop everyone else.
    pub(crate) fn unless_junk<T>(self) -> Result<Option<T>, Self> {
        match self {
            Self::WrongManifest | Self::Unreadable { source: ReadFault::TooLarge(_), .. } => {
                Ok(None)
            }
            error => Err(error),
        }
    }

    /// Returns how long to wait before trying again, or `None` if that would not help.
    pub fn least_wait(&self) -> Option<Duration> {
        match self {
            Self::Passing { wait, .. } => Some(*wait),
            Self::Request { source } => wait_after_error(source.original()),
            Self::Unreadable { source: ReadFault::Io(error), .. } => wait_after_error(error),
            _ => None,
        }
    }
}

impl From<reqwest::Error> for RemoteError {
    fn from(error: reqwest::Error) -> Self {
        // A URL may hold a password or a signed query.
        Self::Request { source: Escaped::new(error.without_url()) }
    }
}
