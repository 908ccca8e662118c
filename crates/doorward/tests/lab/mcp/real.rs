//! The official SDK's client and real servers, which `scripts/test` installs.

use super::*;

const RULES: &str = "[tools]\ndeny = ['*/get-env', 'git/@destructive']\nconstraint = [{ tool = 'files/*', argument = 'path', under = ['open'] }]";

/// Returns the folder of the packages, and the flags of a policy that shows it.
fn prepare(user: &mut LabUser) -> (String, String) {
    let packages = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/mcp");
    let packages = packages.canonicalize().expect("run these through scripts/test").display().to_string();
    user.set("PATH", format!("{packages}/node_modules/.bin:{}", user.env["PATH"]));
    user.write("~/client.mjs", include_str!("client.mjs"));
    let flags = user.policy(&format!("files.show = ['{packages}']\n{RULES}"));
    (packages, flags)
}

fn holds(user: &LabUser, packages: &str, trial: &str, target: &str) {
    assert_eq!(user.outside(&format!("node ~/client.mjs {packages} {trial} {target}")), "all hold");
}

#[test]
fn the_sdk_works_with_server_everything_on_streams() {
    lab(|_, user| {
        let (packages, flags) = prepare(user);
        holds(user, &packages, "everything,task", &format!("doorward mcp {flags} --name all -- mcp-server-everything"));
        assert!(user.records("tool.changed").is_empty() && user.refusals() == "denied");
    });
}

#[test]
fn the_sdk_works_with_server_everything_over_http_on_either_side() {
    lab(|_, user| {
        let (packages, flags) = prepare(user);
        let _server = user.start("PORT=3001 exec mcp-server-everything streamableHttp");
        eventually(|| user.execute(": > /dev/tcp/127.0.0.1/3001").status == 0);
        let remote = "--url http://localhost:3001/mcp";
        holds(user, &packages, "everything", &format!("doorward mcp {flags} --name all {remote}"));
        for server in [remote, "-- mcp-server-everything"] {
            let mut guard = user.start(&format!("exec doorward mcp {flags} --name all --listen 0 {server}"));
            holds(user, &packages, "everything", &guard.until("\n"));
        }
    });
}

#[test]
fn the_sdk_works_with_the_filesystem_and_git_servers() {
    lab(|_, user| {
        let (packages, flags) = prepare(user);
        user.outside("mkdir open; echo > closed; git init -q; git add .; git commit -qm 'the first commit'");
        holds(user, &packages, "filesystem", &format!("doorward mcp {flags} --name files -- mcp-server-filesystem ."));
        assert_eq!(user.read("open/note").unwrap(), "written");
        user.set("PYTHONPATH", format!("{packages}/python"));
        holds(
            user,
            &packages,
            "git",
            &format!("doorward mcp {flags} --name git -- /usr/bin/python3 -m mcp_server_git"),
        );
    });
}
