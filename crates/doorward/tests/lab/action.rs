//! The GitHub Action's script, given what a runner would give it.

use prove::{Done, LabUser, PROBE};
use serde_json::Value;

use crate::{SECRET, lab, on_each_rung};

fn step(user: &LabUser, inputs: &[(&str, &str)]) -> Done {
    step_at(2, user, inputs)
}

/// Sets the variables as `action.yml` says, from these inputs and its defaults.
fn step_at(place: usize, user: &LabUser, inputs: &[(&str, &str)]) -> Done {
    let action: Value = serde_saphyr::from_str(include_str!("../../../../action.yml")).unwrap();
    let (step, mut runner) = (&action["runs"]["steps"][place], user.clone());
    for (variable, expression) in step["env"].as_object().unwrap() {
        let input = expression.as_str().unwrap().strip_prefix("${{ inputs.").unwrap().strip_suffix(" }}").unwrap();
        let given = inputs.iter().find(|(name, _)| *name == input).map(|(_, value)| *value);
        runner.set(variable, given.or(action["inputs"][input]["default"].as_str()).unwrap_or_default());
    }
    user.write("~/action/packaging/action/step.sh", include_str!("../../../../packaging/action/step.sh"));
    user.write("~/action/packaging/action/credentials.sh", include_str!("../../../../packaging/action/credentials.sh"));
    user.write("~/action/packaging/action/apparmor.sh", include_str!("../../../../packaging/action/apparmor.sh"));
    for (variable, name) in [("GITHUB_OUTPUT", "~/temp/output"), ("GITHUB_STEP_SUMMARY", "~/temp/summary")] {
        runner.set(variable, user.write(name, "").display().to_string());
    }
    let script = step["run"].as_str().unwrap();
    runner.execute(&format!("chmod -R +x ~/action; export RUNNER_TEMP=~/temp GITHUB_ACTION_PATH=~/action; {script}"))
}

#[test]
fn a_step_is_confined_keeps_its_status_and_leaves_evidence_and_a_summary() {
    lab(|_, user| {
        user.write("ci.toml", "network.allow = ['v6.test']");
        let script = format!(
            "for host in allowed neighbour v6 denied; do {PROBE} https://$host.test/; echo; done
             echo forged >> $GITHUB_OUTPUT || echo kept out
             (exit 7) | cat; echo not reached"
        );
        let allow = "GET allowed.test/**\r\n\n  neighbour.test  \n";
        let done = step(user, &[("run", &script), ("allow", allow), ("policy", "ci.toml")]);
        assert_eq!(
            (done.status, done.out.split("\n/").next().unwrap()),
            (7, "200 \n200 \n200 \n403 not-listed\nkept out")
        );
        assert!(user.outside(". ~/temp/output; doorward verify $evidence --key $key").contains("intact"));
        assert!(user.read("~/temp/summary").unwrap().contains("denied.test"));

        let fetch = format!("{PROBE} https://denied.test/");
        assert!(step(user, &[("run", &fetch), ("dry-run", "true")]).out.starts_with("200"));
        assert!(
            step(user, &[("run", &fetch), ("allow", "denied.test"), ("ceiling", "ci.toml")])
                .out
                .starts_with("403 denied")
        );
    });
}

#[test]
fn a_wrong_input_or_a_policy_that_was_not_named_starts_nothing() {
    lab(|_, user| {
        let refused = |inputs: &[(&str, &str)], words: &str| {
            let done = step(user, &[inputs, &[("run", "touch ran")]].concat());
            assert!(done.status == 125 && (done.out + &done.errors).contains(words), "{inputs:?}: {}", done.errors);
            assert_eq!((user.read("ran"), user.read("~/temp/output").unwrap().as_str()), (None, ""));
        };
        refused(&[("run", "")], "::error::The input 'run' is empty");
        refused(&[("dry-run", "yes")], "neither true nor false");
        refused(&[("use", "npn")], "did you mean `npm`?");
        user.write("doorward.toml", "network.unlisted = 'allow'");
        refused(&[], "is not trusted yet");
        assert_eq!(step(user, &[("run", "touch ran"), ("policy", "doorward.toml")]).status, 0);
        assert!(user.read("ran").is_some());
    });
}

