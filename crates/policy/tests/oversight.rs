//! Limits, approvals, the kill switch and posture, as policies write them.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

use std::sync::Arc;

use policy::{Ceiling, Context, Layer, Policy, UserError, compare, load};

fn compile(text: &str, ceiling: Option<&str>) -> Policy {
    let layer = |text: &str| Layer { name: "test".into(), document: load("test", text.as_bytes()).unwrap().document };
    let none = |name: &str| Err(UserError::new(name, ""));
    let ceiling = ceiling.map(|text| Arc::new(Ceiling::compile(layer(text), &Context::default(), none).unwrap()));
    Policy::compile(vec![layer(text)], &Context { ceilings: Vec::from_iter(ceiling), ..Context::default() }, none)
        .unwrap()
}

#[test]
fn a_quantity_means_the_same_in_any_spelling_and_is_written_back() {
    let digest = |text: &str| load("test", text.as_bytes()).unwrap().document.digest();
    let usual = "limits = { upload = '1500 kB', duration = '1h 30m' }\nposture.require = [{ signal = 'hours', is = ['Mon-Fri 09:00-17:00'] }]";
    let other = "limits = { upload = ' 1.5mb', duration = '90M' }\n[[posture.require]]\nsignal = 'Hours'\nis = ['mon-fri  9:00-17:00']\non_failure = 'deny'";
    assert_eq!(digest(usual), digest(other));
    assert_eq!(digest(usual), digest(&load("test", usual.as_bytes()).unwrap().document.to_toml()));
    assert_eq!(compile("limits.upload = '2 MiB'", None).document().limits.upload.unwrap().0, 2 << 20);
}

#[test]
fn what_could_not_work_does_not_load() {
    for (text, why) in [
        ("limits.upload = '500'", "is not a size"),
        ("limits.upload = '99999999 TB'", "is not a size"),
        ("limits.idle = '0s'", "is not a duration"),
        ("guard.approval_hook = []", "names no program"),
        ("guard.approval_webhook = 'http://hooks.test/'", "needs TLS"),
        ("kill.on = ['sentinel']", "could never fire"),
        ("kill.steps = ['frieze']", "did you mean `freeze`?"),
        ("kill.listen = '0.0.0.0:7171'", "not a port of the loopback"),
        ("posture.require = [{ signal = 'user' }]", "needs `is`"),
        ("posture.require = [{ signal = 'tpm', command = ['x'] }]", "takes no `command`"),
        ("posture.require = [{ signal = 'hours', is = ['9 to 5'] }]", "range of hours"),
    ] {
        let problems = load("test", text.as_bytes()).err().map(|problems| problems.to_string()).unwrap_or_default();
        assert!(problems.contains(why), "{text}: {problems}");
    }
}

#[test]
fn a_looser_value_is_wider_and_a_ceiling_keeps_the_stricter() {
    let widens = |old: &Policy, new: &Policy| {
        Vec::from_iter(compare(old, new, &Context::default()).wider.iter().map(|it| it.section))
    };
    for (strict, loose, section) in [
        ("limits.upload = '1 MB'", "limits.upload = '1 MiB'", "limits.upload"),
        ("limits.duration = '1h'", "", "limits.duration"),
        ("limits.idle = '1m'", "limits.idle = '2m'", "limits.idle"),
        ("kill.on = ['secret-found']", "", "kill.on"),
        (
            "kill.on = ['secret-found']",
            "kill = { on = ['secret-found'], steps = ['close', 'freeze', 'drop-credentials', 'seal'] }",
            "kill.steps",
        ),
        ("kill.on = ['refusal-burst']", "kill = { on = ['refusal-burst'], burst = 999 }", "kill.burst"),
        (
            "posture.require = [{ signal = 'tpm' }]",
            "posture.require = [{ signal = 'tpm', on_failure = 'warn' }]",
            "posture.require",
        ),
        (
            "posture.require = [{ signal = 'user', is = ['a'] }]",
            "posture.require = [{ signal = 'user', is = ['a', 'b'] }]",
            "posture.require",
        ),
    ] {
        assert_eq!(widens(&compile(strict, None), &compile(loose, None)), [section], "{loose}");
        assert!(widens(&compile(loose, None), &compile(strict, None)).is_empty(), "{strict}");
        assert!(widens(&compile(strict, None), &compile(loose, Some(strict))).is_empty(), "{strict}");
    }
    for runs_outside in
        ["guard.approval_hook = ['notify']", "posture.require = [{ signal = 'command', command = ['check'] }]"]
    {
        assert_eq!(widens(&compile("", None), &compile(runs_outside, None)).len(), 1, "{runs_outside}");
    }
}
