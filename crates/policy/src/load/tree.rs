//! TOML and JSON as one kind of tree, in which every key and value knows its place in the text.

use std::borrow::Cow;
use std::ops::Range;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::de::{DeTable, DeValue};

use super::decode::{file_error, line_hint, undecodable};
use super::problems::Located;
use crate::UserError;

pub(super) struct Node<'a> {
    pub span: Range<usize>,
    pub value: Value<'a>,
}

pub(super) enum Value<'a> {
    Text(Cow<'a, str>),
    Integer(i64),
    Float(f64),
    Flag(bool),
    List(Vec<Node<'a>>),
    /// In the order written, with any key that JSON repeats.
    Table(Vec<Field<'a>>),
    /// Something that no setting takes.
    Other,
}

pub(super) struct Field<'a> {
    pub key: String,
    pub key_span: Range<usize>,
    pub node: Node<'a>,
}

pub(super) fn parse(text: &str) -> Result<Node<'_>, Vec<Located>> {
    let root = parse_syntax(text).map_err(|errors| file_error(text).map_or(errors, |error| vec![(0..0, error)]))?;
    let mut errors = Vec::new();
    find_undecodable(&root, &mut errors);
    if errors.is_empty() { Ok(root) } else { Err(errors) }
}

/// U+FFFD stands for bytes that could not be decoded. It does no harm in a comment, but would change a key or a value.
fn find_undecodable(node: &Node<'_>, errors: &mut Vec<Located>) {
    match &node.value {
        Value::Text(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            errors.push((node.span.clone(), undecodable("this value")));
        }
        Value::List(items) => items.iter().for_each(|item| find_undecodable(item, errors)),
        Value::Table(fields) => {
            for field in fields {
                if field.key.contains(char::REPLACEMENT_CHARACTER) {
                    errors.push((field.key_span.clone(), undecodable("this key")));
                }
                find_undecodable(&field.node, errors);
            }
        }
        _ => {}
    }
}

fn parse_syntax(text: &str) -> Result<Node<'_>, Vec<Located>> {
    let start = text.trim_start();
    if start.starts_with('{') || start.starts_with("//") || start.starts_with("/*") {
        return parse_json(text).map(from_json).map_err(|error| vec![error]);
    }
    let (table, errors) = DeTable::parse_recoverable(text);
    if errors.is_empty() {
        return Ok(Node { span: 0..0, value: from_toml(DeValue::Table(table.into_inner())) });
    }
    let located = |error: toml::de::Error| {
        let hint = match error.message() {
            message if message.contains("duplicate") => "write each key and table once, and join their lists",
            message if message.contains("recurs") => "nest tables and lists at most 80 deep",
            _ if text.contains(['“', '”', '‘', '’']) => "write straight quotes (\"), not typographic ones",
            _ => "a policy is TOML, such as `network.allow = [\"example.com\"]`",
        };
        (error.span().unwrap_or(0..0), UserError::new(error.message(), hint))
    };
    let mut found: Vec<Located> = errors.into_iter().map(located).collect();
    // What follows the first error on a line is mostly caused by it.
    found.sort_by_key(|(span, _)| span.start);
    let mut next_line = 0;
    found.retain(|(span, _)| {
        let is_first = span.start >= next_line;
        if is_first {
            next_line = span.start + 1 + text.bytes().skip(span.start).take_while(|&byte| byte != b'\n').count();
        }
        is_first
    });
    for (span, error) in &mut found {
        line_hint(text, span.start).into_iter().for_each(|hint| error.hint = hint.into());
    }
    Err(found)
}

fn from_toml(value: DeValue<'_>) -> Value<'_> {
    fn node(spanned: toml::Spanned<DeValue<'_>>) -> Node<'_> {
        Node { span: spanned.span(), value: from_toml(spanned.into_inner()) }
    }
    match value {
        DeValue::String(text) => Value::Text(text),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).map_or(Value::Other, Value::Integer)
        }
        DeValue::Boolean(flag) => Value::Flag(flag),
        DeValue::Array(items) => Value::List(items.into_iter().map(node).collect()),
        DeValue::Table(table) => Value::Table(
            table
                .into_iter()
                .map(|(key, value)| Field { key_span: key.span(), key: key.into_inner().into(), node: node(value) })
                .collect(),
        ),
        DeValue::Float(number) => number.as_str().parse().map_or(Value::Other, Value::Float),
        DeValue::Datetime(_) => Value::Other,
    }
}

pub(crate) fn parse_json(text: &str) -> Result<ast::Value<'_>, Located> {
    const HINT: &str = "a JSON policy is an object, such as `{\"network\": {\"allow\": [\"example.com\"]}}`";
    let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options).map_err(|error| {
        let span = error.range().start..error.range().end;
        let hint = line_hint(text, span.start).unwrap_or(HINT);
        (span, UserError::new(error.kind().to_string(), hint))
    })?;
    parsed.value.ok_or_else(|| (0..0, UserError::new("the file holds only comments", HINT)))
}

fn from_json(value: ast::Value<'_>) -> Node<'_> {
    let span = value.start()..value.end();
    let value = match value {
        ast::Value::StringLit(text) => Value::Text(text.value),
        ast::Value::NumberLit(number) => {
            let float = |_| number.value.parse().map_or(Value::Other, Value::Float);
            number.value.parse().map_or_else(float, Value::Integer)
        }
        ast::Value::BooleanLit(flag) => Value::Flag(flag.value),
        ast::Value::Array(array) => Value::List(array.elements.into_iter().map(from_json).collect()),
        ast::Value::Object(object) => Value::Table(
            (object.properties.into_iter())
                .map(|field| Field {
                    key_span: field.name.start()..field.name.end(),
                    key: field.name.into_string(),
                    node: from_json(field.value),
                })
                .collect(),
        ),
        ast::Value::NullKeyword(_) => Value::Other,
    };
    Node { span, value }
}
