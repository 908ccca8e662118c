//! The keys of a policy, and what each may hold.

use std::collections::BTreeSet;

use super::read::{PATHS, Reader, Table};
use super::texts::{name, path, pattern, synthetic_range, variable, without_nul};
use super::tree::Node;
use crate::choice::Choice;
use crate::{
    Bundle, BundleModels, Destination, Document, Env, Files, Grants, List, Network, Record, Rule, Secrets, Telemetry,
    UserError, When,
};

impl Reader {
    pub(super) fn document<'a>(&mut self, root: &'a Node<'a>) -> Document {
        self.table(Some(root), |reader, table| {
            if let Some(node) = table.get("version")
                && let Some(version) = reader.count(Some(node)).filter(|version| *version != Document::VERSION)
            {
                let what = format!("this doorward reads version {} of the format, not {version}", Document::VERSION);
                reader.error::<()>(&node.span, UserError::new(what, "upgrade doorward, or write `version = 1`"));
            }
            // Editors find a JSON file's schema by this key.
            table.get("$schema");
            let mut when: Vec<When> = reader.list(table.get("when"), |reader, node| {
                reader.table(Some(node), |reader, table| reader.when(node, table))
            });
            when.sort_by_cached_key(|when| serde_json::json!(when).to_string());
            when.dedup();
            let bundles =
                reader.map(table.get("bundles"), name, |reader, node| Some(reader.table(Some(node), Self::bundle)));
            Document { bundles, when, ..reader.settings(table) }
        })
    }

    /// What both a document and its `[[when]]` may hold.
    fn settings(&mut self, table: &mut Table<'_>) -> Document {
        let lists = [
            ("network", "allow", "allow"),
            ("network", "allow_private", "allow"),
            ("git", "fetch", "allow"),
            ("files", "write", "write"),
            ("files", "show", "show"),
            ("files", "sockets", "sockets"),
            ("env", "pass", "pass"),
            ("credentials", "", "credentials"),
        ];
        Document {
            stated: lists
                .into_iter()
                .filter(|(outer, key, _)| table.has(outer, key))
                .map(|(.., bound)| bound)
                .collect(),
            uses: self.uses(table.get("use")),
            mode: self.choice(table.get("mode")),
            grants: self.grants(table, false),
            limits: self.table(table.get("limits"), Self::limits),
            git: self.table(table.get("git"), Self::git),
            models: self.table(table.get("models"), Self::models),
            budgets: self.map(table.get("budgets"), name, |reader, node| {
                reader.table(Some(node), |reader, table| reader.budget(node, table))
            }),
            secrets: self.table(table.get("secrets"), |reader, table| Secrets {
                on_found: reader.choice(table.get("on_found")),
                patterns: reader.map(table.get("patterns"), name, |reader, node| reader.pattern(Some(node), pattern)),
            }),
            guard: self.table(table.get("guard"), Self::guard),
            tools: self.table(table.get("tools"), Self::tools),
            servers: self.map(table.get("servers"), crate::server_name, |reader, node| {
                reader.table(Some(node), |reader, table| reader.server(node, table))
            }),
            kill: self.table(table.get("kill"), Self::kill),
            posture: self.table(table.get("posture"), Self::posture),
            record: self.table(table.get("record"), |reader, table| Record {
                sync: reader.flag(table.get("sync")),
                seal: reader.flag(table.get("seal")),
                export: reader.flag(table.get("export")),
                transcript: reader.flag(table.get("transcript")),
                commands: reader.flag(table.get("commands")),
                keep: reader.text(table.get("keep"), crate::Period::parse),
                require: reader.list(table.get("require"), |reader, node| reader.choice(Some(node))),
                witness: reader
                    .list(table.get("witness"), |reader, node| reader.text(Some(node), Destination::witness)),
            }),
            telemetry: self.table(table.get("telemetry"), |reader, table| Telemetry {
                endpoint: reader.text(table.get("endpoint"), Destination::collector),
                protocol: reader.choice(table.get("protocol")),
            }),
            ..Document::default()
        }
    }

    pub(super) fn uses<'a>(&mut self, node: Option<&'a Node<'a>>) -> BTreeSet<String> {
        let known = self.known_bundles.clone();
        self.set(node, |text| match (name(text)?, &known) {
            (name, Some(known)) if !known.contains(&name) => {
                Err(UserError::unknown("bundle", &name, &Vec::from_iter(known.iter().map(String::as_str))))
            }
            (name, _) => Ok(name),
        })
    }

    fn when<'a>(&mut self, node: &Node<'_>, table: &mut Table<'a>) -> Option<When> {
        let labels = self.map(
            table.get("labels"),
            |key| Ok(key.trim().to_owned()),
            |reader, node| reader.text(Some(node), |pattern| Ok(pattern.trim().to_owned())),
        );
        let document = self.settings(table);
        if labels.is_empty() {
            return self.error(
                &node.span,
                UserError::new("a `[[when]]` needs labels to select by", "add `labels = { user = \"ci\" }`"),
            );
        }
        Some(When { labels, document })
    }

    fn bundle(&mut self, table: &mut Table<'_>) -> Bundle {
        Bundle {
            description: self.text(table.get("description"), |text| Ok(text.to_owned())),
            origin: self.choice(table.get("origin")),
            uses: self.uses(table.get("use")),
            models: self
                .table(table.get("models"), |reader, table| BundleModels { endpoints: reader.endpoints(table) }),
            git: self.table(table.get("git"), Self::bundle_git),
            grants: self.grants(table, true),
        }
    }

    pub(super) fn grants(&mut self, table: &mut Table<'_>, in_bundle: bool) -> Grants {
        let mut place = 0;
        let mut credentials = self.map(table.get("credentials"), name, |reader, node| {
            place += 1;
            reader.table(Some(node), |reader, table| reader.credential(node, table, in_bundle.then_some(place)))
        });
        if credentials.len() == 1 {
            credentials.values_mut().for_each(|only| only.rank = None);
        }
        Grants {
            network: self.table(table.get("network"), |reader, table| reader.network(table, in_bundle)),
            files: self.table(table.get("files"), |reader, table| Files {
                write: reader.paths(table.get("write")),
                read_only: reader.paths(table.get("read_only")),
                hide: reader.paths(table.get("hide")),
                show: reader.paths(table.get("show")),
                sockets: reader.paths(table.get("sockets")),
                nested_sandboxes: reader.flag(table.get("nested_sandboxes")),
                snapshot: reader.flag(table.get("snapshot")),
                copy: reader.flag(table.get("copy")),
            }),
            env: self.table(table.get("env"), |reader, table| Env {
                pass: reader.set(table.get("pass"), variable),
                set: reader.map(table.get("set"), variable, |reader, node| reader.text(Some(node), without_nul)),
            }),
            credentials,
        }
    }

    fn paths<'a>(&mut self, node: Option<&'a Node<'a>>) -> BTreeSet<String> {
        self.list(node, |reader, node| {
            let node = reader.within_limit(PATHS, node);
            reader.text(node, path)
        })
    }

    fn network(&mut self, table: &mut Table<'_>, in_bundle: bool) -> Network {
        let mut network = Network::default();
        for (&list, key) in List::VALUES.iter().zip(List::WORDS) {
            *network.list_mut(list) = self.list(table.get(key), |reader, node| {
                reader.text_with_warnings(node, |text, warnings| Rule::parse(text, list, warnings))
            });
        }
        // These apply to the whole run, so a bundle cannot set them.
        if !in_bundle {
            network.unlisted = self.choice(table.get("unlisted"));
            network.inspect = self.choice(table.get("inspect"));
            network.synthetic_range = self.text(table.get("synthetic_range"), synthetic_range);
        }
        network
    }
}
