//! Adds to a recipe the packages and files that its grants need.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_admission::manifest::Grant;
use ampoule_base::Architecture;

use super::DataPath;

/// The stock library that compiles the time zone database, for an image that is not Debian's.
pub const TIME_ZONE_LIBRARY: &str = "tzdata";
pub const TIME_ZONES: &str = "/usr/share/zoneinfo";

/// The files that name the tool's user, with the line for root and then the tool's own.
pub const USER_FILES: [(&str, [&str; 2]); 2] = [
    ("/etc/passwd", ["root:x:0:0::/:/nonexistent\n", "nobody:x:65534:65534::/tmp:/nonexistent\n"]),
    ("/etc/group", ["root:x:0:\n", "nogroup:x:65534:\n"]),
];

/// Returns the folder of glibc's converters between character sets.
pub fn converters(architecture: Architecture) -> String {
    format!("/usr/lib/{}/gconv", architecture.multiarch_triple())
}

/// Returns the packages that a `debian` recipe needs for `grants`. libc-bin has the locale C.UTF-8.
pub fn debian_packages(grants: &BTreeSet<Grant>) -> impl Iterator<Item = String> {
    let all = [(Grant::TimeZones, "tzdata"), (Grant::CharacterSets, "libc-bin")].into_iter();
    all.filter(|(grant, _)| grants.contains(grant)).map(|(_, package)| package.into())
}

/// Returns the executables, and then the data, that `grants` take from Debian's packages.
pub fn debian_paths(grants: &BTreeSet<Grant>, architecture: Architecture) -> [Vec<DataPath>; 2] {
    let folder = |path: &str| DataPath::try_from(format!("{path}/"));
    let mut executables = Vec::new();
    let mut data = Vec::new();
    if grants.contains(&Grant::TimeZones) {
        data.extend(folder(TIME_ZONES));
    }
    if grants.contains(&Grant::CharacterSets) {
        executables.extend(folder(&converters(architecture)));
        data.extend(folder("/usr/lib/locale/C.utf8"));
    }
    [executables, data]
}

/// Returns the variables that go with `grants`.
pub fn environment(grants: &BTreeSet<Grant>) -> BTreeMap<String, String> {
    let names = ["LOGNAME", "USER"].into_iter().filter(|_| grants.contains(&Grant::NamedUser));
    names.map(|name| (name.into(), "nobody".into())).collect()
}
