//! A host pattern with a `*` inside: `api.*.example.com`, `*-eu.example.com`.

use std::fmt;

use crate::{Name, UserError};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wildcard {
    /// All that follows the last label with a `*`.
    pub(crate) parent: Name,
    /// What stands before `parent`. Each label has at most one `*`.
    front: Box<str>,
    /// It begins with `*.`, which as ever means any depth.
    below: bool,
}

impl Wildcard {
    /// `text` has a `*`, and has lost any `*.` at its start.
    pub(super) fn parse(text: &str, below: bool) -> Result<Self, UserError> {
        let invalid = |hint: &str| UserError::new(format!("the wildcard in `{text}` is not valid"), hint);
        let dot = text.rfind('*').and_then(|star| Some(star + text[star..].find('.')?));
        let parent = dot.and_then(|dot| Some((&text[..dot], Name::parse(&text[dot + 1..]).ok()?)));
        let (front, parent) = parent.filter(|(_, parent)| !is_icann_suffix(parent)).ok_or_else(|| {
            invalid("write the site out, as in `api.*.example.com`; for addresses, a block such as `10.0.0.0/8`")
        })?;
        let normal = |label: &str| {
            let plain = Name::parse(&format!("{}.{parent}", label.replacen('*', "x", 1))).ok();
            let plain = plain.as_ref().and_then(|name| name.as_str().strip_suffix(parent.as_str())?.strip_suffix('.'));
            match (plain, label.contains('*')) {
                (Some(plain), false) => Ok(plain.to_owned()),
                (Some(plain), true) if label.is_ascii() && !plain.starts_with("xn--") => Ok(label.to_ascii_lowercase()),
                _ => Err(invalid("each part between dots holds ASCII letters, digits, `-`, `_`, and at most one `*`")),
            }
        };
        let front = front.split('.').map(normal).collect::<Result<Vec<_>, _>>()?.join(".");
        Ok(Self { parent, front: front.into(), below })
    }

    pub(super) fn labels(&self) -> Labels<'_> {
        Labels { parent: self.parent.as_str(), front: Some(&self.front), below: self.below }
    }

    pub(crate) fn matches(&self, name: &Name) -> bool {
        self.labels().covers(Labels::of(name, false))
    }
}

fn is_icann_suffix(name: &Name) -> bool {
    let child = format!("x.{name}");
    psl::suffix(child.as_bytes())
        .is_some_and(|suffix| suffix.typ() == Some(psl::Type::Icann) && suffix.as_bytes().len() >= name.as_str().len())
}

impl fmt::Display for Wildcard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}.{}", if self.below { "*." } else { "" }, self.front, self.parent)
    }
}

/// Any pattern of names, label by label.
#[derive(Clone, Copy)]
pub(crate) struct Labels<'a> {
    parent: &'a str,
    front: Option<&'a str>,
    /// One or more labels come before these.
    pub below: bool,
}

impl<'a> Labels<'a> {
    pub(super) fn of(name: &'a Name, below: bool) -> Self {
        Self { parent: name.as_str(), front: None, below }
    }

    /// The top-level one comes first.
    pub(crate) fn iter(self) -> impl Iterator<Item = &'a str> {
        self.parent.rsplit('.').chain(self.front.into_iter().flat_map(|front| front.rsplit('.')))
    }

    pub(super) fn covers(self, other: Self) -> bool {
        let (ours, theirs) = (self.iter().count(), other.iter().count());
        let depth_fits = if self.below == other.below && ours == theirs { true } else { self.below && theirs > ours };
        depth_fits && self.iter().zip(other.iter()).all(|(ours, theirs)| label_covers(ours, theirs))
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        let depth_fits = match self.iter().count().cmp(&other.iter().count()) {
            std::cmp::Ordering::Less => self.below,
            std::cmp::Ordering::Equal => self.below == other.below,
            std::cmp::Ordering::Greater => other.below,
        };
        let meet = |(ours, theirs): (&str, &str)| match ours.split_once('*').zip(theirs.split_once('*')) {
            Some(((start, end), (their_start, their_end))) => {
                (start.starts_with(their_start) || their_start.starts_with(start))
                    && (end.ends_with(their_end) || their_end.ends_with(end))
            }
            None => label_covers(ours, theirs) || label_covers(theirs, ours),
        };
        depth_fits && self.iter().zip(other.iter()).all(meet)
    }
}

/// `other` may have a `*` too, which only ours can take in.
pub(crate) fn label_covers(ours: &str, other: &str) -> bool {
    match ours.split_once('*') {
        Some((start, end)) => other.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => ours == other,
    }
}
