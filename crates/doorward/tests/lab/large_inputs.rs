//! Input below a stated limit takes at most 256 MiB or ten times its size, and input past one is refused.

use prove::{Done, LabUser};

use crate::lab;

/// Runs doorward under a cap of 2 GiB, and asserts the bound on its memory. `input` is the file that it reads.
#[track_caller]
fn bounded(user: &LabUser, input: &str, script: &str) -> Done {
    let measure = LabUser::python(
        "import os, resource, subprocess, sys
 status = subprocess.call(['bash', os.environ['HOME'] + '/script'])
 open(os.environ['HOME'] + '/peak', 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
 sys.exit(status)",
    );
    user.write("~/script", script);
    let done = user.execute(&format!("ulimit -v 2097152; {measure}"));
    let (peak, size) =
        (user.read("~/peak").unwrap().parse::<u64>().unwrap() << 10, user.path(input).metadata().unwrap().len());
    assert!(peak <= (10 * size).max(256 << 20), "{} MiB for {size} bytes: {script}", peak >> 20);
    done
}

fn repeated(count: usize, entry: &str) -> String {
    String::from_iter((0..count).map(|n| entry.replace('#', &n.to_string())))
}

#[test]
fn the_largest_policy_starts_a_run_and_a_larger_one_is_refused() {
    lab(|_, user| {
        let allowing = |count, rule| format!("network.allow = [\n{}'allowed.test']", repeated(count, rule));
        let long_rule = format!("'GET h#.test/{}/**',\n", "a".repeat(1000));
        for (policy, refusal) in [
            (allowing(149_000, "'host-#.example.test',\n"), None),
            (allowing(49_000, "'GET,POST host-#.example.test/a/b/**',\n"), None),
            (allowing(50_001, "'GET h#.test',"), Some("over 150000 values")),
            (allowing(8000, &long_rule), None),
            (allowing(8500, &long_rule), Some("larger than 8 MiB")),
            (allowing(2_000_000, "'host-#.example.test',\n"), Some("larger than 8 MiB")),
            (allowing(150_001, "'h#.test',"), Some("over 150000 values")),
            (allowing(149_000, "#,"), Some("expected text in quotes")),
            (repeated(50_001, "k#.a = 1\n"), Some("over 50000 tables")),
            (repeated(49_000, "k#.a = 1\n"), Some("unknown key")),
            ("\n".repeat(1_000_001), Some("over 1000000 words, marks and line ends")),
            (repeated(490_000, "=\n"), Some("")),
            (format!("{{\"when\": [{}]}}", "{},".repeat(1_000_000)), Some("over 150000 values")),
            (
                repeated(200, "[[tools.constraint]]\ntool = 'a/b'\nargument = 'c#'\npattern = '(.{100}){60}'\n"),
                Some("at most 48 MiB when compiled"),
            ),
        ] {
            let flags = user.policy(&policy);
            let done =
                bounded(user, "~/policy.toml", &format!("doorward run {flags} -- curl -s https://allowed.test/"));
            match refusal {
                Some(cause) => done.fails(125, &[cause, "hint"]),
                None => assert_eq!(done.out, "hello", "{done:?}"),
            }
        }
    });
}

#[test]
fn the_largest_tool_call_is_served_and_a_larger_one_is_refused() {
    lab(|_, user| {
        // It keeps little in memory itself.
        user.write(
            "/run/lab/bin/small.py",
            r#"import re, sys
while line := sys.stdin.buffer.readline():
    if id := re.search(rb'"id": ?("[^"]*"|\d+)', line):
        result = '{"tools":[{"name":"echo"}]}' if b'tools/list' in line else '{"served":true}'
        print('{"jsonrpc":"2.0","id":%s,"result":%s}' % (id[1].decode(), result), flush=True)"#,
        );
        let refused = "at most 1,000,000 values and 100,000 objects";
        for (items, answer) in [
            ("0,".repeat(990_000), "served"),
            (repeated(99_000, r#"{"a":"b","c":"d","e":"f","g":"h"},"#), "served"),
            (format!("{{{}\"z\":0}},", repeated(490_000, r#""k#":"v","#)), "served"),
            (format!("\"{}\",", "a,{".repeat(20 << 20)), "served"),
            ("0,".repeat(30 << 20), refused),
            (r#"{"a":0},"#.repeat(100_001), refused),
        ] {
            let params = format!(r#"{{"name":"echo","arguments":{{"items":[{items}0]}}}}"#);
            user.write("~/in", format!(r#"{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}"#) + "\n");
            let client = "rm -f ~/out; { cat ~/in; until test -s ~/out; do sleep 0.1; done; }";
            let guard = "doorward mcp --name small -- python3 /run/lab/bin/small.py > ~/out";
            bounded(user, "~/in", &format!("{client} | {{ {guard}; echo >> ~/out; }}"));
            let out = user.read("~/out").unwrap();
            assert!(out.contains(answer) && out.contains(r#""id":7"#), "{out}");
        }
    });
}

#[test]
fn a_list_of_tools_that_is_taken_can_be_pinned_whatever_its_texts() {
    lab(|_, user| {
        user.write(
            "/run/lab/bin/wide.py",
            r#"import json, sys
for line in sys.stdin:
    tool = {'name': 'pick', 'inputSchema': {'enum': ['a b/%d' % n for n in range(int(sys.argv[1]))]}}
    print(json.dumps({'jsonrpc': '2.0', 'id': json.loads(line)['id'], 'result': {'tools': [tool]}}), flush=True)"#,
        );
        let list = |texts: usize| {
            let request = r#"echo '{"jsonrpc":"2.0","id":7,"method":"tools/list"}'"#;
            let client = format!("rm -f ~/out; {{ {request}; until test -s ~/out; do sleep 0.1; done; }}");
            let guard = format!("doorward mcp --name wide -- python3 /run/lab/bin/wide.py {texts} > ~/out");
            user.execute(&format!("{client} | {{ {guard}; echo >> ~/out; }}"));
            user.read("~/out").unwrap()
        };
        assert!(list(150_001).contains("over 150000 values"));
        // The first writes the pins, and the second opens them.
        for _ in 0..2 {
            assert!(list(100_000).contains("a b/99999"));
        }
        assert!(user.doorward("mcp pin wide").errors.contains("was as pinned"));
    });
}
