//! Tests writing a recipe of one's own, outside the checkout.

use ampoule_test_support::host::*;

#[test]
fn learn_proposes_the_calls_that_the_cases_make() {
    let host = Host::new();
    host.hello_recipe();
    host.edit("hello/recipe.toml", "'ioctl', 'writev',", "'ptrace',");
    host.build_hello().fails(1, "forbidden system call: ioctl\n  hint: if it needs that");
    let before = host.read("hello/recipe.toml");

    let proposal = host.xtask("learn hello/ --afresh").fails(0, "by any case: ptrace");
    assert!(proposal.text().contains(r#""use files" = ["ioctl", "writev"]"#), "{proposal:?}");
    assert_eq!(host.read("hello/recipe.toml"), before);
    host.xtask("learn hello/ --write").fails(0, "Added 5 call(s)");
    assert!(host.read("hello/recipe.toml").starts_with(&before));
    host.build_hello().passes();

    host.edit("hello/cases.toml", "hello", "goodbye");
    host.write("hello/recipe.toml", before);
    host.xtask("learn hello/ --write").fails(1, "failed, and not for want of a call");
    assert!(host.read("hello/recipe.toml").contains("writev"));
}

#[test]
fn a_library_is_built_once_for_all_who_name_it_and_is_in_their_sboms() {
    let host = Host::new();
    host.hello_recipe();
    let source = host.read("hello/recipe.toml");
    let source = &source[source.find("[[source]]").unwrap()..source.find("[build]").unwrap()];
    // The folder's name makes this library new to the cache.
    let script = format!(
        "# {}\n$CC -c -Dmain=greet hello.c\nmkdir -p /out$PREFIX/lib\nar crD /out$PREFIX/lib/libgreet.a hello.o",
        host.path("").display()
    );
    host.write(
        "greet/library.toml",
        format!(
            "format = 1\n{}[build]\nscript = '''{script}'''",
            source.replace("'hello'", "'greet'")
        ),
    );
    let linked = "mkdir /out/bin && echo 'int greet(); int main() { greet(); }' | $CC $LDFLAGS -xc - -lgreet -o /out/bin/hello";
    host.edit("hello/recipe.toml", BUILD_SCRIPT, linked);
    host.edit("hello/recipe.toml", "[build]", "[build]\nlibraries = ['../greet']");

    host.build_hello().fails(1, "library.lock does not pin greet 1.0");
    host.xtask("lock hello/").passes();
    host.build_hello().fails(0, "Built library-greet");
    host.edit("hello/recipe.toml", "greet();", "greet() ;");
    let again = host.build_hello().fails(0, "Built tool-hello");
    assert!(!again.stderr.contains("library-greet"), "{again:?}");
    let sbom = host.statement("dist/hello", ampoule_admission::statement::Kind::Sbom).to_json();
    assert!(String::from_utf8(sbom).unwrap().contains("pkg:generic/greet@1.0"));

    host.edit("greet/library.toml", "[build]", "[build]\nlibraries = ['./']");
    host.build_hello().fails(1, "library.toml:8: the library `./` needs itself");
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    let host = Host::new();
    host.hello_recipe();
    for (file, old, new, expected_error) in [
        (
            "recipe",
            "[build]",
            "[build]\nlibraries = ['zlbi']",
            "recipe.toml:13: there is no library `zlbi`; did you mean `zlib`",
        ),
        (
            "recipe",
            "[build]",
            "[build]\npackages = ['-o=x']",
            "recipe.toml:13: `-o=x` is not a Debian name",
        ),
        ("recipe", "revision = 1", "revision = 1\nworkdir = '//output/'", "cannot be in /output"),
        ("recipe", "[build]", "[build]\ncargo = 'x'", "recipe.toml:12: give exactly one of"),
        (
            "recipe",
            "[build]",
            "[build]\npackages = ['cmake']",
            "does not pin the Debian packages that are asked for",
        ),
        (
            "recipe",
            "revision = 1",
            "revision = 1\negress = ['']",
            "recipe.toml:5: `` is not one rule",
        ),
        (
            "recipe",
            "revision = 1",
            "revision = 1\ndata = ['/bin/']",
            "recipe.toml:5: /bin/hello is listed as an executable too",
        ),
        ("recipe", "revision = 1", "revision = 1\ndata = ['/usr/x/']", "must install /out/usr/x"),
        (
            "recipe",
            "revision = 1",
            "revision = 1\ngrants = ['file-lock']",
            "recipe.toml:5: unknown",
        ),
        (
            "recipe",
            "[build]",
            "[build]\npypi = { packages = ['a'] }",
            "need their interpreter from `debian`",
        ),
        (
            "recipe",
            "[build]",
            "[build]\nnpm = { packages = ['a/b'] }",
            "recipe.toml:13: `a/b` is not an npm package",
        ),
        ("recipe", "[build]", "[build]\nexclude = ['/usr/']", "take `files` and `exclude`"),
        ("cases", "name =", "env = { TZ = 'UTC' }\nname =", "does not let a caller set `TZ`"),
        ("cases", "name =", "samples = ['none.pdf']\nname =", "cases.toml:3: cannot read"),
        (
            "cases",
            "name =",
            "stdout-contains = 'h'\nname =",
            "cases.toml:4: give `stdout` or `stdout-contains`",
        ),
        ("cases", "name =", "outputs = ['x']\nname =", "the tool left no x in /output"),
    ] {
        let path = format!("hello/{file}.toml");
        let original = host.read(&format!("hello/{file}.toml"));
        host.edit(&path, old, new);
        host.build_hello().fails(1, expected_error);
        host.write(&path, original);
    }
}

#[test]
fn a_strangers_lock_cannot_mislabel_a_package_or_lead_to_another_file() {
    let host = Host::new();
    for (tool, old, new) in [
        ("pdftotext", "\"debian:pool/main/p/poppler/", "\"https://example.invalid/"),
        ("pdftotext", "name = \"libc6\"", "name = \"libc7\""),
        ("rg", "name = \"memchr\"", "name = \"../../memchr\""),
    ] {
        host.copy(checkout().join("tool-recipes").join(tool).join("."), tool);
        host.edit(&format!("{tool}/recipe.lock"), old, new);
        host.xtask(&format!("build-image {tool}/ --unsigned"))
            .fails(1, "is not located where a package of that name");
    }

    host.hello_recipe();
    std::fs::rename(host.path("hello/recipe.lock"), host.path("another.lock")).unwrap();
    std::os::unix::fs::symlink("../another.lock", host.path("hello/recipe.lock")).unwrap();
    host.xtask("lock hello/").fails(1, "recipe.lock is a link");
}

#[test]
fn a_case_must_pass_on_every_tier_that_the_recipe_allows() {
    let host = Host::new();
    let source = host.hello_recipe();
    // The program makes a call that is not listed, on any kernel but the image's own.
    *source.lock().unwrap() = tarball(
        "#include <stdio.h>\n#include <sys/utsname.h>\n#include <unistd.h>\n\
         int main(void) { struct utsname own; uname(&own); if (own.release[0] != '6') sync(); puts(\"hello\"); }",
    );
    std::fs::remove_file(host.path("hello/recipe.lock")).unwrap();
    host.xtask("lock hello/").passes();
    host.edit("hello/recipe.toml", "'ioctl',", "'ioctl', 'uname',");
    host.build_hello().fails(1, "failed on gVisor, so the image is not signed");
    host.build_hello().env("AMPOULE_RUNSC", "/none").fails(1, "its cases must pass there too");

    let allowing_gvisor = host.read("hello/recipe.toml");
    host.write("hello/recipe.toml", format!("isolation = 'microvm'\n{allowing_gvisor}"));
    host.build_hello().env("AMPOULE_RUNSC", "/none").passes();
    host.write("hello/recipe.toml", allowing_gvisor);
    host.xtask("learn hello/ --write").fails(0, "sync, in \"greets\" on gVisor");
    host.build_hello().passes();
}
