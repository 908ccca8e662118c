//! Decisions over time, as bars.

use std::collections::BTreeMap;

use crate::display::{self, Moment};

const MIN_BARS: u64 = 60;
const MAX_BARS: u64 = 120;
/// Seconds to a bar. Each divides the next, so bars merge exactly.
const STEPS: [u64; 12] = [1, 2, 4, 12, 60, 120, 240, 720, 3600, 7200, 21600, 86400];

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub allowed: u64,
    pub refused: u64,
    /// Put to a person, or let through by a dry run.
    pub held: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, more: Self) {
        self.allowed = self.allowed.saturating_add(more.allowed);
        self.refused = self.refused.saturating_add(more.refused);
        self.held = self.held.saturating_add(more.held);
    }

    pub(crate) fn sum(&self) -> u64 {
        self.allowed.saturating_add(self.refused).saturating_add(self.held)
    }
}

/// Its size is bounded however long a run lasts.
#[derive(Default)]
pub(crate) struct Timeline {
    /// A place in `STEPS`, or so many doublings beyond.
    level: usize,
    /// By the first second of each bar.
    whole: BTreeMap<u64, Counts>,
    latest: BTreeMap<u64, Counts>,
}

pub(crate) struct Chart {
    pub bars: Vec<Bar>,
    pub width: u64,
    /// The count at the top edge.
    pub top: u64,
    pub step: String,
    pub ticks: [Moment; 3],
}

/// Heights are in hundredths of the chart's.
pub(crate) struct Bar {
    pub place: u64,
    pub counts: Counts,
    /// The class, upper edge and height of each part.
    pub parts: Vec<(&'static str, f64, f64)>,
}

fn step(level: usize) -> u64 {
    let last = STEPS.len() - 1;
    STEPS[level.min(last)] << level.saturating_sub(last)
}

/// The finest level, from `level` on, at which the time from `first` to `last` fits.
fn level_for(first: u64, last: u64, mut level: usize) -> usize {
    while (last / step(level)).saturating_sub(first / step(level)) >= MAX_BARS {
        level += 1;
    }
    level
}

fn merged(bars: &BTreeMap<u64, Counts>, step: u64) -> BTreeMap<u64, Counts> {
    let mut merged = BTreeMap::<u64, Counts>::new();
    bars.iter().for_each(|(second, counts)| merged.entry(second - second % step).or_default().add(*counts));
    merged
}

impl Timeline {
    pub(crate) fn add(&mut self, second: u64, counts: Counts) {
        self.latest.entry(second).or_default().add(counts);
        if self.latest.len() as u64 > MIN_BARS {
            self.latest.pop_first();
        }
        self.whole.entry(second - second % step(self.level)).or_default().add(counts);
        let (first, last) = self.extent(second, second);
        let level = level_for(first, last, self.level);
        if level != self.level {
            (self.level, self.whole) = (level, merged(&self.whole, step(level)));
        }
    }

    /// Adds another chain of the same run.
    pub(crate) fn join(&mut self, other: &Self) {
        for (own, theirs) in [(&mut self.whole, &other.whole), (&mut self.latest, &other.latest)] {
            theirs.iter().for_each(|(second, counts)| own.entry(*second).or_default().add(*counts));
        }
        self.level = self.level.max(other.level);
    }

    /// The clock may have been set back, so a decision can lie outside its run.
    fn extent(&self, first: u64, last: u64) -> (u64, u64) {
        let (earliest, latest) = (self.whole.keys().next(), self.whole.keys().next_back());
        (first.min(*earliest.unwrap_or(&first)), last.max(*latest.unwrap_or(&last)))
    }

    pub(crate) fn whole(&self, first: u64, last: u64) -> Chart {
        let (first, last) = self.extent(first, last);
        let step = step(level_for(first, last, self.level));
        let width = ((last / step).saturating_sub(first / step) + 1).max(MIN_BARS);
        Chart::new(&merged(&self.whole, step), first - first % step, step, width)
    }

    pub(crate) fn last_minute(&self) -> Chart {
        Chart::new(&self.latest, display::now().saturating_sub(MIN_BARS - 1), 1, MIN_BARS)
    }
}

impl Chart {
    fn new(bars: &BTreeMap<u64, Counts>, first: u64, step: u64, width: u64) -> Self {
        let shown = bars.range(first..first + step * width);
        let tallest = shown.clone().map(|(_, counts)| counts.sum()).max().unwrap_or_default().max(4);
        // An even number with one digit that counts, so that the middle line is round too.
        let unit = 2 * 10u64.pow((tallest / 2).ilog10());
        let top = tallest.div_ceil(unit).saturating_mul(unit);
        let bar = |(second, counts): (&u64, &Counts)| {
            let mut edge = 100.0;
            let parts = [("allowed", counts.allowed), ("held", counts.held), ("refused", counts.refused)];
            let parts = parts.into_iter().filter(|(_, count)| *count > 0).map(|(class, count)| {
                // One refusal among thousands must still show.
                let height = (count as f64 * 100.0 / top as f64).max(2.0);
                edge -= height;
                (class, edge, height)
            });
            Bar { place: (second - first) / step, counts: *counts, parts: parts.collect() }
        };
        let ticks = [0, width / 2, width].map(|place| Moment(first + place * step));
        Self { bars: shown.map(bar).collect(), width, top, step: display::span(step), ticks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_every_decision_in_few_bars() {
        let (mut timeline, start) = (Timeline::default(), 1_700_000_001);
        // The last comes from a clock that was set back.
        for second in (start..start + 400 * 86400).step_by(997).chain([5]) {
            timeline.add(second, Counts { allowed: 2, refused: 1, held: 0 });
        }
        let chart = timeline.whole(start, start + 500 * 86400);
        assert!(timeline.whole.len() as u64 <= MAX_BARS && chart.width <= MAX_BARS);
        assert_eq!(chart.bars.iter().map(|bar| bar.counts.refused).sum::<u64>(), (400 * 86400u64).div_ceil(997) + 1);
        assert!(chart.bars.iter().all(|bar| bar.place < chart.width && bar.counts.sum() <= chart.top));
    }
}
