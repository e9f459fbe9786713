//! Why a registry or a download failed.

use ampoule_base::Size;
use ampoule_base::error::Escaped;
use ampoule_base::files::ReadFault;
use ampoule_base::text::excerpt;
use reqwest::StatusCode;

/// Why a registry or a download failed. Its message escapes whatever the server said.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RemoteError {
    /// The request could not be made, or got no usable answer.
    #[error("{source}")]
    Request {
        /// The HTTP client's error, without its URL.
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
    #[error("cannot use Docker's credential file: {source}")]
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
    /// The artifact at the address holds no Ampoule image, or several.
    #[error("this is not an Ampoule image")]
    NotAnImage,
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

impl From<reqwest::Error> for RemoteError {
    fn from(error: reqwest::Error) -> Self {
        // A URL may hold a password or a signed query.
        Self::Request { source: Escaped::new(error.without_url()) }
    }
}
