//! Classifies the addresses that are not on the public internet. Nothing here makes a connection.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ampoule_admission::policy::egress::AddressRange;
use ipnet::IpNet;

/// The ranges that are not public, by class, from IANA's special-purpose registries. The first
/// match names the class.
#[rustfmt::skip]
const SPECIAL: &[(&str, &[&str])] = &[
    ("loopback", &["127.0.0.0/8", "::1/128"]),
    ("private", &["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"]),
    ("link-local", &["169.254.0.0/16", "fe80::/10"]),
    // Azure serves its hosts' agent here, outside every reserved range.
    ("cloud-internal", &["168.63.129.16/32"]),
    ("multicast", &["224.0.0.0/4", "ff00::/8"]),
    ("reserved", &[
        "0.0.0.0/8", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15",
        "198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4",
        // These are all but 2000::/3, then Teredo and its neighbours, and those for documentation.
        "::/3", "4000::/2", "8000::/1", "2001::/23", "2001:db8::/32", "3fff::/20",
    ]),
];

static RANGES: LazyLock<Vec<(&str, IpNet)>> = LazyLock::new(|| {
    let parse = |text: &&str| text.parse().expect("the table holds ranges");
    SPECIAL
        .iter()
        .flat_map(|(class, ranges)| ranges.iter().map(move |range| (*class, parse(range))))
        .collect()
});

/// Returns where a packet to `address` ends up: mapped, NAT64 and 6to4 addresses carry an IPv4 one.
pub(crate) fn destination(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}

/// Returns the class that bars `address`, or `None` if it is public or the policy names it.
pub(crate) fn barred_as(address: IpAddr, named: &[AddressRange]) -> Option<&'static str> {
    let address = destination(address);
    let class = RANGES.iter().find(|(_, range)| range.contains(&address))?.0;
    named.iter().all(|range| !range.0.contains(&address)).then_some(class)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(address: &str, named: &[&str]) -> Option<&'static str> {
        let named: Vec<_> =
            named.iter().map(|range| range.to_string().try_into().unwrap()).collect();
        barred_as(address.parse().unwrap(), &named)
    }

    #[test]
    fn special_ranges_are_barred_however_they_are_spelled() {
        for (expected, addresses) in [
            (Some("private"), "10.0.0.1 172.31.255.255 192.168.1.1 100.100.100.200 fd00:ec2::254"),
            (Some("private"), "::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:c0a8:101::1"),
            (Some("loopback"), "127.0.0.1 127.255.0.3 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
            (Some("link-local"), "169.254.169.254 fe80::1 2002:a9fe:a9fe::"),
            (Some("multicast"), "224.0.0.1 ff02::1"),
            (Some("reserved"), "0.0.0.0 255.255.255.255 198.18.0.1 :: ::10.0.0.1 ::ffff:0:a00:1"),
            (Some("reserved"), "64:ff9b:1::a00:1 2001::1 2001:db8::1 fec0::1 100::1"),
            (
                None,
                "1.1.1.1 172.32.0.0 100.128.0.0 2606:4700::1111 64:ff9b::1.1.1.1 2002:101:101::",
            ),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(class(address, &[]), expected, "{address}");
            }
        }
    }

    #[test]
    fn the_policy_lifts_the_bar_on_exactly_what_it_names() {
        assert_eq!(class("10.1.2.3", &["10.1.0.0/16"]), None);
        assert_eq!(class("10.2.0.0", &["10.1.0.0/16"]), Some("private"));
        assert_eq!(class("::ffff:127.0.0.1", &["127.0.0.1"]), None);
        assert_eq!(class("::ffff:127.0.0.1", &["::/0"]), Some("loopback"));
    }
}
