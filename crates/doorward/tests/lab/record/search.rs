//! `log` across runs, on SQLite and on a real PostgreSQL.

use prove::{ALLOWED, Lab, Live, Seat, eventually};
use serde_json::Value;

use super::{WORK, last_id, verifies};
use crate::{ALLOW, lab};

const URL: &str = "postgresql://lab:dummy-password@allowed.test/postgres";

/// Wants TLS and a password from all but its own socket.
pub(crate) fn start_postgres(lab: &Lab, seat: &mut Seat) -> Live {
    let certificate = lab.certificate_file("allowed.test");
    let server = seat.start(&format!(
        "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH; initdb -N -A trust -U lab ~/data >&2
         install -m 600 {} ~/data/server.pem
         printf 'local all all trust\\nhostssl all all all scram-sha-256\\n' > ~/data/pg_hba.conf
         exec postgres -D ~/data -F -h {ALLOWED} -k ~ -c ssl=on -c ssl_cert_file=server.pem -c ssl_key_file=server.pem",
        certificate.display()
    ));
    eventually(|| {
        seat.execute("psql -h ~ -U lab postgres -c \"alter role lab password 'dummy-password'\"").status == 0
    });
    seat.set("DOORWARD_DATABASE_URL", URL);
    server
}

fn sql(seat: &Seat, statement: &str) -> String {
    seat.write("~/statement", statement);
    match seat.env.contains_key("DOORWARD_DATABASE_URL") {
        true => seat.outside("psql -h ~ -U lab postgres -qAt -v ON_ERROR_STOP=1 -f ~/statement"),
        false => seat.outside(
            "python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.stdin.read())' \
             $DOORWARD_HOME/index.sqlite < ~/statement",
        ),
    }
}

/// The hosts of the lines that a search finds.
fn hosts(seat: &Seat, flags: &str) -> String {
    let lines = seat.ok(&format!("log --json {flags}"));
    let host =
        |line: &str| serde_json::from_str::<Value>(line).unwrap()["host"].as_str().unwrap_or("-").replace(".test", "");
    Vec::from_iter(lines.lines().map(host)).join(" ")
}

fn searches_and_verifies(seat: &Seat) {
    // A search updates only the embedded index.
    let upload = || seat.env.contains_key("DOORWARD_DATABASE_URL").then(|| seat.ok("log index"));
    seat.inside(&format!("{ALLOW} --name first --label team=a"), WORK);
    let first = last_id(seat);
    upload();
    assert_eq!(hosts(seat, "--verdict deny"), "denied");
    let script = "curl -s https://api.allowed.test/; doorward run --label step=late -- curl -s https://neighbour.test/";
    seat.inside("--deny api.allowed.test --label team=b", script);
    upload();
    let between = seat.records("run.start")[0]["time"].as_str().unwrap().to_owned();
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
        assert_eq!(hosts(seat, flags), found, "{flags}");
    }
    let sorted = |command: &str| seat.outside(&format!("{command} | sort"));
    assert_eq!(sorted("doorward log --all --json"), sorted("cat $DOORWARD_HOME/runs/*/record.jsonl"));
    assert!(
        seat.ok("log --verdict deny")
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
        verifies(seat, "--index", 0, &["2 intact"]);
        sql(seat, statement);
        verifies(seat, "--index", 1, &[words]);
        verifies(seat, "", 0, &["2 intact"]);
        seat.ok("log index --rebuild");
    }
    verifies(seat, "first --index", 0, &[&first]);

    let mut follower = seat.start("exec doorward log --follow --verdict deny --label team=c");
    let mut live = seat.shell("--label team=c");
    let mut of_one = seat.start("exec doorward log last --follow --kind connect,run.end");
    for host in ["v6.test", "intranet.test"] {
        live.probe(&format!("http://{host}/"));
        upload();
        assert!(!follower.until(host).contains(".test"));
    }
    live.finish();
    assert!(of_one.until("run.end").contains("intranet.test") && of_one.finish() == 0);
    seat.outside(&format!("kill {}", follower.id()));
    follower.finish();

    // The files are the truth.
    seat.outside(&format!("cd $DOORWARD_HOME/runs; sed -i s/denied.test/benign.test/ {first}/record.jsonl"));
    upload();
    assert_eq!(hosts(seat, "--label team=a --verdict deny"), "benign");
    seat.ok("log prune first");
    upload();
    assert_eq!(hosts(seat, "--label team=a"), "");
    sql(seat, "INSERT INTO doorward_schema VALUES (99)");
    seat.doorward("log --all").fails(2, &["version 99", "upgrade doorward"]);
    assert_eq!(seat.inside("", "echo a run needs no database"), "a run needs no database");
    sql(seat, "DELETE FROM doorward_schema WHERE version = 99");
}

