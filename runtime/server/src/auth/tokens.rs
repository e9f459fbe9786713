//! A file of bearer tokens. A line is `TOKEN`, `CALLER TOKEN`, or `CALLER hash-v1:HEX END` for a
//! token that only its holder knows, where END is a time, `never` or `revoked`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, str::FromStr};

use ampoule_base::files::{failed_to, lock_folder, read_text, resolve_links, write_atomically};
use ampoule_base::text::is_deceptive;
use ampoule_base::{Digest, InvalidValue, Size, random_bytes};
use ampoule_store::Home;
use jiff::Timestamp;

use crate::TokenFileError;

const MAX_FILE: Size = Size::mib(1);
const MIN_LENGTH: usize = 20;
const HASH_PREFIX: &str = "hash-v1:";
/// The start of every token that is made here, by which a scanner can tell a leaked one.
const TOKEN_PREFIX: &str = "ampoule_";

/// A file of bearer tokens, which a server reads for each request.
#[derive(Debug, Clone)]
pub struct TokenFile(PathBuf);

/// What a [`TokenFile`] says of one token.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Token {
    /// The name of the caller who holds it.
    pub caller: String,
    /// When it stops working.
    pub end: TokenEnd,
    /// Whether the file has only its hash.
    pub is_hashed: bool,
    /// Its SHA-256. A random token of this length needs no slow hash.
    pub(crate) digest: Digest,
    line: usize,
}

/// When a token stops working.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TokenEnd {
    /// It works until it is revoked.
    Never,
    /// It expires at this time.
    At(Timestamp),
    /// It has been revoked.
    Revoked,
}

impl Token {
    /// Returns the name by which the token is listed and revoked. It does not help to guess it.
    pub fn id(&self) -> String {
        self.digest.short_hex()
    }

    /// Returns whether the token works now.
    pub fn is_valid(&self) -> bool {
        match self.end {
            TokenEnd::Never => true,
            TokenEnd::At(time) => Timestamp::now() < time,
            TokenEnd::Revoked => false,
        }
    }

    /// Returns whether the token's line names no caller, so that it is known only by its place.
    pub(crate) fn is_unnamed(&self) -> bool {
        self.caller.contains(' ')
    }

    fn to_line(&self) -> String {
        format!("{} {HASH_PREFIX}{} {}", self.caller.replace(' ', "-"), self.digest.hex(), self.end)
    }
}

impl TokenFile {
    /// Names the file at `path`, which need not exist yet.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Names the file of hashed tokens that a server uses unless it is given another.
    pub fn in_home(home: &Home) -> Self {
        Self(home.folder().join("hashed-tokens"))
    }

    /// Names the file of tokens in plain text, which such a server uses too.
    pub fn plain_in_home(home: &Home) -> Self {
        Self(home.folder().join("tokens"))
    }

    /// Returns the file's path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Lists the file's tokens, those that no longer work included.
    pub fn list(&self) -> Result<Vec<Token>, TokenFileError> {
        self.parse(&self.read()?)
    }

    /// Makes a token for `caller`, and adds its hash to the file. Returns the token's text, which
    /// is kept nowhere.
    pub fn create(&self, caller: &str, end: TokenEnd) -> Result<(String, Token), TokenFileError> {
        let is_bad = |c: char| c == ':' || c.is_whitespace() || is_deceptive(c);
        if !(1..=64).contains(&caller.len()) || caller.starts_with('#') || caller.contains(is_bad) {
            let expected = "a caller's name: up to 64 characters, with no space and no `:`";
            return Err(InvalidValue::new(caller, expected).into());
        }
        let text = format!("{TOKEN_PREFIX}{}", random_hex()?);
        let token = Token {
            caller: caller.into(),
            end,
            is_hashed: true,
            digest: Digest::of(&text),
            line: 0,
        };
        let _no_other_writer = self.lock()?;
        self.create_privately("")?;
        let old = self.read()?;
        self.parse(&old)?;
        self.save(old.lines().map(String::from).chain([token.to_line()]))?;
        Ok((text, token))
    }

