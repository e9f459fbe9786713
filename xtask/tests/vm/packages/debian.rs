//! Whole packages from a loopback archive, and programs from Debian's own.

use ampoule_test_support::host::*;

use super::*;

/// Returns an archive whose package `greet` has the probe, as the alternative `greet`.
fn archive() -> LocalArchive {
    let archive = LocalArchive::new();
    let probe = file_in(&SHARED.probe(), "/bin/probe");
    let upload = |name, more, files: &[(&str, &[u8])], script| {
        archive.upload_binary(
            "trixie",
            name,
            "1.0-1",
            more,
            &package_with_script(name, "1.0-1", more, files, script),
        );
    };
    let script =
        "touch /ran\nupdate-alternatives --install /usr/bin/greet greet /usr/lib/greet/real 10\n";
    let own = [
        ("usr/lib/greet/real", &probe[..]),
        ("usr/bin/wrapper", b"#!/bin/sh\n"),
        ("usr/share/man/greet.1", b""),
    ];
    upload(
        "greet",
        "Depends: dpkg, shell\nRecommends: words (>= 1) | other, greet-doc\n",
        &own,
        script,
    );
    upload("words", "", &[("usr/share/words/hello", b"hello\n")], "");
    upload("shell", "", &[("usr/bin/innocent", &[&probe[..], b"BusyBox v1"].concat())], "");
    ["dpkg", "libc-bin", "tzdata"].into_iter().for_each(|name| upload(name, "", &[], ""));
    archive
}

#[test]
#[ignore = "needs sqop"]
fn an_image_holds_whole_packages_without_what_the_audit_forbids_and_learn_tightens_it() {
    let host = new_host();
    let archive = archive();
    let xtask = |words: &str| archive.xtask(&host, words).ran();
    xtask("new-recipe dash --debian dash --out mine").ended(1, "dash is a shell or a debugger");
    xtask("new-recipe innocent --debian shell --out mine")
        .ended(1, "innocent is a shell or a debugger");
    xtask("new-recipe wrapper --debian greet --out mine").ended(1, "wrapper is a shell script");
    xtask("new-recipe other --debian greeet --out mine")
        .ended(1, "has no package greeet; did you mean `greet`?");
    xtask("new-recipe words --debian words --out mine").ended(1, "no command of their own");
    assert!(host.names_in("mine").is_empty());

    xtask("new-recipe hello --debian greet --out mine")
        .ended(0, "shells and debuggers: /usr/bin/innocent");
    xtask("new-recipe hello --debian greet --out mine").ended(1, "exists already");
    assert!(!host.read("mine/hello/recipe.lock").contains("dpkg"));
    build(&host, "hello").fails(0, "shell scripts: /usr/bin/wrapper");
    let entries = entries_of(&host.path("dist/hello"));
    assert!(
        ["/ran", "/usr/bin/innocent", "/usr/share/man/greet.1"]
            .iter()
            .all(|path| !entries.contains_key(*path))
    );
    let sbom = sbom_of(&host, "hello");
    assert!(
        sbom.contains("pkg:deb/debian/words@")
            && !sbom.contains("pkg:deb/debian/shell@")
            && sbom.contains("ampoule:left-out")
    );

    // The second case fails, and a profile gives way only to a list that is complete.
    let case = "[[case]]\nname = 'reads'\nargs = ['cat', '/usr/share/words/hello']\nstdout = \"hello\\n\"\n";
    host.write(
        "mine/hello/cases.toml",
        format!("format = 1\n{case}{}", case.replace("hello\\n", "other")),
    );
    xtask("learn mine/hello --write").ended(1, "not for want of a call");
    assert!(host.read("mine/hello/recipe.toml").contains("profile = "));
    host.write("mine/hello/cases.toml", format!("format = 1\n{case}"));
    xtask("learn mine/hello --write").ended(0, "where the profile ordinary has");
    build(&host, "hello").passes();
    let manifest =
        &host.ampoule("inspect dist/hello --json").passes().json()["manifest"]["capabilities"];
    assert!(
        manifest["profile"].is_null() && manifest["syscalls"].as_array().unwrap().len() < 30,
        "{manifest}"
    );
    host.run("dist/hello", "", &["list", "/"]).fails(159, "getdents64");
}

#[test]
#[ignore = "needs sqop"]
fn a_recipe_that_declares_its_files_takes_folders_and_alternatives() {
    let host = new_host();
    let archive = archive();
    host.write(
        "mine/hello/recipe.toml",
        "format = 1\nname = 'hello'\nversion = '1'\nrevision = 1\ndescription = ''\nprogram = '/usr/bin/greet'\n\
         executables = ['/usr/lib/greet/', '/usr/share/words/']\nprofile = 'ordinary'\n\
         [build]\ndebian = { suite = 'trixie', packages = ['greet', 'words'] }",
    );
    host.write("mine/hello/repo/docs/a", "");
    std::fs::create_dir(host.path("mine/hello/repo/empty")).unwrap();
    std::os::unix::fs::symlink("docs/a", host.path("mine/hello/repo/link")).unwrap();
    host.write(
        "mine/hello/cases.toml",
        "format = 1\n[[case]]\nname = 'lists'\nargs = ['list', 'repo']\nsamples = ['repo']\nstdout = \"docs empty link\\n\"",
    );
    archive.xtask(&host, "lock mine/hello").passes();
    archive.xtask(&host, "build-image mine/hello --unsigned").passes();
    let entries = entries_of(&host.path("dist/hello"));
    let modes = ["/usr/bin/greet", "/usr/lib/greet/real", "/usr/share/words/hello"]
        .map(|path| entries[path].mode & 0o777);
    assert_eq!(modes, [0o555, 0o555, 0o444]);
}

#[test]
#[ignore = "asks Debian's archive for what it has today"]
fn full_only_programs_from_debian_do_real_work_with_no_edit() {
    let host = new_host();
    host.xtask("new-recipe pdftotxt --debian poppler-utils --out mine")
        .fails(1, "did you mean `pdftotext`");
    host.copy(checkout().join("tool-recipes/pdftotext/sample.pdf"), "sample.pdf");
    host.write("sums.py", "import numpy\nprint(round(numpy.linalg.det([[2, 0], [0, 21]])))");
    host.xtask("new-recipe pdftoppm --debian poppler-utils --out mine").passes();
    build(&host, "pdftoppm").passes();
    host.run(
        "dist/pdftoppm",
        "--input sample.pdf --output-dir .",
        &["-png", "-singlefile", "sample.pdf", "/output/page"],
    )
    .passes();
    host.write("words.php", "<?php echo ctype_alpha('a') ? 'loaded' : '';");
    for (name, source, call, expected) in [
        ("php", "--debian php-cli", "--input words.php -- words.php", "loaded"),
        ("plantuml", "--debian plantuml", "-- -testdot", "Installation seems OK"),
        ("ocr", "--debian tesseract-ocr", "--input page.png -- page.png -", "An ampoule is sealed"),
        ("sums", "--debian python3-numpy --script sums.py", "", "42"),
    ] {
        host.xtask(&format!("new-recipe {name} {source} --out mine")).passes();
        build(&host, name).passes();
        for tier in TIERS {
            let ran = host.ampoule(&format!("run dist/{name} {tier} {call}")).passes();
            assert!(ran.text().contains(expected), "{ran:?}");
        }
    }
}
