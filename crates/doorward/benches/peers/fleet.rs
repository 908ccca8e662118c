//! Three nodes on PostgreSQL, with 10,000 runs and 10 million lines.

use std::time::Instant;

use prove::eventually;

use crate::stage::{Stage, compare};

const RUNS: usize = 10_000;
/// Each makes three lines, so that a chain has about a thousand.
const REQUESTS: usize = 332;
const CURL: &str = r#"curl -sf -H "Authorization: Bearer $DOORWARD_API_TOKEN""#;
const PSQL: &str = "psql -h ~ -U lab postgres -qAt -v ON_ERROR_STOP=1";

/// Writing so many lines through the doors would take a quarter of an hour, so one real chain is copied for each run.
/// Each copy has a run's name and one of a hundred hosts. Its hashes do not fit, and nothing here checks them.
const COPY_LINES: &str = "
    CREATE TABLE seed AS SELECT * FROM doorward_lines WHERE run = (SELECT run FROM doorward_served WHERE name = 'seed');
    CREATE TABLE copies AS SELECT to_hex(17592186044416 + number) AS chain, name, 'host-' || number % 100 || '.test' AS site
        FROM (SELECT name, row_number() OVER () AS number FROM doorward_served WHERE name <> 'seed') AS runs;
    INSERT INTO doorward_lines
        SELECT chain, seq, time, kind, child, replace(host, 'origin.test', site), verdict, reason, prev,
            replace(replace(replace(line, run, chain), 'origin.test', site), '\"seed\"', '\"' || name || '\"')
        FROM copies, LATERAL (SELECT * FROM seed ORDER BY seq OFFSET 0) AS lines;
    INSERT INTO doorward_runs SELECT chain, 'copies', (SELECT count(*) FROM seed), 0, '', '' FROM copies;
    ANALYZE";

fn milliseconds(stage: &Stage, script: &str) -> f64 {
    let began = Instant::now();
    stage.user.outside(script);
    began.elapsed().as_secs_f64() * 1000.0
}

fn start(stage: &mut Stage) {
    stage.user.set(
        "PATH",
        format!("{}:{}", stage.user.outside("ls -d /usr/lib/postgresql/*/bin | tail -n 1"), stage.user.env["PATH"]),
    );
    stage.serve(
        "127.0.0.1:5432",
        "initdb -N -A trust -U lab ~/data >&2; exec postgres -D ~/data -k ~ 2> ~/postgres.log",
    );
    eventually(|| stage.user.execute(&format!("{PSQL} -c ''")).status == 0);
    stage.user.set("DOORWARD_DATABASE_URL", "postgresql://lab@127.0.0.1/postgres");
    stage.user.set("DOORWARD_API_TOKEN", "dummy-operator-token");
    stage.user.set("DOORWARD_STORE_KEY", "0".repeat(64));
    for node in 1..=3 {
        let serve =
            format!("DOORWARD_HOME=~/{node} exec doorward serve --http 312{node} --api 909{node} 2> ~/log-{node}");
        stage.serve(&format!("127.0.0.1:909{node}"), &serve);
        eventually(|| stage.user.execute(&format!("{CURL} 127.0.0.1:909{node}/healthz")).status == 0);
    }
}

pub(crate) fn fleet(stage: &mut Stage) -> String {
    start(stage);
    stage.nginx_as_origin();
    let push = format!(r#"{CURL} -X PUT --json '{{"policy": {{"network": {{"allow": ["origin.test"]}}}}}}'"#);
    stage.user.write("one-row.sql", "UPDATE peer SET pushes = pushes + 1");
    stage.user.outside(&format!("{PSQL} -c 'CREATE TABLE peer AS SELECT 0 AS pushes'"));
    let round = std::cell::Cell::new(0);
    let pushes = || {
        let (round, each) = (round.replace(round.get() + 1), RUNS.div_ceil(5 * 3));
        let urls = format!("127.0.0.1:909%/v1/runs/job-{round}-%-[1-{each}]");
        let script = format!("seq 3 | xargs -P 3 -I % {push} -Z --parallel-max 4 '{urls}' > /dev/null 2>&1");
        (3 * each * 1000) as f64 / milliseconds(stage, &script)
    };
    let updates = || stage.figure("pgbench -n -h ~ -U lab -c 12 -T 2 -f one-row.sql postgres", "tps =");
    let pushes = compare("pushes a second", &[("doorward", &pushes), ("pgbench updating one row", &updates)]);

    // An answer comes after a second at most, and names the nodes that are not done yet.
    let halt = |route: &str| {
        let call = format!(r#"{CURL} --json '{{"all": true}}' 127.0.0.1:9091/v1/{route}"#);
        milliseconds(stage, &format!(r#"until {call} | grep -q '"lagging":\[\]'; do :; done"#))
    };
    let halts = compare("ms until all nodes confirm a halt", &[("doorward", &|| (halt("halt"), halt("resume")).0)]);

    stage.user.outside(&format!(
        "login=seed:$({push} 127.0.0.1:9091/v1/runs/seed | jq -r .token)
         ab -q -n {REQUESTS} -X 127.0.0.1:3121 -P $login http://origin.test/; {CURL} -X DELETE 127.0.0.1:9091/v1/runs/seed"
    ));
    stage.user.write("copy.sql", COPY_LINES);
    let mut copying = stage.user.start(&format!("exec {PSQL} -f copy.sql"));
    while !copying.has_ended() {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    assert_eq!(copying.finish(), 0);
    let (began, usage) = (Instant::now(), format!("{CURL} '127.0.0.1:9092/v1/usage?by=run&host=host-7.test&since=7d'"));
    while stage.user.execute(&format!("{usage} | jq -e '.uncounted_lines == 0'")).status != 0 {}
    let (adding, lines) =
        (began.elapsed().as_secs(), stage.user.outside(&format!("{PSQL} -c 'SELECT sum(lines) FROM doorward_runs'")));
    let in_sql =
        format!("{PSQL} -c \"SELECT run, count(*) FROM doorward_lines WHERE host = 'host-7.test' GROUP BY run\"");
    let sums = compare(
        "ms for what each run sent to a host",
        &[
            ("doorward", &|| milliseconds(stage, &format!("{usage} | jq -e '.groups | length >= 100'"))),
            ("psql counting its lines", &|| milliseconds(stage, &in_sql)),
        ],
    );
    let search = "DOORWARD_HOME=~/1 doorward log --host host-7.test --json | wc -l > found";
    let search = compare("ms to print the lines about a host", &[("doorward", &|| milliseconds(stage, search))]);
    let found = stage.user.read("found").unwrap();
    format!(
        "{pushes}\n  {halts}\n  {lines} lines added up in {adding} s\n  {sums}\n  {search} ({} lines)",
        found.trim()
    )
}
