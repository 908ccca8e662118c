//! Reads typed values from the tree. It never stops at an error, so one pass finds them all.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use super::problems::Located;
use super::tree::{Field, Node, Value};
use crate::choice::Choice;
use crate::{List, UserError};

/// A kind of value whose cost outgrows its text, and how many of it a policy may have.
#[derive(Clone, Copy)]
pub(super) struct CountLimit(&'static str, usize);

/// Each is compiled.
const PATTERNS: CountLimit = CountLimit("regular expressions", 256);
const PATTERN_MEMORY: usize = 48 << 20;
/// Each is compared with every other.
pub(super) const DESTINATIONS: CountLimit = CountLimit("destinations of credentials", 256);
/// Each is compared with every request.
pub(super) const ENDPOINTS: CountLimit = CountLimit("endpoints of models", 256);
/// Each is compared with every push, and makes many rules.
pub(super) const REPOSITORIES: CountLimit = CountLimit("repositories in `[git]`", 256);
/// Each is a mount, and is compared with every other.
pub(super) const PATHS: CountLimit = CountLimit("paths in `[files]`", 1024);

#[derive(Default)]
pub(super) struct Reader {
    pub errors: Vec<Located>,
    pub warnings: Vec<Located>,
    /// `None` takes any name for a bundle's.
    pub known_bundles: Option<Vec<String>>,
    pub counts: BTreeMap<&'static str, usize>,
    /// What the regular expressions so far take when compiled.
    pub pattern_memory: usize,
}

/// A table whose keys are asked for one by one. Those never asked for are unknown.
pub(super) struct Table<'a> {
    fields: &'a [Field<'a>],
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    /// Whether the table `outer` in this one has `key`.
    pub(super) fn has(&self, outer: &str, key: &str) -> bool {
        let inner = self.fields.iter().find(|field| field.key == outer).map(|field| &field.node.value);
        matches!(inner, Some(Value::Table(fields)) if key.is_empty() || fields.iter().any(|field| field.key == key))
    }

    pub(super) fn get(&mut self, key: &'static str) -> Option<&'a Node<'a>> {
        self.known.push(key);
        self.fields.iter().find(|field| field.key == key).map(|field| &field.node)
    }
}

impl Reader {
    pub(super) fn error<T>(&mut self, span: &Range<usize>, error: UserError) -> Option<T> {
        self.errors.push((span.clone(), error));
        None
    }

