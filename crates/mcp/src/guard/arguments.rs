//! Checks an argument against a constraint. No message quotes the argument, since it is recorded.

use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;
use policy::{Case, Constraint, Policy, Reason, Verdict};
use serde_json::Value;
use workspace::View;

use crate::message::is_case_variant;
use crate::pins::LOCK_NAME;

/// Each ends the sentence "the argument ...".
#[derive(Debug, thiserror::Error)]
pub(super) enum ArgumentError {
    #[error("must be a text")]
    NotAText,
    #[error("is missing")]
    Missing,
    #[error("is also given in another letter case")]
    CaseVariant,
    #[error("lies in something that is not an object")]
    NotInAnObject,
    #[error("is not a path")]
    NotAPath,
    #[error("names a file on another machine")]
    RemoteFile,
    #[error("is a URL, and not a path")]
    UrlForPath,
    #[error("names a home that is not known")]
    UnknownHome,
    #[error("names a hidden file, or one of doorward's own")]
    HiddenFile,
    #[error("is a URL that could be read in two ways")]
    AmbiguousUrl,
    #[error("is not a URL")]
    NotAUrl,
    #[error("{0}")]
    Shape(String),
    #[error("must be a path under {0}")]
    OutsideFolders(String),
    #[error("must be an HTTPS URL")]
    NotHttps,
    #[error("must be an HTTP or HTTPS URL")]
    NotHttp,
    #[error("cannot be judged: {0}")]
    CannotJudge(String),
    #[error("is a URL that the network rules refuse as {0}")]
    RefusedUrl(Reason),
}

#[derive(Default)]
pub(super) struct Checked {
    pub touches: Vec<String>,
    pub questions: Vec<String>,
}

pub(super) fn check_argument(
    constraint: &Constraint,
    arguments: &Value,
    policy: &Policy,
    view: &View,
) -> Result<Checked, ArgumentError> {
    let (mut values, mut checked) = (Vec::new(), Checked::default());
    find(arguments, &constraint.argument, constraint.optional, &mut values)?;
    for value in values {
        constraint.check_shape(value).map_err(|error| ArgumentError::Shape(error.to_string()))?;
        let text = || value.as_str().ok_or(ArgumentError::NotAText);
        if !constraint.under.is_empty() {
            checked.touches.push(check_path(constraint, text()?, policy, view)?.display().to_string());
        }
        if constraint.url {
            checked.questions.extend(check_url(constraint, text()?, policy)?);
            checked.touches.push(text()?.to_owned());
        }
    }
    Ok(checked)
}

/// Every value at a dotted path. A list stands for each of its items.
fn find<'v>(value: &'v Value, path: &str, is_optional: bool, found: &mut Vec<&'v Value>) -> Result<(), ArgumentError> {
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().try_for_each(|item| find(item, path, is_optional, found))
        }
        Value::Null | Value::Array(_) => is_optional.then_some(()).ok_or(ArgumentError::Missing),
        _ if path.is_empty() => {
            found.push(value);
            Ok(())
        }
        Value::Object(fields) => {
            let (first, rest) = path.split_once('.').unwrap_or((path, ""));
            if fields.keys().any(|key| is_case_variant(key, first) || is_case_variant(key, path)) {
                return Err(ArgumentError::CaseVariant);
            }
            // A name may hold a dot itself.
            let whole = fields.get(path).filter(|_| !rest.is_empty());
            whole.map_or(Ok(()), |whole| find(whole, "", is_optional, found))?;
            find(&value[first], rest, is_optional || whole.is_some(), found)
        }
        _ => Err(ArgumentError::NotInAnObject),
    }
}

/// Returns where the path leads. Servers differ in how they read one, so every reading must pass.
fn check_path(constraint: &Constraint, text: &str, policy: &Policy, view: &View) -> Result<PathBuf, ArgumentError> {
    let places = &view.places;
    if text.contains('\0') || text.len() > 4096 {
        return Err(ArgumentError::NotAPath);
    }
    let mut written = vec![places.working.join(text), places.working.join(text.trim().trim_matches(['"', '\'']))];
    match text.split_once(":/") {
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("file") => {
            let path = text[5..].strip_prefix("//").unwrap_or(&text[5..]);
            let path = Some(path).filter(|path| path.starts_with('/')).ok_or(ArgumentError::RemoteFile)?;
            written.insert(0, percent_decode_str(path).decode_utf8_lossy().as_ref().into());
        }
        Some((scheme, rest)) if rest.starts_with('/') && !scheme.contains('/') => {
            return Err(ArgumentError::UrlForPath);
        }
        _ => {}
    }
    if let Some(below) = text.trim().strip_prefix('~') {
        let home = places.home.as_ref().filter(|_| below.is_empty() || below.starts_with('/'));
        written.insert(0, home.ok_or(ArgumentError::UnknownHome)?.join(below.trim_start_matches('/')));
    }
    let folders =
        Vec::from_iter(constraint.under.iter().filter_map(|folder| Some(View::locate(&places.path(folder).ok()?))));
    let policy_files =
        policy.layers().iter().map(|layer| &layer.name).chain(policy.ceilings().iter().map(|it| &it.name));
    let is_own = |target: &Path| {
        target.file_name().is_some_and(|name| name == config::FOUND_NAME || name == LOCK_NAME)
            || target.starts_with(config::Places::MACHINE)
            || policy_files.clone().any(|file| file.starts_with('/') && View::locate(Path::new(&**file)) == target)
    };
    let mut targets =
        Vec::from_iter(written.iter().flat_map(|path| [View::locate(path), View::locate(&without_dots(path))]));
    targets.dedup();
    for target in &targets {
        if !folders.iter().any(|folder| target.starts_with(folder)) {
            return Err(ArgumentError::OutsideFolders(Vec::from_iter(constraint.under.iter().cloned()).join(" or ")));
        }
        if view.hides(target) || is_own(target) {
            return Err(ArgumentError::HiddenFile);
        }
    }
    Ok(targets.swap_remove(0))
}

/// As Node reads a path: `..` takes the last name away before any link is followed.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
    }
    plain
}

/// Returns the question for a person, if the network rules have one.
fn check_url(constraint: &Constraint, text: &str, policy: &Policy) -> Result<Option<String>, ArgumentError> {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    match scheme.to_lowercase().as_str() {
        "https" => {}
        "http" if !constraint.https_only => {}
        _ if constraint.https_only => return Err(ArgumentError::NotHttps),
        _ => return Err(ArgumentError::NotHttp),
    }
    // Parsers disagree on which host such a URL names.
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    if authority.contains(['@', '\\', '%']) || text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err(ArgumentError::AmbiguousUrl);
    }
    let case = Case::parse(text, None).map_err(|_| ArgumentError::NotAUrl)?;
    let floor = enforce::this_machines_floor().map_err(|error| ArgumentError::CannotJudge(error.to_string()))?;
    let decision = case.judge(policy, &floor);
    match decision.verdict {
        _ if decision.passes() => Ok(None),
        Verdict::Ask => Ok(Some(format!("the network rules ask about the URL in `{}`", constraint.argument))),
        _ => Err(ArgumentError::RefusedUrl(decision.reason.unwrap_or(Reason::NotListed))),
    }
}
