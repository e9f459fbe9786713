//! Bearer tokens. The file is read for each request, so a token can be changed with no restart.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ampoule::Home;
use ampoule::attestations::files::{failed_to, read_text};
use ampoule::attestations::text::printable_path;
use ampoule::attestations::{Digest, Size};
use anyhow::{Result, bail, ensure};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::printer;

const MAX_FILE: Size = Size::kib(256);
const MIN_LENGTH: usize = 20;

pub struct Tokens(PathBuf);

impl Tokens {
    pub fn open(path: PathBuf) -> Result<Self> {
        let tokens = Self(path);
        tokens.read()?;
        Ok(tokens)
    }

    /// Makes the file, with one token, if there is none.
    pub fn of_home(home: &Home) -> Result<Self> {
        let (path, mut random) = (home.folder().join("tokens"), [0; 32]);
        getrandom(&mut random, GetRandomFlags::empty())?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        match file.and_then(|mut file| file.write_all((Digest::of(random).hex() + "\n").as_bytes()))
        {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                bail!(failed_to("create", &path, &error))
            }
            _ => printer::note(format_args!("the bearer token is in {}", printable_path(&path))),
        }
        Self::open(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whose token an `Authorization` header holds.
    pub fn holder(&self, header: &str) -> Result<Option<String>> {
        let given =
            header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let Some((_, given)) = given else { return Ok(None) };
        // These hashes compare in constant time.
        let given = blake3::hash(given.trim().as_bytes());
        Ok(self.read()?.into_iter().find(|(_, token)| *token == given).map(|(name, _)| name))
    }

    fn read(&self) -> Result<Vec<(String, blake3::Hash)>> {
        let (mut tokens, path) = (Vec::new(), printable_path(&self.0));
        for (number, line) in (1..).zip(read_text(&self.0, MAX_FILE)?.lines()) {
            let (name, token) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [] => continue,
                [first, ..] if first.starts_with('#') => continue,
                [token] => (format!("token {number}"), token),
                [name, token] => (name.into(), token),
                _ => bail!("{path}:{number}: write `TOKEN` or `CALLER TOKEN`, with no other space"),
            };
            ensure!(
                token.len() >= MIN_LENGTH && token.is_ascii(),
                "{path}:{number}: a token needs {MIN_LENGTH} ASCII characters or more; `openssl rand -hex 32` makes one"
            );
            tokens.push((name, blake3::hash(token.as_bytes())));
        }
        ensure!(!tokens.is_empty(), "{path} holds no token; `openssl rand -hex 32` makes one");
        Ok(tokens)
    }
}
