//! A quick look at a column's values, for the planner to use until the table is analyzed.

use foldhash::HashMap;
use pgcolumnar_format::{Bounds, Representation, Value};

use super::meta::row_end;
use super::scan::TAIL_PAGES_PER_SPAN;
use super::span::{Content, Span};
use super::table::Table;

/// Values are sampled in pairs of neighbours, to see both how they are spread and whether they come in runs.
const PAIRS_PER_PLACE: usize = 128;

/// It takes no snapshot, so it counts dead and uncommitted rows too.
#[derive(Default)]
pub struct Survey {
    /// The least and the greatest word in the stripes that were looked at, if they hold integers.
    range: Option<(i64, i64)>,
    /// Of those stripes that have a dictionary, the most entries and the rows of that stripe.
    dictionary: Option<(usize, usize)>,
    /// How often the first value of a pair had each hash.
    counts: HashMap<u64, usize>,
    /// Of the pairs, those that start with NULL and those that hold one value twice.
    null_count: usize,
    run_count: usize,
    pair_count: usize,
    pub words: Vec<i64>,
}

impl Survey {
    /// Looks at up to `span_count` places of the table, from its first rows to its last.
    pub fn add(&mut self, table: Table, attribute_index: usize, span_count: u64) {
        let end = row_end(table);
        let mut next = 0;
        for place in 0..span_count {
            let start = next.max(end / span_count * place);
            let span = if place > 0 && place + 1 == span_count {
                Span::last(table, next..end)
            } else {
                Span::first(table, start..end, TAIL_PAGES_PER_SPAN)
            };
            let Some(span) = span else { break };
            next = span.rows.end;
            self.add_head(&span, attribute_index);
            let covered_places = (span.rows.end - span.rows.start) * span_count / end;
            self.add_values(&span, attribute_index, PAIRS_PER_PLACE * covered_places.max(1) as usize);
            span.forget_decoded();
        }
    }

    fn add_head(&mut self, span: &Span, attribute_index: usize) {
        let Content::Stripe { stripe, .. } = &span.content else { return };
        if stripe.segment_size(attribute_index).is_none_or(|segment| segment.size == 0) {
            return;
        }
        let head = stripe.column_head(span.table, attribute_index);
        if head.representation() == Representation::Dictionary {
            self.dictionary = self.dictionary.max(Some((head.entry_count(), head.row_count())));
        } else if let Bounds::Integer { min, max } = head.statistics().bounds {
            self.widen(min, max);
        }
    }

    fn widen(&mut self, min: i64, max: i64) {
        self.range = Some(self.range.map_or((min, max), |(low, high)| (low.min(min), high.max(max))));
    }

    fn add_values(&mut self, span: &Span, attribute_index: usize, pair_count: usize) {
        let positions = span.positions();
        let step = positions.len().div_ceil(pair_count).max(1);
        for start in positions.clone().step_by(step) {
            // Evenly spaced positions could share a period with the values.
            let position = start + hash(start) as usize % step.min(positions.end - start);
            let read = |position| {
                let mut found = (None, None);
                span.data(position).visit(span.table, std::iter::once(attribute_index), |_, value| {
                    found = match value {
                        Value::Null => (None, None),
                        Value::Word(word) => (Some(word as u64), Some(word)),
                        Value::Bytes(bytes) => (Some(hash(bytes)), None),
                    };
                });
                found
            };
            self.pair_count += 1;
            let (Some(hash), word) = read(position) else {
                self.null_count += 1;
                continue;
            };
            *self.counts.entry(hash).or_default() += 1;
            self.run_count += usize::from(position + 1 < positions.end && read(position + 1).0 == Some(hash));
            if let Some(word) = word {
                self.words.push(word);
                if self.range.is_some() {
                    self.widen(word, word);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pair_count == 0
    }

    pub fn range(&self) -> Option<(i64, i64)> {
        self.range
    }

    pub fn null_share(&self) -> f64 {
        self.null_count as f64 / self.pair_count.max(1) as f64
    }

    /// For a table of so many rows.
    pub fn distinct_count(&self, row_count: f64) -> f64 {
        /// A dictionary with fewer entries for each row has met nearly every value.
        const SATURATED_SHARE: f64 = 0.1;
        let value_count = (row_count * (1.0 - self.null_share())).max(1.0);
        let (sampled, seen) = ((self.pair_count - self.null_count).max(1) as f64, self.counts.len() as f64);
        // The estimator of Haas and Stokes, as in ANALYZE.
        let singles = self.counts.values().filter(|&&count| count == 1).count() as f64;
        let mut count = sampled * seen / (sampled - singles + singles * sampled / value_count.max(sampled));
        count = count.min(value_count * (1.0 - self.run_count as f64 / sampled));
        if let Some((min, max)) = self.range {
            count = count.min(max.abs_diff(min) as f64 + 1.0);
        }
        if let Some((entries, rows)) = self.dictionary.map(|(entries, rows)| (entries as f64, rows as f64)) {
            count = if entries < rows * SATURATED_SHARE {
                entries
            } else {
                count.min(value_count * entries / rows).max(entries)
            };
        }
        count.max(seen).clamp(1.0, value_count)
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), value)
}
