//! The other names by which advisories know a C library or a program.
//!
//! An SBOM that this release writes states most of them. An older one states a single name, and
//! none states the upstream name of a prebuilt Debian package.

use std::collections::BTreeSet;

/// One project: its upstream, Debian source and binary package names, and its CPEs as
/// `vendor:product`. A row is needed only where the names do not follow from each other.
type Project = (&'static str, &'static str);

#[rustfmt::skip]
const PROJECTS: &[Project] = &[
    ("bzip2 libbz2 libbz2-1.0", "bzip:bzip2"),
    ("curl libcurl libcurl4 libcurl4t64 libcurl3-gnutls libcurl3t64-gnutls", "haxx:curl haxx:libcurl curl:curl"),
    ("expat libexpat libexpat1", "libexpat_project:libexpat"),
    ("glibc libc6", "gnu:glibc"),
    ("graphicsmagick libgraphicsmagick-q16-3 libgraphicsmagick-q16-3t64", "graphicsmagick:graphicsmagick"),
    ("jq libjq1", "jqlang:jq jq_project:jq"),
    ("krb5 kerberos", "mit:kerberos_5 mit:kerberos"),
    ("lcms2 little-cms", "littlecms:little_cms littlecms:little_cms_color_engine"),
    ("libjpeg-turbo libjpeg62-turbo libturbojpeg0", "libjpeg-turbo:libjpeg-turbo d.r.commander:libjpeg-turbo"),
    ("libpng libpng1.6 libpng16-16 libpng16-16t64", "libpng:libpng"),
    ("libwebp webp libwebp7 libsharpyuv0", "webmproject:libwebp"),
    ("libxml2 libxml2-16 libxml2-utils", "xmlsoft:libxml2"),
    ("linux linux-kernel linux-image-amd64", "linux:linux_kernel"),
    ("llvm llvm-toolchain compiler-rt", "llvm:llvm"),
    ("mbedtls libmbedtls14 libmbedtls21 libmbedcrypto7 libmbedcrypto16 libmbedx509-1 libmbedx509-7", "arm:mbed_tls trustedfirmware:mbed_tls"),
    ("mpdecimal libmpdec libmpdec4", "bytereef:mpdecimal"),
    ("musl musl-libc", "musl-libc:musl etalabs:musl"),
    ("nspr libnspr4", "mozilla:netscape_portable_runtime"),
    ("nss libnss3", "mozilla:network_security_services mozilla:nss"),
    ("oniguruma libonig libonig5", "oniguruma_project:oniguruma"),
    ("python cpython python3", "python:python python:cpython"),
    ("ripgrep rust-ripgrep", "ripgrep_project:ripgrep"),
    ("rust-std rust rustc", "rust-lang:rust"),
    ("sqlite sqlite3 libsqlite3-0", "sqlite:sqlite"),
    ("xz xz-utils liblzma liblzma5", "tukaani:xz"),
    ("zlib zlib1g", "zlib:zlib gnu:zlib"),
    ("zstd libzstd zstandard libzstd1", "facebook:zstandard"),
];

/// These are other projects than the same names without their digit.
const NUMBERED_PROJECTS: [&str; 3] = ["libidn2", "libssh2", "pcre2"];

/// The most forms of one source package's name that are tried, counting the name itself.
const MAX_STEMS: usize = 4;

/// Returns every name in the table, for suggestions.
pub(super) fn well_known() -> impl Iterator<Item = &'static str> {
    PROJECTS.iter().flat_map(|(names, _)| names.split(' '))
}

/// Returns every name that the table has for the project called `name`, that one included.
pub fn synonyms_of(name: &str) -> impl Iterator<Item = &'static str> {
    let mut rows = PROJECTS.iter().map(|(names, _)| names.split(' '));
    rows.find(|row| row.clone().any(|known| known == name)).into_iter().flatten()
}

/// Guesses what upstream calls a Debian source package. Debian appends the branch or the library's
/// version, as in `libpng1.6` and `gnutls28`, and may add or drop `lib`, as in `tiff`.
pub(super) fn upstream_names_of(source: &str) -> Vec<String> {
    let mut stems = vec![source];
    // Each number comes off in turn, since one may be upstream's, as in `libtasn1-6`.
    while let Some(stem) = stems.last().filter(|stem| !NUMBERED_PROJECTS.contains(stem)) {
        let shorter =
            stem.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches(['.', '-']);
        if shorter == *stem || stems.len() == MAX_STEMS {
            break;
        }
        stems.push(shorter);
    }
    let toggle_lib = |name: &str| name.strip_prefix("lib").map_or(format!("lib{name}"), Into::into);
    stems.into_iter().flat_map(|stem| [stem.into(), toggle_lib(stem)]).collect()
}

/// Adds the names and CPEs of each project that `names` mention.
pub(super) fn add_synonyms(names: &mut BTreeSet<String>, cpes: &mut BTreeSet<String>) {
    for (synonyms, known_cpes) in PROJECTS {
        if synonyms.split(' ').any(|name| names.contains(name)) {
            names.extend(synonyms.split(' ').map(String::from));
            cpes.extend(known_cpes.split(' ').map(String::from));
        }
    }
}
