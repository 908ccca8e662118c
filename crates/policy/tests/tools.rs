//! `[tools]` and `[servers]`, as policies write them.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

use policy::{Context, Document, UserError, compare_documents, lifted, load};

fn document(text: &str) -> Document {
    load("test", text.as_bytes()).unwrap().document
}

#[test]
fn they_mean_the_same_in_any_spelling_and_are_written_back() {
    let usual = document(
        "[tools]\nallow = []\nask = ['@destructive', 'files/Write']\nrate = [{ tool = '*/*', max = 2, per = '1m' }]\n\
         constraint = [{ tool = 'a/b', argument = 'u', url = true, https_only = true, pattern = '[a-z\\\\]+' }]\n\
         [servers.files]\ncommand = ['b', 'a']\ncredentials.k = { from = { env = 'K' }, to = ['a.test'] }",
    );
    let other = document(
        r#"{"tools": {"allow": [], "ask": [" FILES/Write", "*/@Destructive"], "rate": [{"tool": "*/*", "max": 2, "per": "60s"}],
        "constraint": [{"tool": "a/b", "argument": "u", "https_only": true, "pattern": "[a-z\\\\]+"}]},
        "servers": {"Files": {"command": ["b", "a"], "credentials": {"k": {"from": {"env": "K"}, "to": ["a.test"]}}}}}"#,
    );
    assert_eq!(usual.digest(), other.digest());
    assert_eq!(usual.digest(), document(&usual.to_toml()).digest());
    assert_ne!(document("tools.allow = []").digest(), document("").digest());
}

#[test]
fn what_could_not_work_does_not_load() {
    for (text, why) in [
        ("tools.deny = ['delete']", "`*/delete`"),
        ("tools.deny = ['@destructiv']", "did you mean `@destructive`?"),
        ("tools.rate = [{ tool = '*/*', max = 2 }]", "needs `max` and `per`"),
        ("tools.rate = [{ max = 2, per = '1m' }]", "names no tool"),
        ("tools.posture = [{ tool = '*/*' }]", "names no signal"),
        ("tools.constraint = [{ tool = '*/*', argument = 'a' }]", "asks nothing"),
        ("tools.constraint = [{ tool = '*/*', argument = 'a', under = [], max_length = 1 }]", "names no folder"),
        ("tools.constraint = [{ tool = '*/*', argument = 'a', min = 2, max = 1 }]", "no value can satisfy"),
        ("tools.constraint = [{ tool = '*/*', argument = 'a', pattern = 'a)|(b' }]", "does not compile"),
        ("servers.a = { origin = 'trusted' }", "either a command or a URL"),
        ("servers.a.url = 'https://me:word@a.test/'", "holds a login"),
        ("servers.'a/b'.command = ['x']", "not a server's name"),
    ] {
        let problems = load("test", text.as_bytes()).err().map(|problems| problems.to_string()).unwrap_or_default();
        assert!(problems.contains(why), "{text}: {problems}");
    }
}

#[test]
fn a_comparison_says_which_way_each_change_goes() {
    let wider = |old: &str, new: &str| {
        let none = |name: &str| Err(UserError::new(name, ""));
        !compare_documents(&document(old), &document(new), &Context::default(), none).unwrap().wider.is_empty()
    };
    for (strict, lenient) in [
        ("tools.allow = ['a/*']", ""),
        ("tools.allow = ['a/read_*']", "tools.allow = ['a/*']"),
        ("tools.deny = ['a/*']", "tools.ask = ['a/*']"),
        ("tools.ask = ['@destructive']", "tools.ask = ['a/@destructive']"),
        ("tools.plan = ['a/b']", ""),
        (
            "tools.rate = [{ tool = '*/*', max = 1, per = '1h' }]",
            "tools.rate = [{ tool = '*/*', max = 2, per = '1h' }]",
        ),
        ("tools.constraint = [{ tool = '*/*', argument = 'a', max = 1 }]", ""),
        ("tools.posture = [{ tool = '*/*', signals = ['tpm'] }]", ""),
        ("tools.recheck = '1s'", ""),
        ("", "servers.a.command = ['x']"),
    ] {
        assert!(wider(strict, lenient) && !wider(lenient, strict), "{strict} | {lenient}");
    }
    assert!(wider("tools.allow = []", "tools = { allow = [], ask = ['a/b'] }"));
    // Over a layer that lists other tools, a first `allow` grants.
    assert_eq!(lifted(&document(""), &document("tools.allow = ['a/b']")).len(), 1);
}