#[test]
fn the_embedded_index_searches_verifies_and_is_made_anew() {
    lab(|_, seat| {
        seat.ok("run -- true");
        seat.doorward("verify --index").fails(2, &["no index yet"]);
        seat.ok("log prune last");
        searches_and_verifies(seat);
        assert_eq!(seat.outside("stat -c %a $DOORWARD_HOME/index.sqlite"), "600");
        seat.outside("yes | head -c 20000 > $DOORWARD_HOME/index.sqlite");
        assert_eq!(hosts(seat, "--reason denied"), "api.allowed");
        seat.outside("rm $DOORWARD_HOME/index.sqlite; for _ in {1..6}; do doorward log --all > /dev/null & all+=($!); done; for one in ${all[@]}; do wait $one; done");
        verifies(seat, "--index", 0, &["3 intact"]);
        for (flags, words) in
            [("--reason not-listd", "not-listed"), ("--since 01/02/2026", "2026-01-31"), ("--host a..b", "a..b")]
        {
            seat.doorward(&format!("log {flags}")).fails(2, &[words]);
        }
    });
}

#[test]
fn the_index_on_postgresql_does_the_same_over_tls_for_several_machines() {
    lab(|lab, seat| {
        let _server = start_postgres(lab, seat);
        searches_and_verifies(seat);
        seat.ok("log index");
        assert!(!seat.path("~/doorward/index.sqlite").exists());

        let mut other = seat.clone();
        other.set("DOORWARD_HOME", seat.path("~/other").display().to_string());
        assert_eq!(hosts(&other, "--reason denied"), "api.allowed");
        other.inside("--deny denied.test", WORK);
        other.ok("log index --rebuild");
        assert_eq!(hosts(seat, "--reason denied"), "api.allowed denied");
        assert_eq!(hosts(seat, &format!("{} --reason denied", last_id(&other))), "denied");
        verifies(seat, "--index", 0, &["4 intact", &seat.ok("evidence key"), &other.ok("evidence key")]);

        lab.name("uncertified.test", &[ALLOWED]);
        seat.write(
            "~/other.pem",
            seat.outside("openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=other"),
        );
        for (url, words) in [
            (URL.replace("allowed.test", "uncertified.test"), "certificate"),
            (format!("{URL}?sslrootcert={}", seat.path("~/other.pem").display()), "certificate"),
            (format!("{URL}?sslmode=disable"), "no encryption"),
            (URL.replace("dummy-password", "dummy-wrong"), "password authentication failed"),
            (URL.replace("postgresql", "mysql"), "postgresql://"),
        ] {
            let done = seat.execute(&format!("DOORWARD_DATABASE_URL='{url}' doorward log --all"));
            done.fails(2, &[words]);
            assert!(!done.errors.contains("dummy-"), "{done:?}");
        }
        seat.env.remove("DOORWARD_DATABASE_URL");
        seat.doorward(&format!("log --database {URL}")).fails(2, &["holds a password", "PGPASSWORD"]);
        seat.set("PGPASSWORD", "dummy-password");
        let flag = "--database 'postgresql://lab@allowed.test/postgres?sslmode=verify-full&sslrootcert=/run/lab/authority.pem'";
        assert_eq!(hosts(seat, &format!("{flag} --reason denied")), "api.allowed denied");
    });
}

