//! Decides who sent a request, and what they may do. Every file is read for each request, so a change
//! applies at once, and a broken file shuts everybody out.

mod issuer_keys;
mod jwt;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use ampoule_base::Digest;
use ampoule_base::error::describe;
use ampoule_base::text::printable_path;
use ampoule_base::toml_file::TomlFile;

use self::issuer_keys::IssuerKeys;
pub use self::tokens::{Token, TokenEnd, TokenFile};
use crate::callers::{Caller, CallersFile, Identity, Rights};
use crate::failure::Failure;
use crate::memo::Memo;
use crate::private_paths::PrivatePaths;
use crate::service::Service;
use crate::{ServerError, TokenFileError};

/// Tokens by their digests. The time that a lookup takes says nothing of use about a token.
type Tokens = BTreeMap<Digest, Token>;

/// Where a server finds its callers.
pub struct Authenticator {
    service: Arc<Service>,
    token_files: Vec<(TokenFile, Memo<Tokens>)>,
    /// Whether the token files are the home's own, of which either may be absent.
    has_default_files: bool,
    /// Whether the user at the other end of a Unix socket needs no token.
    accepts_users: bool,
    callers: Option<(PathBuf, Memo<CallersFile>)>,
    issuer_keys: IssuerKeys,
    private: PrivatePaths,
}

impl Authenticator {
    /// Checks the files, and that no caller can read them or anything else in `private`.
    pub fn new(
        service: Arc<Service>,
        token_file: Option<PathBuf>,
        callers: Option<PathBuf>,
        is_unix_socket: bool,
        mut private: PrivatePaths,
    ) -> Result<Self, ServerError> {
        let has_default_files = token_file.is_none();
        let accepts_users = is_unix_socket && has_default_files;
        let plain = TokenFile::plain_in_home(&service.home);
        let hashed = TokenFile::in_home(&service.home);
        let files = match token_file {
            Some(path) => vec![TokenFile::at(path)],
            None if accepts_users && callers.is_none() => Vec::new(),
            None => {
                if callers.is_none() && !hashed.path().exists() {
                    plain.create_with_one_token()?;
                }
                if plain.path().exists() {
                    service.note(format_args!(
                        "the bearer token is in {}",
                        printable_path(plain.path())
                    ));
                }
                vec![plain, hashed]
            }
        };
        files
            .iter()
            .map(TokenFile::path)
            .chain(callers.as_deref())
            .try_for_each(|path| private.add_secret(path))?;
        let rights = &service.default_rights;
        if callers.is_some()
            && (rights.host_folders().next().is_some() || !rights.hosts().is_empty())
        {
            return Err(ServerError::RightsInTwoPlaces);
        }
        rights.host_folders().try_for_each(|folder| private.resolve_outside(folder).map(drop))?;

        let authenticator = Self {
            token_files: files.into_iter().map(|file| (file, Memo::default())).collect(),
            callers: callers.map(|path| (path, Memo::default())),
            issuer_keys: IssuerKeys::default(),
            service,
            has_default_files,
            accepts_users,
            private,
        };
        let tokens = authenticator.read_tokens()?;
        if let Some(callers) = authenticator.read_callers()? {
            let holders =
                tokens.iter().flat_map(|tokens| tokens.values()).filter(|token| token.is_valid());
            for token in holders.filter(|token| !callers.has_caller(&token.caller)) {
                let caller = ampoule_base::text::excerpt(&token.caller);
                authenticator
                    .service
                    .warn(format_args!("`{caller}` has a token, and no entry in the callers file"));
            }
        }
        Ok(authenticator)
    }

    /// Returns the caller who sent the `Authorization` header, or who is a Unix socket's `user`.
    pub fn caller(&self, header: Option<&str>, user: Option<u32>) -> Result<Caller, Failure> {
        let tokens = self
            .usable("tokens", self.read_tokens())
            .ok_or(Failure::Unusable { what: "token file" })?;
        let callers = self
            .usable("callers", self.read_callers())
            .ok_or(Failure::Unusable { what: "callers file" })?;
        let bearer = header.and_then(|header| header.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let bearer = bearer.map(|(_, token)| token.trim()).filter(|_| !self.token_files.is_empty());
        let identify = |identity: Identity<'_>| match (&callers, identity) {
            (Some(callers), identity) => {
                let (name, label, rights) = callers.identify(&identity)?;
                Ok(self.service.caller(name, label, rights.into()))
            }
            (None, Identity::Named(name)) => Ok(self.service.caller(
                name.into(),
                name.into(),
                self.service.default_rights.clone(),
            )),
            (None, Identity::Issued { .. }) => Err(Failure::Unauthorized),
        };
        let Some(bearer) = bearer else {
            let user = user.filter(|_| self.accepts_users).ok_or(Failure::Unauthorized)?;
            return identify(Identity::Named(&format!("uid {user}")));
        };
        let digest = Digest::of(bearer);
        let listed = || tokens.iter().filter_map(|tokens| tokens.get(&digest));
        match (listed().min_by_key(|token| token.is_valid()), callers.as_deref()) {
            // Such a token's name changes with its line, so files and rights must not go by that.
            (Some(token), None) if token.is_valid() && token.is_unnamed() => {
                let name = format!("token:{}", token.digest.hex());
                let caller = self.service.caller(
                    name,
                    token.caller.clone(),
                    self.service.default_rights.clone(),
                );
                Ok(Caller { logged_as: token.caller.clone(), ..caller })
            }
            (Some(token), Some(_)) if token.is_valid() && token.is_unnamed() => {
                Err(Failure::NoRights { identity: token.caller.clone() })
            }
            (Some(token), _) if token.is_valid() => identify(Identity::Named(&token.caller)),
            (Some(token), _) if token.end == TokenEnd::Revoked => {
                Err(Failure::BadToken { reason: "it was revoked" })
            }
            (Some(_), _) => Err(Failure::BadToken { reason: "it has expired" }),
            (None, Some(callers)) => {
                let (issuer, claims) = jwt::verify(bearer, callers, &self.issuer_keys)?;
                let subject = claims["sub"].as_str().unwrap_or_default();
                identify(Identity::Issued { issuer, subject, claims: &claims })
            }
            (None, None) => Err(Failure::Unauthorized),
        }
    }

