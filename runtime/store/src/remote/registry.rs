//! One repository in an OCI registry, reached over HTTP.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};

use ampoule_base::error::Escaped;
use ampoule_base::{Digest, Size};
use reqwest::blocking::{Body, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LINK, LOCATION};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;

use super::address::Address;
use super::oci::{Descriptor, INDEX_TYPE, Index, MANIFEST_TYPE};
use super::session::{Session, successful};
use crate::download::{RemoteError, body, is_loopback, transfer_timeout, with_retries};

/// The largest manifest or index, which is what OCI asks every registry to accept.
pub(super) const MAX_MANIFEST: Size = Size::mib(4);
/// The most that a list of tags or of referrers may hold, over all its pages.
const MAX_LISTING: Size = Size::mib(32);
const MAX_PAGES: usize = 2000;

/// A client of one repository in an OCI registry.
pub struct Registry {
    pub(super) session: Session,
    address: Address,
    /// Whether the registry has shown that it has no referrers API.
    lacks_referrers_api: AtomicBool,
}

#[derive(Deserialize)]
struct TagPage {
    tags: Option<Vec<String>>,
}

impl Registry {
    /// Makes a client for `actions` on the address's repository. It uses HTTPS, unless `plain_http`
    /// is set or the registry is on this machine.
    pub(super) fn open(
        address: &Address,
        plain_http: bool,
        actions: &str,
    ) -> Result<Self, RemoteError> {
        let Address(reference) = address;
        let server = reference.resolve_registry();
        let url =
            |scheme| Url::parse(&format!("{scheme}://{server}/v2/{}/", reference.repository()));
        let is_plain = plain_http || url("https").is_ok_and(|url| is_loopback(&url));
        let base = url(if is_plain { "http" } else { "https" })
            .map_err(|error| RemoteError::Request { source: Escaped::new(error) })?;
        let scope = format!("repository:{}:{actions}", reference.repository());
        Ok(Self {
            session: Session::new(base, server.into(), scope)?,
            address: address.clone(),
            lacks_referrers_api: AtomicBool::new(false),
        })
    }

    /// Makes a client that only reads the address's repository, whatever kind of image that holds.
    pub fn for_reading(address: &Address) -> Result<Self, RemoteError> {
        Self::open(address, false, "pull")
    }

    /// Returns the manifest or the index with `digest`, or else the one that the address names.
    /// `media_types` is the request's `Accept` header.
    pub fn read_manifest(
        &self,
        digest: Option<Digest>,
        media_types: &str,
    ) -> Result<Vec<u8>, RemoteError> {
        let digest = digest.map(|digest| digest.to_string());
        let Address(own) = &self.address;
        let reference = digest.as_deref().or(own.digest()).or(own.tag()).unwrap_or("latest");
        self.get_manifest(reference, media_types)
    }

    /// Returns the manifest or the index with this tag or digest.
    pub(super) fn get_manifest(
        &self,
        reference: &str,
        media_types: &str,
    ) -> Result<Vec<u8>, RemoteError> {
        let url = self.session.url(&format!("manifests/{reference}"))?;
        let json =
            with_retries(|| body(self.get(&url, media_types)?, MAX_MANIFEST, "the manifest"))?;
        if reference.contains(':') && reference != Digest::of(&json).to_string() {
            return Err(RemoteError::WrongManifest);
        }
        Ok(json)
    }

    pub(super) fn put_manifest(
        &self,
        reference: &str,
        media_type: &str,
        json: &[u8],
    ) -> Result<(), RemoteError> {
        let url = self.session.url(&format!("manifests/{reference}"))?;
        with_retries(|| {
            successful(self.session.send(Method::PUT, &url, |request| {
                Ok(request.header(CONTENT_TYPE, media_type).body(json.to_vec()))
            })?)
        })?;
        Ok(())
    }

    /// Starts to download a blob of up to `size` bytes, and tries only once. The caller must bound
    /// what it reads, and check the digest.
    pub fn open_blob(&self, digest: Digest, size: u64) -> Result<Response, RemoteError> {
        let url = self.session.url(&format!("blobs/{digest}"))?;
        let timeout = transfer_timeout(size);
        successful(self.session.send(Method::GET, &url, |request| Ok(request.timeout(timeout)))?)
    }

