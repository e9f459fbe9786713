//! A maintainer's answers to findings, from the file beside a recipe.

use std::collections::BTreeSet;
use std::path::Path;

use ampoule_admission::statement::scan::Status;
use ampoule_admission::{AdvisoryId, ComponentRange};
use ampoule_base::text::{excerpt, list, printable_path};
use ampoule_base::toml_file::TomlFile;
use serde::Deserialize;
use toml::Spanned;

use crate::ScanError;
use crate::findings::{ComponentFindings, Source};

/// The name of the file of answers, in a recipe's folder.
pub const ANSWERS_FILE: &str = "answers.toml";
const FORMAT: u32 = 1;
/// OpenVEX's grounds for `not_affected`.
const JUSTIFICATIONS: [&str; 5] = [
    "component_not_present",
    "vulnerable_code_not_present",
    "vulnerable_code_not_in_execute_path",
    "vulnerable_code_cannot_be_controlled_by_adversary",
    "inline_mitigations_already_exist",
];

/// What a recipe's maintainer says of some findings. The default has no answers.
#[derive(Debug, Default)]
pub struct Answers(Vec<Answer>);

#[derive(Debug)]
struct Answer {
    /// The file and the line that it is on.
    place: String,
    cve: AdvisoryId,
    component: ComponentRange,
    version: String,
    status: Status,
    justification: Option<&'static str>,
    reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawFile {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    answer: Vec<RawAnswer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawAnswer {
    cve: Spanned<AdvisoryId>,
    component: Spanned<ComponentRange>,
    version: String,
    status: Status,
    justification: Option<Spanned<String>>,
    reason: Spanned<String>,
}

impl Answers {
    /// Reads the answers in a recipe's `folder`, which need not have any.
    pub fn read(folder: &Path) -> Result<Self, ScanError> {
        let file = match TomlFile::read(&folder.join(ANSWERS_FILE)) {
            Err(error) if error.is_not_found() => return Ok(Self::default()),
            read => read?,
        };
        let mut answers = Vec::new();
        let mut seen = BTreeSet::new();
        for raw in file.parse::<RawFile>(FORMAT)?.answer {
            let span = raw.cve.span();
            let answer = raw.check(&file)?;
            if !seen.insert((
                answer.cve.clone(),
                answer.component.to_string(),
                answer.version.clone(),
            )) {
                let message =
                    format!("{} is answered twice for this version; keep one", answer.cve);
                return Err(file.error_at(span, message).into());
            }
            answers.push(answer);
        }
        Ok(Self(answers))
    }

    /// Gives each finding the answer that was written for its component's version. It returns a
    /// warning for each answer that has no effect.
    pub(crate) fn apply(&self, all: &mut [ComponentFindings<'_>]) -> Vec<String> {
        let problems = self.0.iter().filter_map(|answer| {
            let problem = answer.apply(all).err()?;
            Some(format!("{}: the answer to {} {problem}", answer.place, answer.cve))
        });
        problems.collect()
    }
}

impl RawAnswer {
    fn check(self, file: &TomlFile) -> Result<Answer, ScanError> {
        let mistake = |span, message: &str| Err(file.error_at(span, message).into());
        let reason = self.reason.get_ref().trim().to_owned();
        if reason.is_empty() {
            return mistake(self.reason.span(), "give a reason that a reader can check");
        }
        if self.component.get_ref().to_string().contains(['<', '=', '>']) {
            return mistake(self.component.span(), "give only a name, and one `version` beside it");
        }
        let mut justification = None;
        if let Some(text) = self.justification {
            justification =
                JUSTIFICATIONS.into_iter().find(|known| *known == text.get_ref().trim());
            if self.status != Status::NotAffected {
                return mistake(text.span(), "only `not_affected` has a justification; remove it");
            } else if justification.is_none() {
                return mistake(text.span(), &format!("write one of {}", list(JUSTIFICATIONS)));
            }
        }
        let line = file.error_at(self.cve.span(), "").line;
        Ok(Answer {
            place: format!("{}:{line}", printable_path(&file.path)),
            cve: self.cve.into_inner(),
            component: self.component.into_inner(),
            version: self.version.trim().into(),
            status: self.status,
            justification,
            reason,
        })
    }
}

impl Answer {
    /// Applies the answer, or returns the end of a sentence that says why it has no effect.
    fn apply(&self, all: &mut [ComponentFindings<'_>]) -> Result<(), String> {
        let named = all.iter_mut().filter(|entry| self.component.names(entry.package));
        let (current, others): (Vec<_>, Vec<_>) =
            named.partition(|entry| entry.package.version() == Some(&self.version));
        match (&current[..], &others[..]) {
            ([], []) => return Err(format!("is about {}, which the image lacks", self.component)),
            ([], others) => {
                return Err(format!(
                    "has lapsed: it is for version {}, and the image has {}; check it again, or delete it",
                    excerpt(&self.version),
                    list(others.iter().map(|entry| entry.package)),
                ));
            }
            _ => {}
        }
        let is_scanned = current.iter().all(|entry| !entry.feeds.is_empty());
        let mut is_used = false;
        for finding in current.into_iter().flat_map(|entry| &mut entry.findings) {
            if finding.names().any(|name| *name == self.cve) {
                finding.conclusion.status = self.status;
                finding.conclusion.reason = format!("the maintainer says: {}", self.reason);
                finding.files.clear();
                finding.source = Source::Maintainer(self.justification);
                is_used = true;
            }
        }
        if is_scanned && !is_used {
            return Err("matches no finding in these feeds".into());
        }
        Ok(())
    }
}
