//! Files that are too deep or too costly are refused with the cause, and those within the limit load.

type Read = fn(&str) -> Result<(), String>;

const LOAD: Read = |text| policy::load("test", text.as_bytes()).map(drop).map_err(|error| error.to_string());
const IMPORT: Read = |text| policy::import(text.as_bytes()).map(drop).map_err(|error| error.to_string());

#[track_caller]
fn refuses(read: Read, text: &str, cause: &str) {
    let outcome = read(text);
    assert!(outcome.as_ref().is_err_and(|why| why.contains(cause)), "wanted {cause:?}: {outcome:?}");
}

#[test]
fn nesting_without_end_is_refused() {
    for (read, before, after, cause) in [
        (LOAD, "network.allow = ", "", "recurs"),
        (LOAD, r#"{"network": {"allow": "#, "}}", "nesting depth"),
        (IMPORT, r#"{"allow": "#, "}", "nesting depth"),
        (IMPORT, "version: v1\nglobal_allow_list: ", "", "64 levels"),
    ] {
        let nested = |depth| format!("{before}{}\"a.test\"{}{after}\n", "[".repeat(depth), "]".repeat(depth));
        assert_eq!(read(&nested(1)), Ok(()));
        refuses(read, &nested(20_000), cause);
    }
    refuses(LOAD, &format!("{}a = 1", "a.".repeat(20_000)), "recurs");
}

#[test]
fn a_policy_has_a_bounded_number_of_costly_values() {
    for (entry, cause) in [
        ("secrets.patterns.p# = 'key#'", "at most 256 regular expressions"),
        ("[[tools.constraint]]\ntool = 'a/b'\nargument = 'c#'\npattern = 'd'", "at most 256 regular expressions"),
        ("credentials.c# = { from.env = 'A', to = ['h#.test'] }", "at most 256 destinations of credentials"),
    ] {
        let with = |count| String::from_iter((0..count).map(|n: u32| entry.replace('#', &n.to_string()) + "\n"));
        assert_eq!(LOAD(&with(256)), Ok(()));
        refuses(LOAD, &with(257), cause);
    }
}

#[test]
fn a_policy_has_a_bounded_number_of_paths() {
    let with =
        |count| format!("files.show = ['/a']\nfiles.hide = {:?}", Vec::from_iter((1..count).map(|n| format!("/{n}"))));
    assert_eq!(LOAD(&with(1024)), Ok(()));
    refuses(LOAD, &with(1025), "at most 1024 paths in `[files]`");
}

#[test]
fn yaml_may_share_a_list_among_many_but_not_grow_without_end() {
    let service = |n| format!("  - {{ name: s{n}, action: enforce, allowed_domains: *usual }}\n");
    let shared = format!(
        "version: v1\nglobal_allow_list: &usual [a.test]\nservices:\n{}",
        String::from_iter((0..500).map(service))
    );
    assert_eq!(IMPORT(&shared), Ok(()));
    let doubling = String::from_iter((0..40).map(|n| format!("a{}: &a{0} [*a{n}, *a{n}]\n", n + 1)));
    refuses(IMPORT, &format!("version: v1\na0: &a0 [x]\n{doubling}"), "over 250,000 values");
    refuses(IMPORT, &format!("version: v1\nglobal_allow_list: [{}]", "a,".repeat(150_001)), "over 150000 values");
}

#[test]
fn a_file_that_was_pasted_with_its_fence_or_exported_empty_is_refused_as_such() {
    for (read, text) in [(LOAD, "network.allow = ['a.test']"), (IMPORT, r#"{"allow": ["a.test"]}"#)] {
        assert_eq!(read(text), Ok(()));
        refuses(read, &format!("```text\n{text}\n```\n"), "Markdown code fence");
    }
    refuses(IMPORT, "\u{feff}\r\n", "the file is empty");
}

#[test]
fn a_path_whose_normal_form_would_be_another_is_refused() {
    let denying = |path: &str| format!("network.deny = [\"a.test/{path}\"]");
    for path in ["a%00b", "%2541", "100%", "é"] {
        assert_eq!(LOAD(&denying(path)), Ok(()));
    }
    refuses(LOAD, &denying(r"a\u0000b"), "a zero byte as `%00`");
    refuses(LOAD, &denying("%%34%31"), "begins no escape");
    refuses(LOAD, &denying(&"é".repeat(1000)), "a shorter path");
}

#[test]
fn a_pattern_takes_the_usual_classes_as_ascii() {
    let passes = |pattern: &str, value: &str| {
        let text = format!("[[tools.constraint]]\ntool = 'a/b'\nargument = 'c'\npattern = '{pattern}'");
        let document = policy::load("test", text.as_bytes()).unwrap().document;
        document.tools.constraint.first().unwrap().check_shape(&value.into()).is_ok()
    };
    for (pattern, good, bad) in [
        (r"(?i)abc-\d+", "ABC-12", "ABC-١٢"),
        (r"\w{1,255}\s\W", "a_1 é", "é_1 é"),
        (r".*\bid\b.*", "the id.", "rapid"),
        (r"[\d\s.]+[^\w]\\d", r"1 2.!\d", "1 2.!3"),
        (r"(?i)\p{L}é", "ßÉ", "1é"),
    ] {
        assert!(passes(pattern, good) && !passes(pattern, bad), "{pattern}");
    }
    assert_eq!(LOAD(r"secrets.patterns.a = '(?i)\bkey_\w{8}\d\b'"), Ok(()));
}
