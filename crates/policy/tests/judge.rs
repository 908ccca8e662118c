//! The judge, by example and against a plain model of the rules.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod common;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use common::{Lists, compile, judge, lists, request, rule, seeded};
use policy::{AddressClass, Floor, List, Reason, Rule, Verdict};
use proptest::prelude::*;

#[test]
fn decisions_by_example() {
    // Each line has the settings of `[network]`, and then cases with their verdict or reason.
    let table = r"
        allow = [' Example.COM. '] | example.com allow | example.com:80 allow | example.com:22 not-listed | www.example.com not-listed
        allow = ['example.com'] | https://example.com@other.org/ not-listed | https://other.org\@example.com/ not-listed | a..com invalid-name
        allow = ['https://example.com/'] | https://example.com/deep allow | example.com:80 not-listed
        allow = ['*.example.com:*'] | a.b.example.com:5432 allow | example.com not-listed | notexample.com not-listed | 0x7f.1 invalid-name
        allow = ['API.*.a.test', '*-eu.a.test'] | api.x.a.test allow | api.a.test not-listed | api.x.y.a.test not-listed | w.api.x.a.test not-listed | db-eu.a.test allow | x.db-eu.a.test not-listed | db-eu.xa.test not-listed
        allow = ['*.s3.*.a.test'], deny = ['*.s3.us-*.a.test'] | x.y.s3.eu.a.test allow | s3.eu.a.test not-listed | x.s3.us-1.a.test denied
        allow = ['bücher.example'] | xn--bcher-kva.example allow | BÜCHER.example allow | bucher.example not-listed
        allow = ['*.a.test:22'], deny = ['x.a.test'], ask = ['y.a.test:22'] | x.a.test:22 denied | y.a.test:22 ask | z.a.test:22 allow
        allow = ['8.8.8.0/24:22', '[2001:4::]/32:22'] | 8.8.8.8:22 allow | [::ffff:8.8.8.8]:22 allow | [2001:4::1]:22 allow | a.test:22 = 8.8.8.8 not-listed
        allow = ['0.0.0.0/0', '::/0'] | 10.0.0.1 private-address | [::1] private-address | 169.254.169.254 forbidden-address | [4000::1] forbidden-address
        allow = ['a.test'], deny = ['8.8.8.8'] | a.test = 8.8.8.8 denied | a.test = 64:ff9b::808:808 denied | a.test = 100.64.0.1 private-address
        allow_private = ['a.test'] | a.test = 10.0.0.1 allow | a.test = fd00:ec2::254 forbidden-address | a.test = 100.100.100.200 forbidden-address
        allow = ['a.test'], allow_private = ['GET a.test/**'] | GET a.test/x = 10.0.0.1 allow | PUT a.test/x = 10.0.0.1 private-address
        unlisted = 'allow' | a.test allow | a.test = 127.0.0.1 private-address | localhost:80 private-address
        allow = ['localhost:5432', '10.0.0.0/8:22'] | localhost:5432 allow | localhost:5433 not-listed | 10.1.2.3:22 allow
        allow = ['get,HEAD a.test/v1/**'] | a.test allow | GET a.test/v1/a?x=/.. allow | GET a.test/v1 allow | POST a.test/v1/a not-listed | GET a.test/v10 not-listed
        allow = ['a.test/v1/**'] | a.test/v1/../x not-listed | a.test/v1/%2E%2e/x not-listed | a.test/v1/..%2fx not-listed | a.test/v1/..;/x not-listed | a.test/v1/%252e%252e/x not-listed | a.test/v1/..\x not-listed | a.test/v1/a/../b allow | a.test/v1/@scope%2fname allow
        allow = ['a.test/*/issues', 'a.test/@s%2fn'] | a.test/one/issues allow | a.test/one/two/issues not-listed | a.test/one%2ftwo/issues not-listed | a.test/@s%2Fn allow
        allow = ['a.test'], deny = ['a.test/admin/**', 'DELETE a.test'] | a.test//admin/x denied | a.test/%61dmin denied | a.test/x/../admin denied | a.test/admin%3Fx denied | DELETE a.test/x denied | a.test/administer allow";
    for line in table.lines().skip(1) {
        let mut parts = line.split(" | ");
        let policy = compile(&format!("network = {{ {} }}", parts.next().unwrap()));
        for (case, wanted) in parts.filter_map(|part| part.rsplit_once(' ')) {
            let (verdict, reason) = judge(&policy, case);
            assert_eq!(reason.map_or(verdict.to_string(), |reason| reason.to_string()), wanted, "{case} under {line}");
        }
    }
}

#[test]
fn the_machines_own_addresses_are_private() {
    let floor = Floor { own: vec!["8.8.8.8".parse().unwrap()] };
    assert_eq!(
        ["8.8.8.8", "::ffff:8.8.8.8", "8.8.8.9"].map(|address| floor.space(address.parse().unwrap())),
        [AddressClass::Private, AddressClass::Private, AddressClass::Public]
    );
}

/// Matches by trying every way, with none of the judge's index or automaton.
fn glob(pattern: &str, path: &str) -> bool {
    let skips = || 0..=path.len();
    if let Some(rest) = pattern.strip_prefix("/**") {
        return glob(rest, path) || (path.starts_with('/') && skips().any(|skip| glob(rest, &path[skip..])));
    }
    match pattern.strip_prefix('*') {
        Some(rest) => skips().take_while(|&skip| !path[..skip].contains('/')).any(|skip| glob(rest, &path[skip..])),
        None if pattern.is_empty() || path.is_empty() => pattern == path,
        None => pattern[..1] == path[..1] && glob(&pattern[1..], &path[1..]),
    }
}

