//! `log` across runs, on SQLite and on a real PostgreSQL.

use prove::{ALLOWED, Lab, LabUser, Live, eventually};
use serde_json::Value;

use super::{WORK, last_id, verifies};
use crate::{ALLOW, lab};

const URL: &str = "postgresql://lab:dummy-password@allowed.test/postgres";

/// Wants TLS and a password from all but its own socket.
pub(crate) fn start_postgres(lab: &Lab, user: &mut LabUser) -> Live {
    let certificate = lab.certificate_file("allowed.test");
    let server = user.start(&format!(
        "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH; initdb -N -A trust -U lab ~/data >&2
         install -m 600 {} ~/data/server.pem
         printf 'local all all trust\\nhostssl all all all scram-sha-256\\n' > ~/data/pg_hba.conf
         exec postgres -D ~/data -F -h {ALLOWED} -k ~ -c ssl=on -c ssl_cert_file=server.pem -c ssl_key_file=server.pem",
        certificate.display()
    ));
    eventually(|| {
        user.execute("psql -h ~ -U lab postgres -c \"alter role lab password 'dummy-password'\"").status == 0
    });
    user.set("DOORWARD_DATABASE_URL", URL);
    server
}

fn sql(user: &LabUser, statement: &str) -> String {
    user.write("~/statement", statement);
    match user.env.contains_key("DOORWARD_DATABASE_URL") {
        true => user.outside("psql -h ~ -U lab postgres -qAt -v ON_ERROR_STOP=1 -f ~/statement"),
        false => user.outside(
            "python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.stdin.read())' \
             $DOORWARD_HOME/index.sqlite < ~/statement",
        ),
    }
}

/// The hosts of the lines that a search finds.
fn hosts(user: &LabUser, flags: &str) -> String {
    let lines = user.ok(&format!("log --json {flags}"));
    let host =
        |line: &str| serde_json::from_str::<Value>(line).unwrap()["host"].as_str().unwrap_or("-").replace(".test", "");
    Vec::from_iter(lines.lines().map(host)).join(" ")
}

fn searches_and_verifies(user: &LabUser) {
    // A search updates only the embedded index.
    let upload = || user.env.contains_key("DOORWARD_DATABASE_URL").then(|| user.ok("log index"));
    user.inside(&format!("{ALLOW} --name first --label team=a"), WORK);
    let first = last_id(user);
    upload();
    assert_eq!(hosts(user, "--verdict deny"), "denied");
    let script = "curl -s https://api.allowed.test/; doorward run --label step=late -- curl -s https://neighbour.test/";
    user.inside("--deny api.allowed.test --label team=b", script);
    upload();
    let between = user.records("run.start")[0]["time"].as_str().unwrap().to_owned();
    for (flags, found) in [
        ("--verdict deny", "denied api.allowed neighbour"),
        ("--verdict allow", "allowed"),
        ("--reason denied", "api.allowed"),
        ("--reason denied,not-listed --label team=b", "api.allowed neighbour"),
        ("--label team=b --label step=late --kind connect", "neighbour"),
        ("--label team=a --label step=late", ""),
        ("--host DENIED.test. --host neighbour.test", "denied neighbour"),
        ("--host '*.allowed.test'", "api.allowed"),
        ("--label \"team=a' OR '1'='1\"", ""),
        ("first --verdict deny", "denied"),
        (&format!("--verdict deny --since {between}"), "api.allowed neighbour"),
        (&format!("--verdict deny --until {between} --since 2020-01-01"), "denied"),
        ("--verdict deny --since 1d --until 0s", "denied api.allowed neighbour"),
        ("--until 1d", ""),
    ] {
        assert_eq!(hosts(user, flags), found, "{flags}");
    }
    let sorted = |command: &str| user.outside(&format!("{command} | sort"));
    assert_eq!(sorted("doorward log --all --json"), sorted("cat $DOORWARD_HOME/runs/*/record.jsonl"));
    assert!(
        user.ok("log --verdict deny")
            .lines()
            .nth(1)
            .is_some_and(|row| row.contains(&first) && row.contains("not-listed"))
    );

    for (statement, words) in [
        ("UPDATE doorward_lines SET line = replace(line, 'denied.test', 'benign.test')", "it was changed"),
        ("UPDATE doorward_lines SET verdict = 'allow' WHERE verdict = 'deny'", "its columns"),
        ("DELETE FROM doorward_lines WHERE host = 'denied.test'", "its seq"),
        ("DELETE FROM doorward_labels WHERE name = 'team'", "its labels"),
        ("UPDATE doorward_runs SET lines = 1", "another number of lines"),
        ("DELETE FROM doorward_lines; DELETE FROM doorward_runs", "deleted"),
        ("INSERT INTO doorward_lines VALUES ('made-up', 0, '', '', '', '', '', '', '', '{}')", "made-up: broken"),
    ] {
        verifies(user, "--index", 0, &["2 intact"]);
        sql(user, statement);
        verifies(user, "--index", 1, &[words]);
        verifies(user, "", 0, &["2 intact"]);
        user.ok("log index --rebuild");
    }
    verifies(user, "first --index", 0, &[&first]);

    let mut follower = user.start("exec doorward log --follow --verdict deny --label team=c");
    let mut live = user.shell("--label team=c");
    let mut of_one = user.start("exec doorward log last --follow --kind connect,run.end");
    for host in ["v6.test", "intranet.test"] {
        live.probe(&format!("http://{host}/"));
        upload();
        assert!(!follower.until(host).contains(".test"));
    }
    live.finish();
    assert!(of_one.until("run.end").contains("intranet.test") && of_one.finish() == 0);
    user.outside(&format!("kill {}", follower.id()));
    follower.finish();

    // The files are the truth.
    user.outside(&format!("cd $DOORWARD_HOME/runs; sed -i s/denied.test/benign.test/ {first}/record.jsonl"));
    upload();
    assert_eq!(hosts(user, "--label team=a --verdict deny"), "benign");
    user.ok("log prune first");
    upload();
    assert_eq!(hosts(user, "--label team=a"), "");
    sql(user, "INSERT INTO doorward_schema VALUES (99)");
    user.doorward("log --all").fails(2, &["version 99", "upgrade doorward"]);
    assert_eq!(user.inside("", "echo a run needs no database"), "a run needs no database");
    sql(user, "DELETE FROM doorward_schema WHERE version = 99");
}

