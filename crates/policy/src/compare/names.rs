//! One name of each kind that a set of host patterns tells apart.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::rule::label_covers;
use crate::{Host, HostPattern, Name};

/// How often a label may be held against one with a `*`.
const MAX_STEPS: usize = 5_000_000;

struct Search<'a> {
    /// Each pattern's labels from the top, and whether it means what lies below them.
    patterns: Vec<(Vec<&'a str>, bool)>,
    /// By the patterns that match it.
    found: BTreeMap<Vec<usize>, Name>,
    steps_left: usize,
}

/// The last is one that no pattern matches. `None` if there are too many kinds.
pub(super) fn kinds_of_name(patterns: &BTreeSet<&HostPattern>) -> Option<Vec<Name>> {
    let labels = patterns.iter().filter_map(|pattern| pattern.labels());
    let labels = labels.map(|labels| (labels.iter().collect(), labels.below)).collect();
    let mut search = Search { patterns: labels, found: BTreeMap::new(), steps_left: MAX_STEPS };
    search.below("", 0, &Vec::from_iter(0..search.patterns.len()), &[])?;
    let is_unknown = |name: &Name| !patterns.iter().any(|pattern| pattern.matches(&Host::Name(name.clone())));
    let unlisted = (0..=patterns.len()).filter_map(|number| {
        Name::parse(&if number == 0 { "any.unlisted".into() } else { format!("any.unlisted-{number}") }).ok()
    });
    Some(search.found.into_values().chain(unlisted.filter(is_unknown).take(1)).collect())
}

impl Search<'_> {
    /// Tries each kind of label before `rest`, which has `depth` of them. `open` are the patterns that fit so far and
    /// go on, and `above` those that match whatever comes.
    fn below(&mut self, rest: &str, depth: usize, open: &[usize], above: &[usize]) -> Option<()> {
        let (mut plain, mut starred) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for &pattern in open {
            match self.patterns[pattern].0[depth] {
                label if label.contains('*') => starred.push((label, pattern)),
                label => plain.entry(label).or_default().push(pattern),
            }
        }
        let mut labels = match above.is_empty() && starred.is_empty() {
            true => Vec::new(),
            false => self.unnamed_labels(rest, &starred, |label| plain.contains_key(label))?,
        };
        labels.extend(plain.keys().map(|label| label.to_string()));
        let mut seen = HashSet::new();
        for label in labels {
            self.steps_left = self.steps_left.checked_sub(starred.len())?;
            let mut fitting = plain.get(&*label).cloned().unwrap_or_default();
            fitting.extend(starred.iter().filter(|(ours, _)| label_covers(ours, &label)).map(|(_, pattern)| *pattern));
            let text = format!("{label}{rest}");
            let Ok(name) = Name::parse(&text) else { continue };
            if !seen.insert(fitting.clone()) {
                continue;
            }
            let (ended, open): (Vec<_>, Vec<_>) =
                fitting.iter().partition(|&&it| self.patterns[it].0.len() == depth + 1);
            let (deeper, exact): (Vec<_>, Vec<_>) = ended.iter().partition(|&&it: &&usize| self.patterns[it].1);
            let matching = [&exact[..], above].concat();
            if !matching.is_empty() {
                self.found.entry(matching).or_insert(name);
            }
            if !open.is_empty() || !deeper.is_empty() {
                self.below(&format!(".{text}"), depth + 1, &open, &[&deeper[..], above].concat())?;
            }
        }
        Some(())
    }

    /// Which `starred` labels match another follows from the longest of their starts and the longest of their ends that
    /// it has, and from whether those two overlap in it.
    fn unnamed_labels(
        &mut self,
        rest: &str,
        starred: &[(&str, usize)],
        is_named: impl Fn(&str) -> bool,
    ) -> Option<Vec<String>> {
        let parts = starred.iter().filter_map(|(label, _)| label.split_once('*')).chain([("", "")]);
        let (starts, ends): (BTreeSet<_>, BTreeSet<_>) = parts.unzip();
        let mut labels = Vec::new();
        for (&start, &end) in starts.iter().flat_map(|start| ends.iter().map(move |end| (start, end))) {
            self.steps_left = self.steps_left.checked_sub(starts.len() + ends.len())?;
            let length = start.len() + end.len();
            let room = 63.min(253usize.saturating_sub(rest.len())).saturating_sub(length);
            let is_fresh = |label: &String| {
                !is_named(label)
                    && starts.iter().all(|other| other.len() <= start.len() || !label.starts_with(other))
                    && ends.iter().all(|other| other.len() <= end.len() || !label.ends_with(other))
                    && Name::parse(&format!("{label}{rest}")).is_ok()
            };
            if room > 0 {
                let marks = || ('a'..='z').chain('0'..='9');
                let pairs = marks().flat_map(|first| marks().map(move |last| format!("{first}any{last}")));
                let fillers = ["any".to_owned()].into_iter().chain(marks().map(String::from)).chain(pairs);
                labels.push(fillers.map(|filler| format!("{start}{filler}{end}")).find(is_fresh)?);
            }
            let shared = (0..=end.len()).filter(|&shared| start.ends_with(&end[..shared]));
            labels.extend(shared.map(|shared| format!("{start}{}", &end[shared..])));
        }
        Some(labels)
    }
}
