//! Tests that a passing failure is tried again, and that a lasting one is not tried for ever.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ampoule_test_support::host::*;

#[test]
#[ignore = "needs docker-registry"]
fn each_kind_of_request_survives_one_failure_of_each_kind() {
    let signatory = Signatory::new();
    let host = &signatory.host;
    signatory.tiny_image("tiny", 1);
    host.ampoule("trust add ampoule.pub").passes();
    let registry = ProxiedRegistry::start();
    for failure in ["503 Busy", "429 Slow Down\r\nRetry-After: 0", "cut", "closed"] {
        let failed = Mutex::new(BTreeMap::new());
        let direct = registry.direct.clone();
        registry.intercept(move |request| {
            let method = request.head.split(' ').next().unwrap().to_owned();
            let kind = request.path().split('/').nth(3).unwrap().to_owned();
            if failed.lock().unwrap().insert((method, kind), ()).is_some() {
                return None;
            }
            Some(match failure {
                "cut" => forward(request, &direct).split_last_chunk::<5>().unwrap().0.to_vec(),
                "closed" => Vec::new(),
                status => last_response(status, ""),
            })
        });
        let address = registry.address(&format!("tiny-{}", &failure[..3]));
        host.ampoule(&format!("push ./tiny-1 {address}")).passes();
        host.ampoule(&format!("pull {address}")).fails(0, "tiny now means");
    }
}

#[test]
fn a_lasting_failure_ends_after_five_tries_and_a_long_wait_is_not_waited_for() {
    let host = Signatory::new().host;
    host.ampoule("trust add ampoule.pub --name a").passes();
    host.add_to_policy("[revocation-list]\nsigner = 'a'");
    for (status, tries) in [
        ("503 Service Unavailable", 5),
        ("429 Too Many Requests\r\nRetry-After: 3600", 1),
        ("429 Too Many Requests\r\nRetry-After: Fri, 01 Jan 2100 00:00:00 GMT", 1),
        ("403 Forbidden", 1),
    ] {
        for command in ["pull AUTHORITY/tiny", "trust update http://AUTHORITY/list"] {
            let server = Server::http(move |_| last_response(status, ""));
            host.ampoule(&command.replace("AUTHORITY", &server.authority)).fails(125, &status[..3]);
            assert_eq!(server.received().len(), tries, "{command}: {status}");
        }
    }
}
