//! What the pages say of runs, and what their buttons do.

use std::io::Write;

use super::{Console, ORIGIN, page_of_last};
use crate::{ALLOW, lab};

#[test]
fn a_run_shows_its_state_its_traffic_and_its_hosts() {
    lab(|_, user| {
        let console = Console::open(user);
        console.get("").says(200, &["Nothing is running"]);
        let mut run = user.shell(&format!("--name job {ALLOW}"));
        let page = page_of_last(user);
        console.comes_to_say("", "Live runs 1 job enforced");
        console.get(&page).says(200, &["reached for no host"]);
        run.ask("head -c 50000 /dev/zero | curl -s --data-binary @- http://allowed.test/");
        run.probe("https://denied.test/");
        run.probe("https://denied.test/");
        prove::eventually(|| !user.records("close").is_empty());
        let close = &user.records("close")[0];
        let sent = close["sent"].as_f64().unwrap() / 1000.0;
        let shown = console.get(&page);
        // The connection and its request are one decision each.
        shown
            .says(200, &[&format!("allowed.test:80 2 0 {sent:.1} kB {} B denied.test 0 2 0 B 0 B", close["received"])]);
        let chart = shown.between("decisions over time", "</svg>");
        let bars = chart.split("<title>").skip(1).map(|title| Vec::from_iter(title.split(' ').take(3)));
        let counts = bars.map(|words| [0, 2].map(|place| words[place].parse::<u64>().unwrap()));
        assert_eq!(counts.fold([0, 0], |sum, bar| [sum[0] + bar[0], sum[1] + bar[1]]), [2, 2]);
        assert!(chart.contains(r#"<rect class="allowed""#) && chart.contains(r#"<rect class="refused""#));

        user.outside(&format!("kill -STOP {}", run.id()));
        console.comes_to_say("", "job not answering");
        user.outside(&format!("kill -CONT {}", run.id()));
        console.comes_to_say("", "job enforced");
        run.send("exit 3");
        run.finish();
        console.comes_to_say("", "Ended 1").says(200, &["Live runs 0", "job bash exit 3"]);
        console.get("/runs/..%2f..").says(404, &["no such run"]);
    });
}

#[test]
fn the_traffic_of_a_run_that_died_with_a_connection_open_is_unknown() {
    lab(|lab, user| {
        crate::serve_banner(lab);
        let console = Console::open(user);
        let mut run = user.shell("--allow allowed.test:22");
        run.ask("exec 7<> /dev/tcp/allowed.test/22; read -r <&7");
        user.outside(&format!("kill -KILL {}", run.id()));
        run.finish();
        console.get(&page_of_last(user)).says(200, &["allowed.test:22 1 0 unknown unknown"]);
    });
}

#[test]
fn the_stream_is_searched_and_paged_and_all_from_a_run_is_escaped() {
    lab(|_, user| {
        let flags = "--name '<i>\u{202e}' --label 'a=\"><i>' --allow 'GET allowed.test/ok/**'";
        user.inside(flags, "curl -s 'https://allowed.test/ok/[1-70]' 'https://allowed.test/no/\"&amp;' # <i>");
        let (console, page) = (Console::open(user), page_of_last(user));
        let rows = |query: &str| console.get(&format!("{page}?{query}")).between("id=\"rows\"", "</ol>").to_owned();
        let newest = console.get(&page);
        assert!(rows("").contains("/ok/70<") && !rows("").contains("/ok/1<"));
        let older = rows(&format!("before={}", newest.between("before=", "#")));
        assert!(older.contains("/ok/1<") && !older.contains("/ok/70<") && older.contains("run.start"));
        for (query, count) in [("q=OK/7", 2), ("q=443+not-listed", 1), ("show=refused", 1), ("q=/no/&show=allowed", 0)]
        {
            assert_eq!(rows(query).matches("id=\"line-").count(), count, "{query}");
        }
        console.get(&format!("{page}?show=some")).says(400, &["no such view"]);
        for shown in [newest, console.get(""), console.get(&format!("{page}?q=%22%3E%3Ci%3E&show=events"))] {
            assert!(shown.text.contains(r"&#60;i&#62;\u{202e}"), "{}", shown.text);
            assert!(!shown.text.contains("<i>") && !shown.text.contains('\u{202e}') && !shown.text.contains("/no/\""));
        }
    });
}

#[test]
fn a_record_is_verified_and_sealed_and_a_changed_one_is_neither() {
    lab(|_, user| {
        let (console, mut run) = (Console::open(user), user.shell(ALLOW));
        let page = page_of_last(user);
        run.probe("https://allowed.test/");
        console.comes_to_say(&page, "Record Holds so far");
        run.finish();
        console.comes_to_say(&page, "Record Intact");
        user.outside(&format!("curl -fsOJ -b {} {ORIGIN}/console{page}/evidence", console.cookie));
        assert!(user.ok("verify doorward-*.zip").contains("intact"));

        user.outside(&format!("sed -i s/allowed.test/changed.test/ $DOORWARD_HOME{page}/record.jsonl"));
        console.comes_to_say(&page, "Record Broken").says(200, &["broken at line", "changed.test 1 0"]);
        console.get(&format!("{page}/evidence")).says(409, &["not sealed into evidence", "broken at line"]);
        user.outside(&format!("cd $DOORWARD_HOME{page}; rm record.jsonl; mkfifo record.jsonl"));
        console.get(&page).says(200, &["The record cannot be read"]);

        let (run, page) = (user.shell(""), page_of_last(user));
        user.outside(&format!("kill -9 {}", run.id()));
        console.comes_to_say(&page, "Record Unsealed").says(200, &["cut off", "supervisor died"]);
    });
}

#[test]
fn a_long_record_is_read_a_part_at_a_time_and_unknown_kinds_show() {
    lab(|_, user| {
        user.inside("", "true");
        let (console, page) = (Console::open(user), page_of_last(user));
        let record = user.own.join(format!(".{page}/record.jsonl"));
        let mut record = std::io::BufWriter::new(std::fs::File::options().append(true).open(record).unwrap());
        let start = format!(r#""time":"2030-01-01T00:00:00Z","prev":"{}""#, "0".repeat(4000));
        for seq in 10..5010 {
            let rest = format!(
                r#""kind":"connect","host":"h{seq}.test","port":443,"verdict":"deny","count":2,"enforced":true,"policy":"","generation":1"#
            );
            writeln!(record, r#"{{"seq":{seq},{start},{rest}}}"#).unwrap();
        }
        writeln!(record, "no JSON\n{{\"seq\":5010,{start},\"kind\":\"omen\",\"host\":[1],\"bird\":\"raven\"}}")
            .unwrap();
        drop(record);
        console.get(&page).says(200, &["% read", "h5009.test:443", "omen bird: raven · host: 1"]);
        let whole = console.get(&page);
        whole.says(200, &["Refused 10,000", "the busiest 40 of 1001", "(further hosts) 0 8,000"]);
        assert!(!whole.text.contains("% read") && whole.text.len() < 100_000);
        console.get(&format!("{page}?q=run.start")).says(200, &["Nothing matches in this part of the record", "Older"]);
    });
}

#[test]
fn a_refusal_is_allowed_for_a_run_or_in_its_own_projects_policy() {
    lab(|_, user| {
        let console = Console::open(user);
        user.write("~/other/doorward.toml", "# Ours.\nnetwork.deny = ['denied.test']\nnetwork.ask = ['loop.test']\n");
        user.project = user.path("~/other");
        user.ok("policy trust");
        let mut run = user.shell("");
        let page = page_of_last(user);
        let allow = |fields: &str| console.post(&format!("{page}/allow"), fields);
        for host in ["allowed", "neighbour", "denied"] {
            assert!(run.probe(&format!("https://{host}.test/")).starts_with("403"));
        }
        let shown = console.comes_to_say(&page, "enforced");
        shown.says(200, &["allowed.test:443 not-listed Allow this", "denied.test:443 denied", "Edit rules"]);
        let rule = shown.between("data-rule=\"", "\"");
        allow(&format!("-d rule={rule} -d lasts=run")).says(200, &["allowed neighbour.test:443 in run"]);
        assert_eq!(run.probe("https://neighbour.test/"), "200");
        prove::eventually(|| allow("-d rule=allowed.test -d lasts=always").status == 200);
        assert_eq!(run.probe("https://allowed.test/"), "200");
        let file = user.read("doorward.toml").unwrap();
        assert!(file.starts_with("# Ours.") && file.contains("allowed.test") && !file.contains("neighbour"));

        allow("-d rule=intranet.test -d lasts=1h").says(200, &["for 1h"]);
        assert_eq!(run.probe("https://intranet.test/"), "403 private-address");
        assert_eq!(console.get(&page).between("data-private=\"", "\""), "true");
        allow("-d rule=intranet.test -d private=true -d lasts=run").says(200, &["allowed"]);
        assert_eq!(run.probe("https://intranet.test/"), "200");
        allow("-d rule=denied.test -d lasts=run").says(200, &["still refuses it"]);
        allow("-d rule=loop.test -d lasts=run").says(200, &["still holds it for a person"]);
        allow("-d 'rule=*' -d lasts=run").says(400, &["unlisted"]);
        allow("-d rule=allowed.test -d lasts=soon").says(400, &["`soon` is not a choice"]);
    });
}

#[test]
fn a_run_is_halted_resumed_answered_and_killed_and_its_neighbour_is_not() {
    lab(|lab, user| {
        let (console, mut other) = (Console::open(user), user.shell(ALLOW));
        let mut run = user.shell(&format!("--name job --ask {ALLOW}"));
        let page = page_of_last(user);
        let halt = |halted| console.post("/halt", &format!("-d run={} -d halted={halted}", &page["/runs/".len()..]));
        halt(true).says(200, &["1 of 2 live runs are halted"]);
        assert_eq!([&mut run, &mut other].map(|run| run.probe("https://allowed.test/")), ["403 halted", "200"]);
        console.comes_to_say(&page, "job halted").says(200, &["Resume"]);
        halt(false).says(200, &["0 of 2"]);
        assert_eq!(run.probe("https://allowed.test/"), "200");

        for (host, reply, outcome) in
            [("denied", "no", "403 approval-rejected"), ("neighbour", "1h", "200"), ("api.allowed", "always", "200")]
        {
            lab.forget();
            run.send(&format!("{} https://{host}.test/; echo '<done>'", prove::PROBE));
            let inbox = console.comes_to_say("/approvals", &format!("{host}.test"));
            let question = format!("/approvals/{}", inbox.between("id=\"question-", "\""));
            console.post(&question, "-d reply=maybe").says(400, &["not a choice"]);
            assert!(lab.connections().is_empty());
            console.post(&question, &format!("-d reply={reply}")).says(200, &[]);
            assert_eq!(run.until("<done>"), outcome);
            assert_eq!(console.post(&question, "-d reply=once").status, 409);
        }
        assert_eq!(run.probe("https://neighbour.test/"), "200");
        user.ok("check api.allowed.test");
        console.comes_to_say("/approvals", "Nothing waits for you");

        console.post(&format!("{page}/kill"), "-X POST").says(200, &["killed run"]);
        assert_eq!(run.await_end(), 124);
        assert_eq!(other.probe("https://allowed.test/"), "200");
        console.comes_to_say(&page, "job killed").says(200, &["asked denied.test:443", "by lab · via console"]);
        console.post(&format!("{page}/kill"), "-X POST").says(409, &["ended"]);

        let flags = user.policy("[kill]\non = ['sentinel']\nsentinel = 'stop'\nsteps = ['close']");
        let mut spared = user.shell(&format!("--name spared {flags}"));
        user.outside("doorward status spared --json | python3 -c \"import json, sys; print(json.load(sys.stdin)['token'])\" > stop");
        prove::eventually(|| !user.records("kill").is_empty());
        spared.send("exit 3");
        console.comes_to_say(&page_of_last(user), "spared exit 3");
    });
}

#[test]
fn a_held_request_shows_what_it_would_send_while_another_run_is_suspended() {
    lab(|lab, user| {
        let (console, suspended) = (Console::open(user), user.shell(""));
        let mut run = user.shell(&user.policy("network.ask = ['POST allowed.test/**']"));
        user.outside(&format!("kill -STOP {}", suspended.id()));
        run.send(&format!("{} -d '<i>now' 'https://allowed.test/deploy?to=live'; echo '<done>'", prove::PROBE));
        let inbox = console.comes_to_say("/approvals", "/deploy");
        inbox.says(200, &["POST", "Query to=live", "Start of the body &#60;i&#62;now"]);
        user.outside(&format!("kill -CONT {}", suspended.id()));
        assert!(lab.requests().is_empty());
        console.post(&format!("/approvals/{}", inbox.between("id=\"question-", "\"")), "-d reply=once").says(200, &[]);
        assert_eq!(run.until("<done>"), "200");
    });
}