    /// Returns the rights of those who could be let in now, or else says why nobody could.
    pub fn check(&self) -> Result<Vec<Arc<Rights>>, &'static str> {
        let tokens =
            self.usable("tokens", self.read_tokens()).ok_or("its token file is unusable")?;
        let callers =
            self.usable("callers", self.read_callers()).ok_or("its callers file is unusable")?;
        if callers.as_ref().is_some_and(|callers| callers.is_empty()) {
            return Err("its callers file names no caller");
        }
        let valid =
            tokens.iter().flat_map(|tokens| tokens.values()).filter(|token| token.is_valid());
        let rights = match &callers {
            Some(callers) => {
                let holders: BTreeSet<_> =
                    valid.filter(|token| !token.is_unnamed()).map(|token| &*token.caller).collect();
                let can_prove = |name: &str| {
                    holders.contains(name) || (self.accepts_users && name.starts_with("uid "))
                };
                callers.rights_in_use(can_prove, |issuer| self.issuer_keys.has_keys(issuer))
            }
            None => Vec::from_iter(
                (self.accepts_users || valid.count() > 0)
                    .then(|| self.service.default_rights.clone()),
            ),
        };
        if rights.is_empty() {
            Err("no caller has a valid token, and it has no issuer's keys")
        } else {
            Ok(rights)
        }
    }

    /// Fetches the issuers' keys that are due, so that no request has to wait for them.
    pub fn refresh_keys(&self) {
        for (name, issuer) in
            self.read_callers().iter().flatten().flat_map(|callers| &callers.issuers)
        {
            let fault = self.issuer_keys.refresh(issuer);
            let fault =
                fault.map(|cause| format!("cannot get the keys of the issuer {name}: {cause}"));
            self.service.report(&format!("issuer {name}"), fault);
        }
    }

    /// Tells the operator what is wrong with a file. Whoever asked is not known yet, and is not told.
    fn usable<T>(
        &self,
        topic: &str,
        read: Result<T, impl std::error::Error + 'static>,
    ) -> Option<T> {
        self.service.report(topic, read.as_ref().err().map(|error| describe(error)));
        read.ok()
    }

    fn read_tokens(&self) -> Result<Vec<Arc<Tokens>>, TokenFileError> {
        let mut all = Vec::new();
        for (file, memo) in &self.token_files {
            let text = match file.read() {
                Err(TokenFileError::Unreadable(error))
                    if error.is_not_found() && self.has_default_files =>
                {
                    continue;
                }
                text => text?,
            };
            all.push(memo.get(text, |text| {
                // Of the lines for one token, the last here counts: one that ends it, or else the first.
                let mut tokens = file.parse(text)?;
                tokens.sort_by_key(|token| token.end == TokenEnd::Never);
                Ok::<_, TokenFileError>(
                    tokens.into_iter().rev().map(|token| (token.digest, token)).collect(),
                )
            })?);
        }
        match self.token_files.first() {
            Some((file, _))
                if self.callers.is_none() && all.iter().all(|tokens| tokens.is_empty()) =>
            {
                Err(TokenFileError::Empty { path: file.path().into() })
            }
            _ => Ok(all),
        }
    }

    fn read_callers(&self) -> Result<Option<Arc<CallersFile>>, ServerError> {
        let Some((path, memo)) = &self.callers else { return Ok(None) };
        let service = &self.service;
        let parse = |text: &str| {
            let file = TomlFile { path: path.clone(), text: text.into() };
            let callers = CallersFile::parse(
                &file,
                &service.default_rights,
                &service.policy_path,
                &self.private,
            )?;
            let stored = service.home.store().names().unwrap_or_default();
            callers
                .warnings(service.policy().ok().as_ref(), &stored)
                .iter()
                .for_each(|text| service.warn(text));
            Ok::<_, ServerError>(callers)
        };
        memo.get(TomlFile::read(path)?.text, parse).map(Some)
    }
}