    /// Revokes the tokens that `is_meant` picks, and returns those that were not revoked already.
    pub fn revoke(&self, is_meant: impl Fn(&Token) -> bool) -> Result<Vec<Token>, TokenFileError> {
        let _no_other_writer = self.lock()?;
        let text = self.read()?;
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        let mut revoked = self.parse(&text)?;
        revoked.retain(|token| token.end != TokenEnd::Revoked && is_meant(token));
        for token in &mut revoked {
            token.end = TokenEnd::Revoked;
            lines[token.line - 1] = token.to_line();
        }
        if !revoked.is_empty() {
            self.save(lines)?;
        }
        Ok(revoked)
    }

    /// Makes the file with one token in plain text, unless it exists.
    pub(crate) fn create_with_one_token(&self) -> io::Result<()> {
        self.create_privately(&(random_hex()? + "\n"))
    }

    pub(crate) fn read(&self) -> Result<String, TokenFileError> {
        Ok(read_text(&self.0, MAX_FILE)?)
    }

    pub(crate) fn parse(&self, text: &str) -> Result<Vec<Token>, TokenFileError> {
        let mut tokens = Vec::new();
        for (line, words) in (1..).zip(text.lines()) {
            let malformed = || TokenFileError::MalformedLine { path: self.0.clone(), line };
            let (caller, token) = match words.split_whitespace().collect::<Vec<_>>()[..] {
                [] => continue,
                [first, ..] if first.starts_with('#') => continue,
                [caller, hash, end] => {
                    let digest =
                        hash.strip_prefix(HASH_PREFIX).and_then(|hex| Digest::from_hex(hex).ok());
                    let (digest, end) = digest.zip(end.parse().ok()).ok_or_else(malformed)?;
                    tokens.push(Token {
                        caller: caller.into(),
                        end,
                        is_hashed: true,
                        digest,
                        line,
                    });
                    continue;
                }
                [token] => (format!("token {line}"), token),
                [caller, token] => (caller.into(), token),
                _ => return Err(malformed()),
            };
            // A hashed line that has lost a word must not turn its hash into a token.
            if token.starts_with(HASH_PREFIX) || caller.starts_with(HASH_PREFIX) {
                return Err(malformed());
            }
            if token.len() < MIN_LENGTH || !token.is_ascii() {
                return Err(TokenFileError::WeakToken {
                    path: self.0.clone(),
                    line,
                    minimum: MIN_LENGTH,
                });
            }
            tokens.push(Token {
                caller,
                end: TokenEnd::Never,
                is_hashed: false,
                digest: Digest::of(token),
                line,
            });
        }
        Ok(tokens)
    }

    fn lock(&self) -> io::Result<File> {
        let path = resolve_links(&self.0)?;
        lock_folder(path.parent().unwrap_or(&path))
    }

    fn create_privately(&self, text: &str) -> io::Result<()> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&self.0);
        match file.and_then(|mut file| {
            file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(&self.0)))
        }) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                Err(failed_to("create", &self.0, &error))
            }
            _ => Ok(()),
        }
    }

    fn save(&self, lines: impl IntoIterator<Item = String>) -> Result<(), TokenFileError> {
        let text: String = lines.into_iter().map(|line| line + "\n").collect();
        if text.len() as u64 > MAX_FILE.bytes() {
            return Err(TokenFileError::Full { path: self.0.clone(), limit: MAX_FILE });
        }
        Ok(write_atomically(&self.0, text.as_bytes())?)
    }
}

fn random_hex() -> io::Result<String> {
    Ok(Digest::of(random_bytes::<32>()?).hex())
}

impl FromStr for TokenEnd {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        Ok(match text {
            "never" => Self::Never,
            "revoked" => Self::Revoked,
            time => Self::At(time.parse()?),
        })
    }
}

impl fmt::Display for TokenEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("never"),
            Self::At(time) => time.fmt(f),
            Self::Revoked => f.write_str("revoked"),
        }
    }
}
