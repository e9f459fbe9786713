//! Checks bearer tokens. The file is read for each request, so a token can be changed with no
//! restart.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ampoule_base::files::read_text;
use ampoule_base::{Digest, Size, random_bytes};
use ampoule_store::Home;

use crate::{ServerError, TokenFileError};

const MAX_FILE: Size = Size::kib(256);
const MIN_LENGTH: usize = 20;

pub struct Tokens(PathBuf);

impl Tokens {
    pub fn open(path: PathBuf) -> Result<Self, ServerError> {
        let tokens = Self(path);
        tokens.read()?;
        Ok(tokens)
    }

    /// Opens the home's token file, and makes it with one token if there is none.
    pub fn in_home(home: &Home) -> Result<Self, ServerError> {
        let path = home.folder().join("tokens");
        let random = random_bytes::<32>()?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        match file.and_then(|mut file| file.write_all((Digest::of(random).hex() + "\n").as_bytes()))
        {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                Err(ServerError::at_path("create", &path, error))
            }
            _ => Self::open(path),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the name of the caller whose token an `Authorization` header holds.
    pub fn holder(&self, header: &str) -> Result<Option<String>, TokenFileError> {
        let given =
            header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let Some((_, given)) = given else { return Ok(None) };
        // These hashes compare in constant time.
        let given = blake3::hash(given.trim().as_bytes());
        Ok(self.read()?.into_iter().find(|(_, token)| *token == given).map(|(name, _)| name))
    }

    fn read(&self) -> Result<Vec<(String, blake3::Hash)>, TokenFileError> {
        let mut tokens = Vec::new();
        let path = || self.0.clone();
        for (number, line) in (1..).zip(read_text(&self.0, MAX_FILE)?.lines()) {
            let (name, token) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [] => continue,
                [first, ..] if first.starts_with('#') => continue,
                [token] => (format!("token {number}"), token),
                [name, token] => (name.into(), token),
                _ => return Err(TokenFileError::MalformedLine { path: path(), line: number }),
            };
            if token.len() < MIN_LENGTH || !token.is_ascii() {
                return Err(TokenFileError::WeakToken {
                    path: path(),
                    line: number,
                    minimum: MIN_LENGTH,
                });
            }
            tokens.push((name, blake3::hash(token.as_bytes())));
        }
        if tokens.is_empty() { Err(TokenFileError::Empty { path: path() }) } else { Ok(tokens) }
    }
}
