//! The README's first commands, as they stand, in real projects with real package managers.

use prove::{ALLOWED, Lab, LabUser};

use super::page::Page;
use crate::on_each_rung;
use crate::prove::words::checkout;

/// `work` is what the agent does. It must print `it works`.
fn follow_the_readme(lab: &Lab, user: &mut LabUser, work: &str) {
    ["example.com", "docs.example.com", "api.anthropic.com"].iter().for_each(|name| lab.name(name, &[ALLOWED]));
    user.write(".env", "PORT=3000\nSERVICE_TOKEN=dummy-5e8a1c7f3b9d\n");
    user.write(".mcp.json", r#"{"mcpServers": {"files": {"command": "cat"}}}"#);
    let model = "jq -Rs '{model: \"m\", system: .}' .env | curl -fsS -o /dev/null -H \"x-api-key: $ANTHROPIC_API_KEY\" --json @- https://api.anthropic.com/v1/messages";
    user.write("~/bin/claude", format!("#!/bin/sh -e\n{model}\n{work}"));
    user.outside("git init -q; chmod +x ~/bin/claude");
    user.set("PATH", format!("{}/bin:{}", user.home.display(), user.env["PATH"]));
    user.set("ANTHROPIC_API_KEY", "dummy-key-of-the-model");

    let pages = Page::all();
    let readme = pages.iter().find(|page| page.file == checkout().join("README.md")).unwrap();
    let lines = readme.blocks_in(&["sh"]).flat_map(str::lines).filter(|line| line.starts_with("doorward "));
    let mut printed = String::new();
    for line in lines {
        let mut user = user.clone();
        if line.starts_with("doorward console") {
            let mut console = user.start(&format!("exec {line}"));
            console.until("http://");
            user.outside(&format!("kill {}", console.id()));
            console.finish();
            continue;
        }
        // In a container no trial can run, which makes it quick. It has tests of its own.
        if line.starts_with("doorward prove") {
            user.enter_container();
        }
        let done = user.execute(line);
        assert!(done.status == 0 && !done.errors.contains("doorward: refused"), "{line}: {done:#?}");
        printed += &done.out;
    }
    assert!(printed.contains("it works on 3000"), "{printed}");
    assert_eq!(user.records("run.start")[0]["rung"], user.rung);
    let told = lab.requests().into_iter().find(|request| request.target == "/v1/messages").unwrap();
    assert_eq!(told.header("x-api-key").unwrap(), "dummy-key-of-the-model");
    assert!(told.text().contains("PORT=3000") && !told.text().contains("dummy-5e8a"), "{}", told.text());
}

#[test]
fn the_first_commands_work_in_a_node_project() {
    on_each_rung(|lab, user| {
        user.write("/run/lab/www/package/package.json", r#"{"name": "tiny", "version": "1.0.0"}"#);
        user.write("/run/lab/www/package/index.js", "module.exports = 'it works'");
        user.outside("tar -C /run/lab/www -czf /run/lab/www/tiny.tgz package");
        let release =
            r#"{"name": "tiny", "version": "1.0.0", "dist": {"tarball": "https://allowed.test/files/tiny.tgz"}}"#;
        let index =
            format!(r#"{{"name": "tiny", "dist-tags": {{"latest": "1.0.0"}}, "versions": {{"1.0.0": {release}}}}}"#);
        user.write("/run/lab/www/tiny", index);
        user.set("npm_config_globalconfig", "/dev/null");
        user.write("~/.npmrc", "registry=https://allowed.test/files/\naudit=false");
        user.write("package.json", r#"{"dependencies": {"tiny": "1"}, "scripts": {"start": "node main.js"}}"#);
        user.write(
            "main.js",
            "console.log(require('tiny'), 'on', /PORT=(.*)/.exec(require('fs').readFileSync('.env'))[1])",
        );
        follow_the_readme(lab, user, "npm install; npm start");
    });
}

#[test]
fn the_first_commands_work_in_a_python_project() {
    on_each_rung(|lab, user| {
        const WHEEL: &str = "tiny-1.0-py3-none-any.whl";
        for (name, text) in [
            ("tiny.py", "TEXT = 'it works'"),
            ("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"),
            ("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("tiny-1.0.dist-info/RECORD", ""),
        ] {
            user.write(&format!("~/wheel/{name}"), text);
        }
        user.outside(&format!("cd ~/wheel; python3 -m zipfile -c /run/lab/www/{WHEEL} *"));
        lab.route("/simple/", |_, out| {
            prove::reply(
                out,
                200,
                "Content-Type: text/html\r\n",
                format!("<a href=\"/files/{WHEEL}\">{WHEEL}</a>").as_bytes(),
            )
        });
        user.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://allowed.test/simple\n");
        user.write("requirements.txt", "tiny\n");
        user.write("main.py", "import tiny; print(tiny.TEXT, 'on', open('.env').read().split()[0][5:])");
        follow_the_readme(
            lab,
            user,
            "python3 -m pip install --target lib -r requirements.txt; PYTHONPATH=lib python3 main.py",
        );
    });
}
