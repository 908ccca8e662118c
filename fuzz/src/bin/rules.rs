//! A rule on the first line, and what `check` is asked on the second.

#![no_main]

use policy::{Case, Document, Floor, Host, List, Rule, Verdict};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (rule, case) = text.split_once('\n').unwrap_or((text, text));
    if let Ok(host) = Host::parse(rule) {
        assert_eq!(Host::parse(&host.to_string()), Ok(host), "a host's normal form is another host");
    }
    let read = |text: &str| Rule::parse(text, List::Deny, &mut Vec::new());
    let (Ok(rule), case) = (read(rule), Case::parse(case, None)) else { return };
    assert_eq!(read(&rule.to_string()).as_ref(), Ok(&rule), "the normal form `{rule}` is another rule");

    let (Ok(case), Ok(grant)) = (case, Rule::parse(&rule.to_string(), List::Allow, &mut Vec::new())) else { return };
    let mut document = Document::default();
    document.grants.network.extend([(List::Allow, grant), (List::Deny, rule)]);
    let policy = fuzz::documents::compile(document).unwrap();
    // A connection for which there are request rules is allowed, so that its requests can be judged.
    if case.method.is_some() {
        assert_eq!(case.judge(&policy, &Floor::default()).verdict, Verdict::Deny, "a grant beats its own denial");
    }
});
