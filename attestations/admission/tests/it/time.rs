//! Admission judges by the time that it is given, and never by a clock of its own.

use ampoule_admission::policy::ListFault;
use ampoule_admission::revocations::RevocationList;
use ampoule_admission::{Expected, HostState, Refusal, admit};
use ampoule_test_support::tiny::*;
use jiff::Timestamp;

#[test]
fn a_revocation_list_is_in_force_until_the_second_at_which_it_expires() {
    let at = |text: &str| text.parse::<Timestamp>().unwrap();
    let party = Party::new();
    let policy = policy(&format!("revocation-list.signer = 'a'\n{}", party.entry("a")));
    let expires = at("2001-02-01T00:00:00Z");
    let list = RevocationList::new(1, at("2001-01-01T00:00:00Z"), expires, Default::default());
    let candidate = candidate(&image(), &[party.vouches(&image())]);
    let refusal = |now| {
        let mut host = HostState::at(now);
        host.list_bundle = Ok(party.0.sign(&list.to_statement()).unwrap());
        admit(&candidate, &policy, &Expected::default(), &host).err()
    };
    assert_eq!(refusal(at("2001-01-31T23:59:59Z")), None);
    assert_eq!(refusal(expires), Some(Refusal::RevocationList(ListFault::Expired(expires))));
}