    pub(super) fn has_blob(&self, digest: Digest) -> Result<bool, RemoteError> {
        let url = self.session.url(&format!("blobs/{digest}"))?;
        match with_retries(|| successful(self.session.send(Method::HEAD, &url, Ok)?)) {
            Ok(_) => Ok(true),
            // Some registries deny this question, and accept the upload all the same.
            Err(RemoteError::Denied { .. } | RemoteError::Status { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) fn put_blob<R: Read + Send + 'static>(
        &self,
        blob: &Descriptor,
        open: impl Fn() -> std::io::Result<R>,
    ) -> Result<(), RemoteError> {
        let session = &self.session;
        // An upload that broke off cannot be repeated at its own address, so each try starts anew.
        with_retries(|| {
            let uploads = session.url("blobs/uploads/")?;
            let started =
                successful(session.send(Method::POST, &uploads, |request| Ok(request.body("")))?)?;
            let location = started.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            let mut url = session.url(location.ok_or(RemoteError::NoUploadAddress)?)?;
            url.query_pairs_mut().append_pair("digest", &blob.digest.to_string());
            successful(session.send(Method::PUT, &url, |request| {
                Ok(request
                    .header(CONTENT_TYPE, "application/octet-stream")
                    .timeout(transfer_timeout(blob.size))
                    .body(Body::sized(open()?, blob.size)))
            })?)
        })?;
        Ok(())
    }

    /// Asks the referrers API about `subject`, or returns `None` if the registry has no such API.
    pub(super) fn ask_for_referrers(
        &self,
        subject: Digest,
    ) -> Result<Option<Vec<Descriptor>>, RemoteError> {
        use StatusCode as Code;
        if self.lacks_referrers_api.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let pages = match self.pages(&format!("referrers/{subject}"), INDEX_TYPE) {
            Err(RemoteError::Status {
                status:
                    Code::NOT_FOUND
                    | Code::BAD_REQUEST
                    | Code::METHOD_NOT_ALLOWED
                    | Code::NOT_ACCEPTABLE,
                ..
            }) => None,
            pages => pages?.iter().map(|page| Index::from_json(page)).collect::<Option<Vec<_>>>(),
        };
        self.lacks_referrers_api.fetch_or(pages.is_none(), Ordering::Relaxed);
        Ok(pages.map(|pages| pages.iter().flat_map(Index::descriptors).collect()))
    }

    pub(super) fn tags(&self) -> Result<Vec<String>, RemoteError> {
        let mut tags = Vec::new();
        for page in self.pages("tags/list", "application/json")? {
            let page: TagPage =
                serde_json::from_slice(&page).map_err(|_| RemoteError::BadListing)?;
            tags.extend(page.tags.into_iter().flatten());
        }
        Ok(tags)
    }

    /// Downloads every page of a listing.
    fn pages(&self, path: &str, media_type: &str) -> Result<Vec<Vec<u8>>, RemoteError> {
        let mut pages = Vec::new();
        let mut url = self.session.url(path)?;
        let mut room = MAX_LISTING.bytes();
        while pages.len() < MAX_PAGES {
            let (next, page) = with_retries(|| {
                let response = self.get(&url, media_type)?;
                Ok((next_page(&response), body(response, Size::new(room), "a listing")?))
            })?;
            room -= page.len() as u64;
            pages.push(page);
            let Some(next) = next else { return Ok(pages) };
            url = url
                .join(&next)
                .ok()
                .filter(|next| next.origin() == url.origin())
                .ok_or(RemoteError::BadLocation { location: next })?;
        }
        Err(RemoteError::BadListing)
    }

    fn get(&self, url: &Url, media_types: &str) -> Result<Response, RemoteError> {
        successful(
            self.session
                .send(Method::GET, url, |request| Ok(request.header(ACCEPT, media_types)))?,
        )
    }

    /// Returns the manifest with this tag or digest, of a type that Ampoule writes.
    pub(super) fn find_manifest(&self, reference: &str) -> Result<Option<Vec<u8>>, RemoteError> {
        match self.get_manifest(reference, &format!("{MANIFEST_TYPE}, {INDEX_TYPE}")) {
            Err(RemoteError::Status { status: StatusCode::NOT_FOUND, .. }) => Ok(None),
            json => json.map(Some),
        }
    }
}

/// Returns the target of a `Link: <…>; rel="next"` header, which is the only link that OCI defines.
fn next_page(response: &Response) -> Option<String> {
    let link = response.headers().get(LINK)?.to_str().ok()?;
    let (target, parameters) = link.trim().strip_prefix('<')?.split_once('>')?;
    parameters.contains("next").then(|| target.into())
}