#[test]
fn only_log_index_writes_to_a_server() {
    lab(|lab, seat| {
        let _server = start_postgres(lab, seat);
        let mut reader = seat.clone();
        reader.set("DOORWARD_HOME", seat.path("~/reader").display().to_string());
        reader.set("PGPASSWORD", "dummy-password");
        reader.inside("--name private --deny denied.test", WORK);
        for command in ["log --all", "verify --index"] {
            reader.doorward(command).fails(2, &["has no index yet", "doorward log index"]);
        }
        assert_eq!(sql(seat, "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'doorward%'"), "0");

        seat.inside(ALLOW, WORK);
        seat.ok("log index");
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
        assert_eq!(sql(seat, stored), "1\n1");

        reader.ok("log index");
        assert_eq!((sql(seat, stored).as_str(), reader.doorward("log --all").errors.as_str()), ("2\n2", ""));
    });
}

#[test]
fn a_follower_needs_no_lock_and_nobody_waits_for_one_in_silence() {
    lab(|_, seat| {
        seat.inside(ALLOW, WORK);
        let mut live = seat.shell("");
        let mut follower = seat.start("exec doorward log --follow --verdict deny");
        follower.until("denied.test");
        // As a process would hold them that was suspended at the worst moment.
        seat.write(
            "~/hold.py",
            "import fcntl, os, sqlite3, sys
os.chdir(os.environ['DOORWARD_HOME'])
index = sqlite3.connect('index.sqlite', 60); index.execute('BEGIN EXCLUSIVE')
ledger = open('ledger.jsonl'); fcntl.flock(ledger, fcntl.LOCK_EX)
print('held;', flush=True); sys.stdin.readline(); ledger.close(); sys.stdin.read()",
        );
        let mut holder = seat.start("exec python3 ~/hold.py");
        holder.until(";");
        live.probe("http://v6.test/");
        follower.until("v6.test");

        let done = seat.doorward("log --verdict deny");
        done.fails(0, &["another process has locked", "reads every record"]);
        assert!(done.out.contains("denied.test") && done.out.contains("v6.test"), "{done:?}");
        holder.send("");
        let mut indexer = seat.start("exec doorward log index 2>&1");
        indexer.until("waiting for another process");
        holder.finish();
        indexer.until("up to date");
        assert_eq!((indexer.finish(), live.finish()), (0, 0));
        assert_eq!(seat.doorward("log --verdict deny").errors, "");
        seat.outside(&format!("kill {}", follower.id()));
        follower.finish();
    });
}

#[test]
fn text_from_a_run_stays_text_in_a_spreadsheet_and_on_a_terminal() {
    lab(|_, seat| {
        seat.doorward("run -q -- $'=1+1;@SUM(1),\"x\"\\n\\e[2J\\u009b\\u202e'").fails(127, &[]);
        seat.inside("--allow 'GET allowed.test/**'", "curl -s 'http://allowed.test/a;=1+1'");
        // No name can be this, but a record from elsewhere may hold anything.
        seat.outside(&format!(
            r#"echo '{{"time":"9","host":" =cmd|1"}}' >> $DOORWARD_HOME/runs/{}/record.jsonl"#,
            last_id(seat)
        ));
        seat.outside("doorward log --all --csv > all.csv");
        let read =
            "import csv, json; print(json.dumps(list(csv.DictReader(open('all.csv', newline=''), strict=True))))";
        let rows: Vec<Value> = serde_json::from_str(&seat.outside(&Seat::python(read))).unwrap();
        assert_eq!(rows.len(), seat.ok("log --all --json").lines().count());
        let request = rows.iter().find(|row| row["kind"] == "request").unwrap();
        assert_eq!(request["path"], "/a;'=1+1");
        assert_eq!(rows.last().unwrap()["host"], "' =cmd|1");
        assert!(
            rows[0]["other"].as_str().unwrap().contains(r#"=1+1;'@SUM(1),"x"\n\u{1b}[2J\u{9b}\u{202e}"#),
            "{}",
            rows[0]
        );

        let mut terminal = seat.terminal();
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
    lab(|_, seat| {
        seat.ok("run -- true");
        seat.doorward("log --kind policys").fails(0, &["did you mean `policy`?"]);
        seat.doorward("log --since 1h --until 2h").fails(0, &["--since is not before --until"]);
        let sound = seat.doorward("log --kind policy --since 2h --until 0s");
        assert!(sound.errors.is_empty() && sound.out.contains("policy"), "{sound:?}");
    });
}