#[test]
fn the_embedded_index_searches_verifies_and_is_made_anew() {
    lab(|_, user| {
        user.ok("run -- true");
        user.doorward("verify --index").fails(2, &["no index yet"]);
        user.ok("log prune last");
        searches_and_verifies(user);
        assert_eq!(user.outside("stat -c %a $DOORWARD_HOME/index.sqlite"), "600");
        user.outside("yes | head -c 20000 > $DOORWARD_HOME/index.sqlite");
        assert_eq!(hosts(user, "--reason denied"), "api.allowed");
        user.outside("rm $DOORWARD_HOME/index.sqlite; for _ in {1..6}; do doorward log --all > /dev/null & all+=($!); done; for one in ${all[@]}; do wait $one; done");
        verifies(user, "--index", 0, &["3 intact"]);
        for (flags, words) in
            [("--reason not-listd", "not-listed"), ("--since 01/02/2026", "2026-01-31"), ("--host a..b", "a..b")]
        {
            user.doorward(&format!("log {flags}")).fails(2, &[words]);
        }
    });
}

#[test]
fn the_index_on_postgresql_does_the_same_over_tls_for_several_machines() {
    lab(|lab, user| {
        let _server = start_postgres(lab, user);
        searches_and_verifies(user);
        user.ok("log index");
        assert!(!user.path("~/doorward/index.sqlite").exists());

        let mut other = user.clone();
        other.set("DOORWARD_HOME", user.path("~/other").display().to_string());
        assert_eq!(hosts(&other, "--reason denied"), "api.allowed");
        other.inside("--deny denied.test", WORK);
        other.ok("log index --rebuild");
        assert_eq!(hosts(user, "--reason denied"), "api.allowed denied");
        assert_eq!(hosts(user, &format!("{} --reason denied", last_id(&other))), "denied");
        verifies(user, "--index", 0, &["4 intact", &user.ok("evidence key"), &other.ok("evidence key")]);

        lab.name("uncertified.test", &[ALLOWED]);
        user.write(
            "~/other.pem",
            user.outside("openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=other"),
        );
        for (url, words) in [
            (URL.replace("allowed.test", "uncertified.test"), "certificate"),
            (format!("{URL}?sslrootcert={}", user.path("~/other.pem").display()), "certificate"),
            (format!("{URL}?sslmode=disable"), "no encryption"),
            (URL.replace("dummy-password", "dummy-wrong"), "password authentication failed"),
            (URL.replace("postgresql", "mysql"), "postgresql://"),
        ] {
            let done = user.execute(&format!("DOORWARD_DATABASE_URL='{url}' doorward log --all"));
            done.fails(2, &[words]);
            assert!(!done.errors.contains("dummy-"), "{done:?}");
        }
        user.env.remove("DOORWARD_DATABASE_URL");
        user.doorward(&format!("log --database {URL}")).fails(2, &["holds a password", "PGPASSWORD"]);
        user.set("PGPASSWORD", "dummy-password");
        let flag = "--database 'postgresql://lab@allowed.test/postgres?sslmode=verify-full&sslrootcert=/run/lab/authority.pem'";
        assert_eq!(hosts(user, &format!("{flag} --reason denied")), "api.allowed denied");
    });
}

