//! What Debian's version numbers, release names and pool paths mean.

use std::sync::LazyLock;

use regex::Regex;

const RELEASES: [(&str, &str); 6] = [
    ("buster", "10"),
    ("bullseye", "11"),
    ("bookworm", "12"),
    ("trixie", "13"),
    ("forky", "14"),
    ("duke", "15"),
];

/// Matches what Debian adds to a version when it has repacked upstream's tarball, or rebuilt a
/// package that has no revision.
static MARKS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([.+~]?(dfsg|repack(ed)?)|[.+~]ds|[+~](deb[0-9]+u|debian|nmu))(\.?[0-9]+)?\b")
        .expect("the pattern is valid")
});

/// Returns the upstream release inside a Debian version: `1.3.1` for `1:1.3.dfsg+really1.3.1-1`.
pub fn upstream_version(version: &str) -> String {
    let version = without_epoch(without_rebuild(version));
    without_marks(version.rsplit_once('-').map_or(version, |(upstream, _revision)| upstream))
}

/// Returns the upstream release in a version that has neither an epoch nor a revision.
pub fn without_marks(version: &str) -> String {
    // Debian cannot lower a version, so it goes back to an older release by adding `really`.
    let real = version.rsplit_once("really").map_or(version, |(_, real)| real);
    MARKS.replace_all(real.trim_start_matches(['.', '+', '~', '-']), "").into_owned()
}

/// Returns the version without its epoch, as file names have it.
pub fn without_epoch(version: &str) -> &str {
    version.split_once(':').map_or(version, |(_epoch, rest)| rest)
}

/// Returns the version without the `+b1` that marks a rebuild of unchanged source.
pub fn without_rebuild(version: &str) -> &str {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    version.rsplit_once("+b").filter(|(_, count)| is_number(count)).map_or(version, |parts| parts.0)
}

/// Returns the number of the release that `suite` names: `13` for `trixie`, `debian-13` or `13.2`.
pub fn release_number(suite: &str) -> Option<&str> {
    let name = suite.strip_prefix("debian-").unwrap_or(suite).split(['-', '.']).next()?;
    let known = RELEASES.iter().find(|(code_name, _)| *code_name == name);
    known.map(|(_, number)| *number).or(name.parse::<u8>().is_ok().then_some(name))
}

/// Returns the number of the stable release that a version updates: `12` for `1.2-3+deb12u1`.
pub fn release_of_update(version: &str) -> Option<&str> {
    let (release, _update) = version.rsplit_once("deb")?.1.split_once('u')?;
    release.parse::<u8>().is_ok().then_some(release)
}

/// Returns the source package of a file in Debian's pool, which is the folder that holds it.
pub fn source_of_location(location: &str) -> Option<&str> {
    let (archive, path) = location.split_once(':')?;
    let parts: Vec<_> = path.split('/').collect();
    match parts[..] {
        [.., _area, _initial, source, _file] if archive.starts_with("debian") => Some(source),
        _ => None,
    }
}

/// Returns the upstream release that the name of a tarball in Debian's pool gives.
pub fn release_of_location(location: &str) -> Option<String> {
    let (_name, rest) = location.rsplit('/').next()?.split_once('_')?;
    Some(without_marks(rest.split_once(".orig.tar.")?.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_upstream_release_has_no_epoch_revision_or_repacking_mark() {
        for (debian, upstream) in [
            ("1:1.3.dfsg+really1.3.1-1+b1", "1.3.1"),
            ("1:1.2.13.dfsg-1", "1.2.13"),
            ("2.12.7+dfsg+really2.9.14-2.1+deb13u3", "2.9.14"),
            ("1.4+really1.3.45+hg17696-1", "1.3.45+hg17696"),
            ("5.3.28+dfsg2-1", "5.3.28"),
            ("4.0.0+ds-2", "4.0.0"),
            ("2.3~dfsg.1-4", "2.3"),
            ("1.0+repack1+git2020-1", "1.0+git2020"),
            ("8.23.0~rc3-1", "8.23.0~rc3"),
            ("3.1-20221030-2", "3.1-20221030"),
            ("12.4+deb12u15", "12.4"),
            ("1.2+dsp-1", "1.2+dsp"),
        ] {
            assert_eq!(upstream_version(debian), upstream, "{debian}");
        }
    }
}
