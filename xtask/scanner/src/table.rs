//! A report for people.

use std::cmp::Reverse;

use ampoule_admission::component::Package;
use ampoule_admission::statement::scan::Status;
use ampoule_base::text::{self, excerpt, list};

use crate::Report;
use crate::findings::{Finding, Source};

const HEADER: [&str; 6] = ["SEVERITY", "ADVISORY", "COMPONENT", "FIXED IN", "STATUS", "TITLE"];
const TITLE_CHARACTERS: usize = 50;

impl Report<'_> {
    /// Returns a table of the open findings, the most severe first, and a few lines on the rest.
    pub fn to_text(&self) -> String {
        let mut open: Vec<_> =
            self.findings().filter(|(_, finding)| finding.conclusion.status.is_open()).collect();
        open.sort_by_key(|(_, Finding { id, conclusion, .. })| {
            (Reverse(conclusion.severity), conclusion.status, id)
        });
        let mut lines = Vec::new();
        if !open.is_empty() {
            let rows = [HEADER.map(String::from)].into_iter().chain(open.into_iter().map(row));
            lines.push(text::table(&rows.collect::<Vec<_>>(), usize::MAX) + "\n");
        }
        let feeds = self.scan.feeds.iter().map(|feed| format!("{feed} ({} records)", feed.records));
        lines.push(match self.scan.feeds.is_empty() {
            true => "No feed covers any component, so nothing was scanned.".into(),
            false => format!(
                "{}\n{}\nFeeds: {}",
                self.scan.count_open(),
                self.count_closed(),
                list(feeds)
            ),
        });
        lines.extend(self.unscanned_line());
        lines.join("\n")
    }

    /// Returns a line that names the components which no feed covers, if there are any.
    pub fn unscanned_line(&self) -> Option<String> {
        let names = list(self.scan.unscanned());
        (!names.is_empty()).then(|| format!("Not scanned, for lack of a feed: {names}"))
    }

    fn count_closed(&self) -> String {
        let mut counts = [
            (0, "in files that were not compiled"),
            (0, "fixed by a patch"),
            (0, "answered by the maintainer"),
        ];
        for (_, Finding { conclusion, source, .. }) in self.findings() {
            match (conclusion.status, source) {
                (status, _) if status.is_open() => {}
                (Status::NotAffected, Source::Scanner) => counts[0].0 += 1,
                (_, Source::Scanner) => counts[1].0 += 1,
                (_, Source::Maintainer(_)) => counts[2].0 += 1,
            }
        }
        let parts = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, why)| format!("{count} {why}"));
        match counts.iter().map(|(count, _)| count).sum::<usize>() {
            0 => "0 ruled out".into(),
            total => format!("{total} ruled out ({})", list(parts)),
        }
    }
}

fn row((package, Finding { id, title, conclusion, .. }): (&Package, &Finding)) -> [String; 6] {
    let mut short_title: String = title.chars().take(TITLE_CHARACTERS).collect();
    if short_title.len() < title.len() {
        short_title.push('…');
    }
    [
        conclusion.severity.map_or("unrated".into(), |severity| severity.to_string()),
        id.to_string(),
        package.to_string(),
        match &conclusion.fixed_in {
            Some(version) if conclusion.unfixed => {
                format!("{} (later branch)", excerpt(version))
            }
            Some(version) => excerpt(version),
            None if conclusion.unfixed => "no fix yet".into(),
            None => "not named".into(),
        },
        conclusion.status.to_string(),
        short_title,
    ]
}