#[test]
fn only_log_index_writes_to_a_server() {
    lab(|lab, user| {
        let _server = start_postgres(lab, user);
        let mut reader = user.clone();
        reader.set("DOORWARD_HOME", user.path("~/reader").display().to_string());
        reader.set("PGPASSWORD", "dummy-password");
        reader.inside("--name private --deny denied.test", WORK);
        for command in ["log --all", "verify --index"] {
            reader.doorward(command).fails(2, &["has no index yet", "doorward log index"]);
        }
        assert_eq!(sql(user, "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'doorward%'"), "0");

        user.inside(ALLOW, WORK);
        user.ok("log index");
        let flag = "--database postgresql://lab@allowed.test/postgres";
        for flag in ["", flag] {
            let done = reader.doorward(&format!("log --verdict deny {flag}"));
            done.fails(0, &["lacks lines of 1 of this machine's runs", "doorward log index"]);
            assert_eq!(done.out.lines().count(), 2, "{done:?}");
            reader.ok(&format!("verify --index {flag}"));
        }
        reader.ok(&format!("log private --follow {flag}"));
        assert_eq!(hosts(&reader, "private --reason denied"), "denied");
        let stored = "SELECT count(*) FROM doorward_runs UNION ALL SELECT count(DISTINCT origin) FROM doorward_ledger";
        assert_eq!(sql(user, stored), "1\n1");

        reader.ok("log index");
        assert_eq!((sql(user, stored).as_str(), reader.doorward("log --all").errors.as_str()), ("2\n2", ""));
    });
}

#[test]
fn a_follower_needs_no_lock_and_nobody_waits_for_one_in_silence() {
    lab(|_, user| {
        user.inside(ALLOW, WORK);
        let mut live = user.shell("");
        let mut follower = user.start("exec doorward log --follow --verdict deny");
        follower.until("denied.test");
        // As a process would hold them that was suspended at the worst moment.
        user.write(
            "~/hold.py",
            "import fcntl, os, sqlite3, sys
os.chdir(os.environ['DOORWARD_HOME'])
index = sqlite3.connect('index.sqlite', 60); index.execute('BEGIN EXCLUSIVE')
ledger = open('ledger.jsonl'); fcntl.flock(ledger, fcntl.LOCK_EX)
print('held;', flush=True); sys.stdin.readline(); ledger.close(); sys.stdin.read()",
        );
        let mut holder = user.start("exec python3 ~/hold.py");
        holder.until(";");
        live.probe("http://v6.test/");
        follower.until("v6.test");

        let done = user.doorward("log --verdict deny");
        done.fails(0, &["another process has locked", "reads every record"]);
        assert!(done.out.contains("denied.test") && done.out.contains("v6.test"), "{done:?}");
        holder.send("");
        let mut indexer = user.start("exec doorward log index 2>&1");
        indexer.until("waiting for another process");
        holder.finish();
        indexer.until("up to date");
        assert_eq!((indexer.finish(), live.finish()), (0, 0));
        assert_eq!(user.doorward("log --verdict deny").errors, "");
        user.outside(&format!("kill {}", follower.id()));
        follower.finish();
    });
}

#[test]
fn text_from_a_run_stays_text_in_a_spreadsheet_and_on_a_terminal() {
    lab(|_, user| {
        user.doorward("run -q -- $'=1+1;@SUM(1),\"x\"\\n\\e[2J\\u009b\\u202e'").fails(127, &[]);
        user.inside("--allow 'GET allowed.test/**'", "curl -s 'http://allowed.test/a;=1+1'");
        // No name can be this, but a record from elsewhere may hold anything.
        user.outside(&format!(
            r#"echo '{{"time":"9","host":" =cmd|1"}}' >> $DOORWARD_HOME/runs/{}/record.jsonl"#,
            last_id(user)
        ));
        user.outside("doorward log --all --csv > all.csv");
        let read =
            "import csv, json; print(json.dumps(list(csv.DictReader(open('all.csv', newline=''), strict=True))))";
        let rows: Vec<Value> = serde_json::from_str(&user.outside(&LabUser::python(read))).unwrap();
        assert_eq!(rows.len(), user.ok("log --all --json").lines().count());
        let request = rows.iter().find(|row| row["kind"] == "request").unwrap();
        assert_eq!(request["path"], "/a;'=1+1");
        assert_eq!(rows.last().unwrap()["host"], "' =cmd|1");
        assert!(
            rows[0]["other"].as_str().unwrap().contains(r#"=1+1;'@SUM(1),"x"\n\u{1b}[2J\u{9b}\u{202e}"#),
            "{}",
            rows[0]
        );

        let mut terminal = user.terminal();
        terminal.send("doorward log --all --json; NO_COLOR=1 doorward log --all; echo over-$((1+1))");
        let shown = terminal.until("over-2");
        assert!(
            shown.contains(r"\u009b\u202e")
                && !["\x1b[2J", "\u{9b}", "\u{202e}"].iter().any(|active| shown.contains(active))
        );
    });
}

#[test]
fn a_filter_that_can_match_nothing_is_pointed_out() {
    lab(|_, user| {
        user.ok("run -- true");
        user.doorward("log --kind policys").fails(0, &["did you mean `policy`?"]);
        user.doorward("log --since 1h --until 2h").fails(0, &["--since is not before --until"]);
        let sound = user.doorward("log --kind policy --since 2h --until 0s");
        assert!(sound.errors.is_empty() && sound.out.contains("policy"), "{sound:?}");
    });
}
