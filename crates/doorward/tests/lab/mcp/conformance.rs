//! The protocol's conformance suite, which `scripts/test-conformance` installs and runs.

use std::collections::BTreeSet;

use super::*;

#[test]
#[ignore = "needs scripts/test-conformance"]
fn the_guard_passes_what_its_server_passes() {
    for revision in ["2025-11-25", "2026-07-28"] {
        prove::Lab::enter_for(revision, env!("CARGO_BIN_EXE_doorward"), |_, user| {
            let packages =
                std::env::var("DOORWARD_TEST_CONFORMANCE").expect("run this through scripts/test-conformance");
            user.set("PATH", format!("{packages}/node/bin:{}", user.env["PATH"]));
            user.write("~/fixture.mjs", include_str!("fixture.mjs"));
            let _server = user.start(&format!("exec node ~/fixture.mjs {packages} 3001"));
            eventually(|| user.execute(": > /dev/tcp/127.0.0.1/3001").status == 0);
            let suite = |url: &str| {
                let said = user
                    .execute(&format!(
                        "{packages}/node_modules/.bin/conformance server --url {url} --requirements {revision}"
                    ))
                    .out;
                let passed =
                    said.lines().filter_map(|line| Some(line.strip_prefix("✓ ")?.split_once(':')?.0.to_owned()));
                (BTreeSet::from_iter(passed), said)
            };
            let url = "http://localhost:3001/mcp";
            let mut guard = user.start(&format!("exec doorward mcp --name fixture --listen 0 --url {url}"));
            let ((direct, said_directly), (guarded, said)) = (suite(url), suite(&guard.until("\n")));
            std::fs::write(
                format!("{packages}/{revision}.log"),
                format!("{said_directly}\n\nTHROUGH THE GUARD\n{said}"),
            )
            .unwrap();
            let counts = format!(
                "{revision}: {} scenarios pass directly, and {} through the guard\n",
                direct.len(),
                guarded.len()
            );
            std::fs::write(format!("{packages}/{revision}.counts"), counts).unwrap();
            let lost = Vec::from_iter(direct.difference(&guarded));
            assert!(direct.len() >= 25 && lost.is_empty(), "{} pass directly; lost: {lost:?}", direct.len());
        });
    }
}

#[test]
#[ignore = "needs scripts/test-conformance"]
fn a_sign_in_passes_the_scenarios_of_authorization() {
    lab(|_, user| {
        let packages = std::env::var("DOORWARD_TEST_CONFORMANCE").expect("run this through scripts/test-conformance");
        user.set("PATH", format!("{packages}/node/bin:{packages}/node_modules/.bin:{}", user.env["PATH"]));
        let client = user.write("~/client.py", include_str!("signing_in.py"));
        let listed = user.outside("conformance list | grep auth/ | grep -v extension | cut -d ' ' -f 4");
        let run = |scenario: &str| {
            let done = user.execute(&format!(
                "conformance client --command 'python3 {}' --scenario {scenario} 2>&1",
                client.display()
            ));
            (done.status != 0).then(|| format!("{scenario}\n{}", done.out))
        };
        let (all, failed) = (listed.lines().count(), Vec::from_iter(listed.lines().filter_map(run)));
        std::fs::write(format!("{packages}/authorization.log"), failed.join("\n\n")).unwrap();
        std::fs::write(
            format!("{packages}/authorization.counts"),
            format!("authorization: {} of {all} scenarios pass\n", all - failed.len()),
        )
        .unwrap();
        assert!(all >= 27 && failed.is_empty(), "{:?}", Vec::from_iter(failed.iter().map(|it| it.lines().next())));
    });
}
