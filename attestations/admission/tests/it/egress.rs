//! Egress rules and URLs, as pure functions.

use ampoule_admission::egress::{EgressRule, Target};
use ampoule_base::toml_file::TomlFile;
use ampoule_test_support::tiny::parse_file;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Returns whether `rule` allows `request`, which is `METHOD URL` or a URL to GET.
fn allows(rule: &str, request: &str) -> bool {
    let (method, url) = request.split_once(' ').unwrap_or(("GET", request));
    rule.parse::<EgressRule>().unwrap().allows(method, &url.parse().unwrap())
}

#[test]
fn a_rule_covers_what_it_says_and_no_more() {
    for (rule, covered, others) in [
        (
            "Example.org.",
            "https://EXAMPLE.org./x|http://example.org:80",
            "https://example.org:80|https://a.example.org|https://example.org.evil.test",
        ),
        (
            "*.example.org",
            "https://a.example.org|https://a.b.example.org",
            "https://example.org|https://badexample.org",
        ),
        ("bücher.test", "https://xn--bcher-kva.test", "https://bucher.test"),
        ("https://example.org:*", "https://example.org:8443", "http://example.org"),
        ("127.0.0.1:8080", "http://0x7f.1:8080|https://2130706433:8080", "http://127.0.0.1"),
        ("[::1]", "http://[0:0::1]/", "http://[::1]:81"),
        (
            "get, HEAD example.org",
            "HEAD https://example.org",
            "POST https://example.org|get https://example.org",
        ),
        (
            "example.org/v1/",
            "https://example.org/v1|https://example.org/%761/a%2Fb?../x|https://example.org/x/../v1/a",
            "https://example.org/v10|https://example.org/V1|https://example.org/v1/../x|https://example.org/v1/%2e%2E/x|https://example.org/v1%2fa",
        ),
    ] {
        covered.split('|').for_each(|request| assert!(allows(rule, request), "{rule}: {request}"));
        others.split('|').for_each(|request| assert!(!allows(rule, request), "{rule}: {request}"));
    }
}

#[test]
fn a_path_that_some_server_could_read_as_climbing_fits_no_prefix() {
    for path in [
        "..%2fx",
        "..%5cx",
        "..;/x",
        "%252e%252e/x",
        "..%20/x",
        ".%09./x",
        "..%00/x",
        "%c0%ae%c0%ae/x",
        "%25%32%65%2e/x",
        "..\\..\\x",
    ] {
        let url = format!("https://example.org/v1/{path}");
        assert!(!allows("example.org/v1", &url) && allows("example.org", &url), "{path}");
    }
}

#[test]
fn what_is_not_one_rule_is_an_error() {
    for text in [
        "",
        ",",
        "a.test,b.test",
        "a.test b.test",
        "*a.test",
        "a.*.test",
        "*.",
        "*.1.2.3.4",
        "a..test",
        "a.test:0",
        "a.test:",
        "::1",
        "ftp://a.test",
        "me@a.test",
        "a.test/x?y",
        "a.test/x/*",
        "/x",
        ", a.test",
    ] {
        assert!(text.parse::<EgressRule>().is_err(), "{text}");
    }
}

#[test]
fn a_mistake_in_the_policys_egress_rules_names_its_line() {
    for (rules, expected) in [
        ("alow = []", "did you mean `allow`"),
        ("allow-addresses = ['localhost']", "not an address or range"),
        ("content-types = ['*/*']", "not a content type"),
        ("max-requests = 0", "nonzero"),
        ("proxy = 'socks5://me:hunter2@proxy'", "write a proxy as"),
        ("deny = [{ pattern = '(', in = ['url'] }]", "not a regular expression: unclosed group"),
        ("deny = [{ pattern = 'x', in = [] }]", "would deny nothing"),
        ("secret = [{ origin = 'https://*.a.test', header = 'A', file = 'f' }]", "not an origin"),
        ("secret = [{ origin = 'https://a.test/v1', header = 'A', file = 'f' }]", "not an origin"),
        (
            "secret = [{ origin = 'https://a.test', header = 'Host', file = 'f' }]",
            "frame the request",
        ),
        (
            "secret = [{ origin = 'https://a.test', header = 'A', file = 'f', variable = 'V' }]",
            "exactly one of",
        ),
    ] {
        let file = TomlFile { path: "p".into(), text: format!("format = 1\n[egress]\n{rules}") };
        let error = parse_file(&file).unwrap_err().to_string();
        assert!(
            error.starts_with("p:3: ") && error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default()
    })]

    /// The server must come to the same path as the gateway did, and a manifest to the same rule.
    #[test]
    fn a_normal_form_stays_as_it_is(path in r"(/|\.|%|2|5|e|E|f|a|\\|;|é| ){0,12}") {
        let target: Target = format!("https://example.org/{path}").parse().unwrap();
        prop_assert_eq!(&target.to_string().parse::<Target>().unwrap(), &target);
        if let Ok(rule) = format!("example.org/{path}").parse::<EgressRule>() {
            prop_assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }
}