    /// Counts `node` among the file's costly values of a `kind`. Past the limit it is left unread.
    pub(super) fn within_limit<'a>(
        &mut self,
        CountLimit(kind, max): CountLimit,
        node: &'a Node<'a>,
    ) -> Option<&'a Node<'a>> {
        let count = *self.counts.entry(kind).and_modify(|count| *count += 1).or_insert(1);
        if count == max + 1 {
            let what = format!("a policy may have at most {max} {kind}");
            return self.error(&node.span, UserError::new(what, "join some of them into one"));
        }
        (count <= max).then_some(node)
    }

    pub(super) fn pattern<T>(
        &mut self,
        node: Option<&Node<'_>>,
        compile: impl FnOnce(&str) -> Result<(T, usize), UserError>,
    ) -> Option<T> {
        let node = self.within_limit(PATTERNS, node?).filter(|_| self.pattern_memory <= PATTERN_MEMORY)?;
        let (compiled, memory) = self.text(Some(node), |text| match text.len() {
            ..=8192 => compile(text),
            _ => Err(UserError::new("the pattern is longer than 8 KiB", "write a shorter one")),
        })?;
        self.pattern_memory += memory;
        if self.pattern_memory > PATTERN_MEMORY {
            let what = "the regular expressions of a policy may take at most 48 MiB when compiled";
            return self.error(&node.span, UserError::new(what, "write `*` or `+` in place of large counts"));
        }
        Some(compiled)
    }

    pub(super) fn expected<T>(&mut self, node: &Node<'_>, kind: &str, example: &str) -> Option<T> {
        self.error(&node.span, UserError::new(format!("expected {kind}"), format!("write it like `{example}`")))
    }

    fn fields<'a>(&mut self, node: Option<&'a Node<'a>>) -> &'a [Field<'a>] {
        let fields = node.and_then(|node| match &node.value {
            Value::Table(fields) => Some(&fields[..]),
            _ => self.expected(node, "a table", "{ key = \"value\" }"),
        });
        let mut seen = HashSet::new();
        for field in fields.unwrap_or_default().iter().filter(|field| !seen.insert(&field.key)) {
            let error = UserError::new(format!("`{}` is given twice", field.key), "write it once, and join the values");
            self.error::<()>(&field.key_span, error);
        }
        fields.unwrap_or_default()
    }

    /// Reads a table of fixed keys. An absent table reads as an empty one.
    pub(super) fn table<'a, T>(
        &mut self,
        node: Option<&'a Node<'a>>,
        read: impl FnOnce(&mut Self, &mut Table<'a>) -> T,
    ) -> T {
        let mut table = Table { fields: self.fields(node), known: Vec::new() };
        let value = read(self, &mut table);
        for field in table.fields.iter().filter(|field| !table.known.contains(&field.key.as_str())) {
            self.error::<()>(&field.key_span, unknown_key(&field.key, &table.known));
        }
        value
    }

    /// Reads a table whose keys are names that the user chose.
    pub(super) fn map<'a, T>(
        &mut self,
        node: Option<&'a Node<'a>>,
        name: impl Fn(&str) -> Result<String, UserError>,
        mut read: impl FnMut(&mut Self, &'a Node<'a>) -> Option<T>,
    ) -> BTreeMap<String, T> {
        let mut map = BTreeMap::new();
        for field in self.fields(node) {
            let key = name(&field.key).map_err(|error| self.error::<()>(&field.key_span, error)).ok();
            if let Some((key, value)) = key.zip(read(self, &field.node))
                && map.insert(key, value).is_some()
            {
                let error =
                    UserError::new(format!("`{}` is given twice", field.key), "letter case does not tell names apart");
                self.error::<()>(&field.key_span, error);
            }
        }
        map
    }

    /// Reads text through `parse`, which may add warnings.
    pub(super) fn text_with_warnings<T>(
        &mut self,
        node: &Node<'_>,
        parse: impl FnOnce(&str, &mut Vec<UserError>) -> Result<T, UserError>,
    ) -> Option<T> {
        let Value::Text(text) = &node.value else { return self.expected(node, "text in quotes", "\"text\"") };
        let mut warnings = Vec::new();
        let parsed = parse(text, &mut warnings);
        self.warnings.extend(warnings.into_iter().map(|warning| (node.span.clone(), warning)));
        parsed.map_or_else(|error| self.error(&node.span, error), Some)
    }

    pub(super) fn text<T>(
        &mut self,
        node: Option<&Node<'_>>,
        parse: impl FnOnce(&str) -> Result<T, UserError>,
    ) -> Option<T> {
        self.text_with_warnings(node?, |text, _| parse(text))
    }

    pub(super) fn list<'a, T, C: FromIterator<T>>(
        &mut self,
        node: Option<&'a Node<'a>>,
        mut read: impl FnMut(&mut Self, &'a Node<'a>) -> Option<T>,
    ) -> C {
        let items = node.and_then(|node| match &node.value {
            Value::List(items) => Some(&items[..]),
            Value::Text(text) => self.expected(node, "a list", &format!("[{text:?}]")),
            _ => self.expected(node, "a list", "[\"one\", \"two\"]"),
        });
        items.unwrap_or_default().iter().filter_map(|item| read(self, item)).collect()
    }

    pub(super) fn set<'a>(
        &mut self,
        node: Option<&'a Node<'a>>,
        parse: impl Fn(&str) -> Result<String, UserError>,
    ) -> BTreeSet<String> {
        self.list(node, |reader, item| reader.text(Some(item), &parse))
    }

    pub(super) fn choice<T: Choice>(&mut self, node: Option<&Node<'_>>) -> Option<T> {
        self.text(node, |text| T::parse("value", text))
    }

    pub(super) fn count(&mut self, node: Option<&Node<'_>>) -> Option<u32> {
        let node = node?;
        match node.value {
            Value::Integer(number @ 1..=0xffff_ffff) => u32::try_from(number).ok(),
            _ => self.expected(node, "a whole number from 1 to 4294967295, without quotes", "100"),
        }
    }

    pub(super) fn flag(&mut self, node: Option<&Node<'_>>) -> Option<bool> {
        let node = node?;
        match node.value {
            Value::Flag(flag) => Some(flag),
            _ => self.expected(node, "`true` or `false`, without quotes", "true"),
        }
    }
}

fn unknown_key(key: &str, known: &[&str]) -> UserError {
    if known.contains(&"network") && (List::WORDS.contains(&key) || key == "unlisted") {
        return UserError::new(format!("unknown key `{key}`"), "it belongs under `[network]`");
    }
    if ["use", "mode", "version"].contains(&key) && !known.contains(&"network") {
        return UserError::new(format!("unknown key `{key}`"), "move the line to the top, above the first `[table]`");
    }
    UserError::unknown("key", key, known)
}