fn model_matches(rule: &str, is_deny: bool, request: &str) -> bool {
    let (method, url) = request.split_once(" https://").unwrap();
    let (place, path) = url.split_at(url.find('/').unwrap());
    let (host, port) = place.split_once(':').unwrap();
    let (methods, rule) = rule.split_once(' ').unwrap_or((method, rule));
    let (rule, pattern) = rule.split_at(rule.find("/v").into_iter().chain(rule.find("/*")).min().unwrap_or(rule.len()));
    let (hosts, ports) = rule.split_once(':').unwrap_or((rule, if is_deny { "*" } else { "80,443" }));
    let name_fits = |pattern: &str, name: &str| glob(&pattern.replace('.', "/"), &name.replace('.', "/"));
    let host_fits = match (hosts.parse::<ipnet::IpNet>(), hosts.strip_prefix("*.")) {
        (Ok(block), _) => host.parse::<IpAddr>().is_ok_and(|address| block.contains(&address)),
        (_, Some(parent)) => host.match_indices('.').any(|(dot, _)| name_fits(parent, &host[dot + 1..])),
        _ => name_fits(hosts, host),
    };
    host_fits
        && (ports == "*" || ports.split(',').any(|one| one == port))
        && methods.contains(method)
        && (pattern.is_empty() || glob(pattern, path))
}

fn model(Lists([allow, ask, deny], unlisted): &Lists, request: &str) -> String {
    let matching = |rules: &[String], is_deny| {
        Vec::from_iter(rules.iter().filter(|rule| model_matches(rule, is_deny, request)).cloned())
    };
    let verdict = match [matching(deny, true), matching(ask, false), matching(allow, false)]
        .iter()
        .position(|rules| !rules.is_empty())
    {
        Some(list) => ["deny", "ask", "allow"][list],
        None => unlisted,
    };
    let is_closed = request.contains("//10.") && !matching(allow, false).iter().any(|rule| rule.contains("10.0.0.0/8"));
    if verdict == "allow" && is_closed { "deny" } else { verdict }.to_owned()
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn the_judge_agrees_with_the_model(lists in lists(), requests in prop::collection::vec(request(), 20)) {
        let policy = compile(&lists.text());
        for request in requests {
            prop_assert_eq!(judge(&policy, &request).0.to_string(), model(&lists, &request), "{}", request);
        }
    }

    #[test]
    fn a_request_that_is_allowed_has_a_connection_that_is(lists in lists(), request in request()) {
        let (policy, place) = (compile(&lists.text()), request.split('/').nth(2).unwrap());
        prop_assert!(judge(&policy, &request).0 != Verdict::Allow || judge(&policy, place).0 == Verdict::Allow);
    }

    #[test]
    fn order_case_and_repeats_do_not_change_the_digest(lists in lists()) {
        let shuffled = Lists(lists.0.clone().map(|rules| rules.iter().rev().chain(&rules).map(|rule| rule.replace("test", "TEST")).collect()), lists.1);
        prop_assert_eq!(compile(&lists.text()).digest().clone(), compile(&shuffled.text()).digest().clone());
    }

    #[test]
    fn no_policy_opens_forbidden_space_in_any_spelling(low: u16, spelling in 0..6usize) {
        let v4 = Ipv4Addr::from_bits(0xa9fe_0000 | u32::from(low));
        let bits = u128::from(v4.to_bits());
        let v6 = [0xffff << 32 | bits, bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80, 0x2001_0000_0808_0808 << 64 | (!bits & 0xffff_ffff)];
        let address = v6.get(spelling).map_or(IpAddr::V4(v4), |bits| Ipv6Addr::from_bits(*bits).into());
        let policy = compile("mode = 'dry-run'\nnetwork = { unlisted = 'allow', allow_private = ['0.0.0.0/0:*', '::/0:*', 'a.test'] }");
        for case in [address.to_string(), format!("a.test = {address}")] {
            prop_assert_eq!(judge(&policy, &case).1, Some(Reason::ForbiddenAddress));
        }
    }

    #[test]
    fn no_spelling_of_a_path_slips_under_a_deny(steps in prop::collection::vec(prop::sample::select(&["/", "/.", "/x/..", "/%2e", "/x/%2E.", "\\", "%2f", "/x/..;a"][..]), 0..4)) {
        let policy = compile("network = { allow = ['a.test'], deny = ['a.test/admin/**'] }");
        prop_assert_eq!(judge(&policy, &format!("https://a.test/{}/admin/x", steps.concat())).0, Verdict::Deny);
    }

    #[test]
    fn whatever_parses_as_a_rule_reads_back_the_same(rule in rule(), place: prop::sample::Index, noise in "[ -~é]{0,3}") {
        let text = format!("{}{noise}{}", &rule[..place.index(rule.len() + 1)], &rule[place.index(rule.len() + 1)..]);
        if let Ok(rule) = Rule::parse(&text, List::Deny, &mut Vec::new()) {
            prop_assert_eq!(Rule::parse(&rule.to_string(), List::Deny, &mut Vec::new()), Ok(rule));
        }
    }
}
