//! Holds the bundles of GitHub and GitLab against each service's own OpenAPI description.

use std::collections::BTreeSet;

use prove::{ALLOWED, Lab, LabUser, reply};
use serde_json::{Map, Value, json};

use crate::{SECRET, lab};

/// How the name of a field ends if it may hold a secret.
const SUSPECT: [&str; 7] = ["token", "secret", "password", "private_key", "dsn", "headers", "variables"];

struct Operation {
    method: String,
    /// As the description writes it.
    route: String,
    /// Each as `SCHEMA.FIELD`.
    suspects: BTreeSet<String>,
}

struct Service<'a> {
    name: &'a str,
    host: &'a str,
    description: Value,
    /// The writes that its bundle `contribute` allows.
    writes: &'a [&'a str],
    /// Suspects that may reach a run. One without a schema stands for that field in any.
    harmless: &'a [&'a str],
}

fn packages() -> String {
    std::env::var("DOORWARD_TEST_CONFORMANCE").expect("run this through scripts/test-conformance")
}

impl Service<'_> {
    fn operations(&self) -> Vec<Operation> {
        let routes = self.description["paths"].as_object().unwrap().iter();
        let all = routes.flat_map(|(route, it)| it.as_object().unwrap().iter().map(move |it| (route, it)));
        Vec::from_iter(all.map(|(route, (method, it))| {
            let mut suspects = BTreeSet::new();
            self.collect(&it["responses"]["200"], "", &mut BTreeSet::new(), &mut suspects);
            Operation { method: method.to_uppercase(), route: route.clone(), suspects }
        }))
    }

    fn collect(&self, node: &Value, schema: &str, seen: &mut BTreeSet<String>, suspects: &mut BTreeSet<String>) {
        if let Some(place) = node["$ref"].as_str().filter(|place| seen.insert(place.to_string())) {
            let target = self.description.pointer(&place[1..]).unwrap();
            return self.collect(target, place.rsplit('/').next().unwrap(), seen, suspects);
        }
        for (name, field) in node["properties"].as_object().into_iter().flatten() {
            let is_of_webhook = schema.to_lowercase().contains("hook") && (name == "url" || name.ends_with("template"));
            let is_suspect = (SUSPECT.iter().any(|end| name.ends_with(end)) || name == "value" || is_of_webhook)
                && !["boolean", "integer"].iter().any(|kind| field["type"] == *kind);
            let full = format!("{schema}.{name}");
            if is_suspect && !self.harmless.iter().any(|it| *it == full || it == name) {
                suspects.insert(full);
            }
        }
        let children = node.as_object().into_iter().flat_map(Map::values).chain(node.as_array().into_iter().flatten());
        children.for_each(|child| self.collect(child, schema, seen, suspects));
    }

    fn url(&self, operation: &Operation) -> String {
        let filled = operation.route.split('/').map(|segment| match segment {
            "{owner}" => "acme",
            "{id}" if self.name == "gitlab" => "acme%2Fapp",
            _ if segment.contains(['{', '*', '(']) => "app",
            _ => segment,
        });
        format!("https://{}{}", self.host, Vec::from_iter(filled).join("/"))
    }

    /// The bundles allow no other write, and each suspect field of each `GET` is refused or masked.
    fn hold_bundles_against_it(&self, lab: &Lab, user: &mut LabUser) {
        let (name, operations) = (self.name, self.operations());
        let (reads, writes): (Vec<_>, Vec<_>) =
            operations.iter().partition(|it| ["GET", "HEAD"].contains(&&*it.method));
        let suspect_reads = Vec::from_iter(reads.iter().filter(|it| !it.suspects.is_empty()));
        let field = |suspect: &String| suspect.split_once('.').unwrap().1.to_owned();

        lab.name(self.host, &[ALLOWED]);
        let answer =
            Map::from_iter(suspect_reads.iter().flat_map(|it| &it.suspects).map(|it| (field(it), json!("shown"))));
        lab.route("/", move |_, stream| {
            reply(stream, 200, "Content-Type: application/json\r\n", json!(answer).to_string().as_bytes())
        });
        user.set(&format!("{}_TOKEN", name.to_uppercase()), SECRET);

        let mut refused = 0;
        for (bundle, expected) in [("read", &[][..]), ("contribute", self.writes)] {
            let push = format!("git.push = [{{ repo = '{name}.com/acme/app', branches = ['*'] }}]");
            let flags = user.policy(&format!("use = ['{name}:{bundle}']\n{push}"));
            let allows =
                |it: &Operation| user.doorward(&format!("check {flags} {} '{}'", it.method, self.url(it))).status == 0;
            let allowed = writes.iter().filter(|it| allows(it)).map(|it| format!("{} {}", it.method, it.route));
            assert_eq!(Vec::from_iter(allowed), expected, "{bundle}");

            let mut shown = BTreeSet::new();
            let passing = Vec::from_iter(suspect_reads.iter().filter(|it| allows(it)));
            for read in &passing {
                let got: Value =
                    serde_json::from_str(&user.inside(&flags, &format!("curl -s '{}'", self.url(read)))).unwrap();
                shown.extend(read.suspects.iter().filter(|it| got[field(it)] != "*****").map(|it| (it, &read.route)));
            }
            assert!(shown.is_empty(), "{name}:{bundle} shows {shown:#?}");
            refused = suspect_reads.len() - passing.len();
        }
        let counts = format!(
            "{name}: {} of {} writes allowed; of {} reads, {refused} refused and {} masked for a secret field\n",
            self.writes.len(),
            writes.len(),
            reads.len(),
            suspect_reads.len() - refused
        );
        std::fs::write(format!("{}/{name}.counts", packages()), counts).unwrap();
    }
}