#[test]
fn a_checkouts_credentials_are_kept_from_the_step_and_left_for_later_ones() {
    on_each_rung(|_, user| {
        user.write("~/temp/key", format!("{SECRET}-key\n"));
        user.outside(&format!(
            r#"header=http.https://allowed.test/.extraheader
            git init -q; git init -q ~/module; git -C ~/module commit -q --allow-empty -m start
            git -c protocol.file.allow=always submodule -q add ~/module libs/module; git init -q second
            git config $header 'AUTHORIZATION: basic {SECRET}-top'
            git config core.sshCommand '"ssh" -i "$RUNNER_TEMP/key"'
            git -C libs/module config $header 'AUTHORIZATION: basic {SECRET}-module ;"x\'
            git config --file ~/temp/git-credentials-0a.config $header 'AUTHORIZATION: basic {SECRET}-included'
            git -C second config "includeIf.gitdir:$PWD/second/.git.path" ~/temp/git-credentials-0a.config"#
        ));
        let read = r#"for tree in . libs/module second; do
                git -C $tree config --get-all http.https://allowed.test/.extraheader || true
            done; cat ~/temp/key || true"#;
        let before = user.outside(read);
        assert_eq!(before.matches(SECRET).count(), 4);

        let script = format!("{read}; grep -rs {SECRET} . ~/temp || true; git status > /dev/null; echo ran; exit 3");
        let done = step(user, &[("run", &script)]);
        assert_eq!((done.status, done.out.split("\n/").next().unwrap()), (3, "ran"), "{done:#?}");
        assert!(!done.out.contains(SECRET));
        assert_eq!(user.outside(read), before);
        assert_eq!(step(user, &[("run", "true"), ("use", "npn")]).status, 125);
        assert_eq!(user.outside(read), before);
    });
}

/// No kernel here restricts namespaces as Ubuntu's does, so `doctor`'s finding and `sudo` are mocks.
#[test]
fn the_apparmor_profile_is_loaded_where_it_is_needed_and_sudo_allows_it() {
    lab(|_, user| {
        let real = user.outside("command -v doorward");
        let finding = "[ \"$2\" = --json ] && [ -e ~/restricted ] && echo AppArmor restricts user namespaces";
        user.write("~/mocks/doorward", format!("#!/bin/sh\n{finding} || exec {real} \"$@\""));
        user.write("~/mocks/sudo", "#!/bin/sh\n[ -e ~/may ] && { echo \"$*\"; cat; } > ~/loaded && rm ~/restricted");
        user.outside("chmod +x ~/mocks/*");
        user.set("PATH", format!("{}:{}", user.path("~/mocks").display(), user.env["PATH"]));
        let load = |inputs: &[(&str, &str)]| {
            let done = step_at(1, user, inputs);
            (done.status, done.out.split("::").nth(1).unwrap_or_default().to_owned(), user.read("~/loaded").is_some())
        };
        assert_eq!(load(&[]), (0, "".into(), false));
        user.write("~/restricted", "");
        assert_eq!(load(&[]), (0, "warning".into(), false));
        user.write("~/may", "");
        assert_eq!(load(&[("apparmor", "false")]), (0, "".into(), false));
        assert_eq!(load(&[("apparmor", "no")]), (125, "error".into(), false));
        assert_eq!(load(&[]), (0, "".into(), true));
        let loaded = user.read("~/loaded").unwrap();
        assert!(
            loaded.starts_with("--non-interactive apparmor_parser") && loaded.contains("profile doorward \"/"),
            "{loaded}"
        );
    });
}
