//! Package managers in a run's home.

use prove::{LabUser, Request};

use crate::{SECRET, on_each_rung};

const REGISTRY: &str = "https://allowed.test/files/npm/";

/// A registry with one package, `tiny`.
fn serve_npm(user: &LabUser, more_settings: &str) {
    user.write("~/source/package.json", r#"{"name": "tiny", "version": "1.0.0"}"#);
    user.write(
        "~/.npmrc",
        format!("registry={REGISTRY}\naudit=false\nfund=false\nupdate-notifier=false\n{more_settings}"),
    );
    let sum = user.outside(
        "mkdir -p /run/lab/www/npm; tar -czf /run/lab/www/npm/tiny.tgz -C ~ --transform s/source/package/ source
         openssl sha512 -binary /run/lab/www/npm/tiny.tgz | base64 -w0",
    );
    let dist = serde_json::json!({ "tarball": format!("{REGISTRY}tiny.tgz"), "integrity": format!("sha512-{sum}") });
    let release = serde_json::json!({ "name": "tiny", "version": "1.0.0", "dist": dist });
    let index =
        serde_json::json!({ "name": "tiny", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": release } });
    user.write("/run/lab/www/npm/tiny", index.to_string());
    user.write("package.json", "{}");
}

#[test]
fn what_the_lock_file_names_is_not_downloaded_again_and_the_users_cache_stays_as_it_is() {
    on_each_rung(|lab, user| {
        serve_npm(user, "");
        user.outside("npm install tiny; rm -r node_modules");
        let (cache, downloads) = ("find ~/.npm -type f -exec md5sum {} + | sort", || {
            lab.requests().iter().filter(|request| request.target.ends_with(".tgz")).count()
        });
        let before = user.outside(cache);
        assert_eq!(user.inside("--use npm", "npm ci > /dev/null && ls node_modules"), "tiny");
        assert_eq!((downloads(), user.outside(cache)), (1, before));

        user.outside("rm -r node_modules package-lock.json; doorward home clear");
        assert_eq!(user.inside("--use npm", "npm install > /dev/null && ls node_modules"), "tiny");
        assert_eq!(downloads(), 2);
    });
}

#[test]
fn a_private_registrys_login_is_lent_at_the_door() {
    on_each_rung(|lab, user| {
        let login = |request: Request| request.header("authorization").unwrap_or_default().to_owned();
        serve_npm(user, &format!("//allowed.test/files/npm/:_authToken={SECRET}\n"));
        let script = "npm install tiny > /dev/null && ls node_modules; env | grep dummy; grep -rhs dummy ~/.[a-z]*";
        assert_eq!(user.inside("--use npm", script), "tiny");
        assert!(lab.requests().into_iter().all(|request| login(request) == format!("Bearer {SECRET}")));
        user.inside("--use npm", "curl -s https://allowed.test/other");
        assert_eq!(login(lab.requests().pop().unwrap()), "");

        user.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://user:dummy%2Fpassword@allowed.test/simple");
        let mirror = "<mirror><id>lab</id><url>https://allowed.test/maven</url></mirror>";
        let server = "<server><id>lab</id><username>user</username><password>dummy/password</password></server>";
        user.write("~/.m2/settings.xml", format!("<settings>{server}{mirror}</settings>"));
        for bundle in ["pypi", "maven"] {
            let script = "curl -so /dev/null https://allowed.test/maven/x; grep -rhs dummy ~/.[a-z]*";
            assert_eq!(user.inside(&format!("--use {bundle}"), script), "");
            assert_eq!(login(lab.requests().pop().unwrap()), "Basic dXNlcjpkdW1teS9wYXNzd29yZA==", "{bundle}");
        }
    });
}

#[test]
fn a_bundle_that_was_learned_earlier_loses_its_grant_of_the_real_cache() {
    on_each_rung(|_, user| {
        let grants = "['${npm_config_cache:-~/.npm}/_npx', '~/mine']";
        user.write("~/doorward/bundles/npm.toml", format!("[bundles.npm]\nfiles.write = {grants}"));
        user.write("~/.npm/_npx/cli.js", "original");
        user.inside("--use npm", &format!("echo planted | tee ~/mine/file {}/.npm/_npx/cli.js", user.home.display()));
        assert_eq!(user.outside("cat ~/.npm/_npx/cli.js ~/mine/file"), "originalplanted");
    });
}
