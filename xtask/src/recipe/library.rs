//! Reads `library.toml`, which describes a C library that is built once for every recipe that names
//! it.

use std::path::Path;

use ampoule_base::text::{excerpt, list, suggestion};
use ampoule_base::toml_file::TomlFile;
use anyhow::{Result, bail};
use serde::Deserialize;
use toml::Spanned;

use super::build::{Build, Context, Method, RawBuild};
use super::{FORMAT, Source, folders_with};

pub const LIBRARY_FILE: &str = "library.toml";
const STOCK_FOLDER: &str = "tool-recipes/libraries";

#[derive(Debug, Clone)]
pub struct Library {
    /// The name of the library's first source.
    pub name: String,
    pub text: String,
    pub build: Build,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawLibrary {
    #[serde(rename = "format")]
    _format: u32,
    source: Vec<Spanned<Source>>,
    build: Spanned<RawBuild>,
}

impl Library {
    /// Reads the library `name`, which is a stock library, or with a `/` a folder relative to
    /// `user_folder`.
    pub(super) fn find(
        user: &TomlFile,
        user_folder: &Path,
        name: &Spanned<String>,
        context: Context<'_>,
    ) -> Result<Self> {
        let text = name.get_ref().trim();
        let stock = context.checkout.join(STOCK_FOLDER);
        let folder = if text.contains('/') { user_folder } else { &stock }.join(text);
        let error_at_name = |problem: String| user.error_at(name.span(), problem);
        let Some(folder) =
            folder.canonicalize().ok().filter(|folder| folder.join(LIBRARY_FILE).exists())
        else {
            let known = folders_with(&stock, LIBRARY_FILE).unwrap_or_default();
            bail!(error_at_name(format!(
                "there is no library `{}`{}; the stock ones are {}, and any other is a folder with a {LIBRARY_FILE}, such as ./mine",
                excerpt(text),
                suggestion(text, &known),
                list(&known)
            )));
        };
        if context.users.contains(&folder) {
            bail!(error_at_name(format!("the library `{}` needs itself", excerpt(text))));
        }

        let file = TomlFile::read(&folder.join(LIBRARY_FILE))?;
        let RawLibrary { source, build, .. } = file.parse(FORMAT)?;
        let users = &[context.users, &[folder]].concat();
        let span = build.span();
        let build =
            Build::resolve(&file, "library.lock", source, build, Context { users, ..context })?;
        match (&build.method, build.sources.first()) {
            (Method::Script(_), Some(source)) => {
                Ok(Self { name: source.name.to_string(), text: file.text, build })
            }
            _ => bail!(file.error_at(span, "a library needs a [[source]] and a `script`")),
        }
    }
}