#[test]
#[ignore = "needs scripts/test-conformance"]
fn by_githubs_own_description_its_bundles_write_and_show_no_more_than_they_say() {
    lab(|lab, user| {
        let text = std::fs::read(format!("{}/node_modules/@octokit/openapi/generated/api.github.com.json", packages()));
        let service = Service {
            name: "github",
            host: "api.github.com",
            description: serde_json::from_slice(&text.unwrap()).unwrap(),
            writes: &[
                "POST /repos/{owner}/{repo}/issues/{issue_number}/comments",
                "POST /repos/{owner}/{repo}/pulls",
                "POST /repos/{owner}/{repo}/pulls/{pull_number}/comments",
                "POST /repos/{owner}/{repo}/pulls/{pull_number}/comments/{comment_id}/replies",
            ],
            harmless: &[
                // They last minutes, and download only what the run may read.
                "temp_clone_token",
                "temp_download_token",
                // GitHub keeps secrets apart from variables, and returns none.
                "variables",
                "value",
            ],
        };
        service.hold_bundles_against_it(lab, user);
    });
}

#[test]
#[ignore = "needs scripts/test-conformance, with GitLab's description"]
fn by_gitlabs_own_description_its_bundles_write_and_show_no_more_than_they_say() {
    lab(|lab, user| {
        let file =
            std::env::var("DOORWARD_TEST_GITLAB_DESCRIPTION").expect("run this through scripts/test-conformance");
        let convert = "import json, sys, yaml; json.dump(yaml.safe_load(open(sys.argv[1])), sys.stdout, default=str)";
        let text = user.outside(&format!("/usr/bin/python3 -c '{convert}' '{file}'"));
        let service = Service {
            name: "gitlab",
            host: "gitlab.com",
            description: serde_json::from_str(&text).unwrap(),
            // The description leaves out the routes of notes and discussions.
            writes: &["POST /api/v4/projects/{id}/merge_requests"],
            harmless: &[
                // Notes that an administrator attaches, and a pipeline's inputs, which are not for secrets.
                "API_Entities_CustomAttribute.value",
                "API_Entities_Ci_Input.value",
                // Only their names are returned.
                "API_Entities_ProjectHook.custom_headers",
                "API_Entities_ProjectHook.url_variables",
                // It is made to be shipped in an application, and only reports errors.
                "sentry_dsn",
            ],
        };
        service.hold_bundles_against_it(lab, user);
    });
}
