//! The build side in memory, sorted by code so that a probe follows no pointer.
//!
//! A code's *rank* is how many smaller codes are taken, found from the set's bits and a count for each word of
//! them. If no two rows share a code, the rank is the row. Otherwise it indexes where the code's rows start.
//! Rows with a NULL key come last, if they are kept at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use pgcolumnar_format::memory;

use super::coding::{Coding, Domain, KeyReader};
use super::column::{Column, bounds_of, zeroed};
use super::parcel::Parcel;
use super::vocabulary::Vocabulary;
use super::{KeySet, Shape};
use crate::batch::new_vectors;
use crate::cpu::vectorized;
use crate::error::Result;
use crate::operator::Context;
use crate::plan::Side;
use crate::scheduler::{for_each, lock};
use crate::vector::{BATCH_ROWS, Bitmap, Entries, Scalar, Vector};

const PARCELS_PER_TASK: usize = 32;
/// Fewer rows are indexed faster by one thread, which needs no atomic instructions.
const LEAST_SHARED_ROWS: usize = 150_000;
/// Numbering strings makes their codes exact, but takes one thread, and a search that soon misses the cache.
const MOST_NUMBERED_STRINGS: usize = 50_000;
/// So few keys are also listed, for a scan to skip by.
const MOST_LISTED_KEYS: usize = 4096;

pub struct Table {
    pub row_count: usize,
    /// The rows before those with a NULL key.
    pub keyed_row_count: usize,
    pub set: Arc<KeySet>,
    /// One for each key, if they were asked for.
    pub filter_sets: Vec<Arc<KeySet>>,
    word_ranks: Vec<u32>,
    /// By rank, and one more. Empty if ranks are rows.
    pub starts: Vec<u32>,
    /// By column of the build side.
    pub columns: Vec<Option<Column>>,
    /// Whether each row has met a partner, for the kinds of join that care.
    pub marks: Vec<AtomicBool>,
}

impl Table {
    pub fn new(
        shape: &Shape,
        parcels: &[Parcel<'_>],
        wants_filters: bool,
        most_bytes: usize,
        context: &mut Context<'_>,
    ) -> Result<Self> {
        let row_count = parcels.iter().map(|parcel| parcel.row_count).sum();
        let is_shared = row_count >= LEAST_SHARED_ROWS && context.resources().helper_count > 0;
        let builder = Builder { shape, parcels, row_count, is_shared, most_bytes };
        let (keys, mut codes) = (&shape.build.keys, memory::filled(0, row_count)?);
        let mut filter_sets = Vec::new();
        for key in keys.chunks(1).filter(|_| wants_filters && keys.len() > 1) {
            filter_sets.push(Arc::new(builder.key_set(key, &mut codes, context)?));
        }
        let set = Arc::new(builder.key_set(keys, &mut codes, context)?);
        filter_sets.extend((wants_filters && keys.len() == 1).then(|| set.clone()));
        let absent = set.coding.code_count();
        let keyed_row_count = codes.iter().filter(|&&code| code != absent).count();
        let mut table = Self {
            row_count: if shape.kind.keeps_unmatched(Side::Build) { row_count } else { keyed_row_count },
            keyed_row_count,
            set,
            filter_sets,
            word_ranks: Vec::new(),
            starts: Vec::new(),
            columns: shape.build.types.iter().map(|_| None).collect(),
            marks: Vec::new(),
        };
        if !table.needs_only_bits(shape) {
            builder.place_rows(&mut table, &mut codes, context)?;
            builder.fill_columns(&mut table, &mut codes, context)?;
            if shape.kind.keeps_alone(Side::Build) {
                table.marks = zeroed(table.row_count)?;
            }
        }
        Ok(table)
    }

    /// Whether a probe row's fate depends on nothing but its bit in the set.
    pub fn needs_only_bits(&self, shape: &Shape) -> bool {
        let needs_no_row = !shape.kind.outputs(Side::Build)
            || self.set.len == self.keyed_row_count
                && shape.fetched_columns().next().is_none()
                && !shape.kind.keeps_alone(Side::Build);
        self.set.is_exact() && shape.conditions.is_empty() && needs_no_row
    }

    pub fn has_duplicates(&self) -> bool {
        !self.starts.is_empty()
    }

    /// Replaces codes that are in the set by their ranks.
    pub fn rank(&self, codes: &mut [u32]) {
        if self.set.is_full() {
            return;
        }
        let (bits, ranks) = (&self.set.bits[..], &self.word_ranks[..self.set.bits.len()]);
        vectorized(
            #[inline(always)]
            || {
                for code in codes {
                    let word = *code as usize / 64;
                    *code = ranks[word] + (bits[word] & ((1 << (*code % 64)) - 1)).count_ones();
                }
            },
        );
    }

    pub fn column(&self, column: usize) -> &Column {
        self.columns[column].as_ref().expect("the table has the columns that are used")
    }

    pub fn size_bytes(&self) -> usize {
        let other_sets = self.filter_sets.iter().filter(|set| !Arc::ptr_eq(set, &self.set));
        other_sets.chain([&self.set]).map(|set| set.bits.len() * 8 + set.coding.size_bytes()).sum::<usize>()
            + (self.word_ranks.len() + self.starts.len()) * 4
            + self.marks.len()
            + self.columns.iter().flatten().map(Column::size_bytes).sum::<usize>()
    }
}

struct Builder<'a> {
    shape: &'a Shape,
    parcels: &'a [Parcel<'a>],
    row_count: usize,
    /// Whether several threads may write at once.
    is_shared: bool,
    most_bytes: usize,
}

type Visit<'a> = &'a (dyn Fn(usize, &[Parcel<'_>], &mut [u32]) -> Result<()> + Sync);

impl Builder<'_> {
    /// Calls `visit` with the first row of some parcels, the parcels, and their part of `numbers`.
    fn visit(&self, mut numbers: &mut [u32], context: &mut Context<'_>, visit: Visit<'_>) -> Result<()> {
        let mut next_row = 0;
        let tasks = self.parcels.chunks(PARCELS_PER_TASK).map(|parcels| {
            let row_count = parcels.iter().map(|parcel| parcel.row_count).sum();
            next_row += row_count;
            let numbers = numbers.split_off_mut(..row_count).expect("each row has a number");
            ((next_row - row_count, parcels, numbers), if self.is_shared { row_count } else { 0 })
        });
        for_each(context, tasks.collect(), &|(first_row, parcels, numbers)| {
            visit(first_row, parcels, numbers)
        })
    }

    fn read_keys(&self, keys: &[usize], parcel: &Parcel<'_>, into: &mut [Vector]) -> Result<()> {
        let side = &self.shape.build;
        keys.iter().zip(into).try_for_each(|(&key, into)| {
            parcel.columns[side.slot_of(key)].read(side.types[key], parcel.row_count, into)
        })
    }

    fn domain(&self, key: usize) -> Result<Option<Domain>> {
        let slot = self.shape.build.slot_of(key);
        if self.shape.build.types[key].is_word() {
            return Ok(Some(Domain::Words(bounds_of(self.parcels, slot))));
        }
        let columns = || self.parcels.iter().map(|parcel| &parcel.columns[slot]);
        if columns().map(|column| column.entry_count()).sum::<usize>() > MOST_NUMBERED_STRINGS {
            return Ok(None);
        }
        let mut vocabulary = Vocabulary::default();
        for column in columns() {
            for number in 0..column.entry_count() {
                vocabulary.find_or_add(column.entry(number))?;
            }
        }
        Ok(Some(Domain::Strings(vocabulary)))
    }

    /// Also gives each row's code.
    fn key_set(&self, keys: &[usize], codes: &mut [u32], context: &mut Context<'_>) -> Result<KeySet> {
        let domains = keys.iter().map(|&key| self.domain(key)).collect::<Result<Option<Vec<_>>>>()?;
        let bounds =
            if let Some([Domain::Words(bounds)]) = domains.as_deref() { Some(*bounds) } else { None };
        let coding = Coding::choose(domains, self.row_count, self.most_bytes / 4 / keys.len().max(1));
        let absent = coding.code_count() as usize;
        let bits: Vec<AtomicU64> = zeroed(absent / 64 + 1)?;
        self.visit(codes, context, &|_, parcels, codes| {
            let (mut vectors, mut reader, mut rest) =
                (new_vectors(keys.len()), KeyReader::default(), &mut *codes);
            for parcel in parcels {
                self.read_keys(keys, parcel, &mut vectors)?;
                let codes = rest.split_off_mut(..parcel.row_count).expect("each row has a code");
                let keys: Vec<&Vector> = vectors.iter().collect();
                coding.encode(&keys, &Bitmap::first(parcel.row_count), &mut reader, codes)?;
            }
            set_bits(&bits, codes, self.is_shared);
            Ok(())
        })?;
        let mut bits: Vec<u64> = bits.into_iter().map(AtomicU64::into_inner).collect();
        bits[absent / 64] &= !(1 << (absent % 64));
        let len = vectorized(
            #[inline(always)]
            || bits.iter().map(|word| word.count_ones() as usize).sum(),
        );
        let is_listed =
            keys.len() == 1 && self.row_count <= if coding.is_exact() { 64 } else { MOST_LISTED_KEYS };
        let values = is_listed.then(|| self.list(keys[0])).transpose()?;
        Ok(KeySet { coding, bits, len, bounds, values })
    }

    fn list(&self, key: usize) -> Result<Vec<Scalar>> {
        let (mut values, mut vector, mut scratch) = (Vec::new(), [Vector::default()], Entries::default());
        for parcel in self.parcels {
            self.read_keys(&[key], parcel, &mut vector)?;
            for row in (Bitmap::first(parcel.row_count) - *vector[0].nulls()).iter() {
                values.push(Scalar::from(vector[0].value(row, &mut scratch)?));
            }
        }
        values.sort_unstable_by(|left, right| match (left, right) {
            (Scalar::Word(left), Scalar::Word(right)) => left.cmp(right),
            (Scalar::Bytes(left), Scalar::Bytes(right)) => left.cmp(right),
            _ => unreachable!("the values are of one type"),
        });
        values.dedup();
        Ok(values)
    }

    /// Replaces each row's code by its position in the table.
    fn place_rows(&self, table: &mut Table, codes: &mut [u32], context: &mut Context<'_>) -> Result<()> {
        table.word_ranks = memory::filled(0, table.set.bits.len())?;
        vectorized(
            #[inline(always)]
            || {
                let mut rank = 0;
                for (into, word) in table.word_ranks.iter_mut().zip(&table.set.bits) {
                    (*into, rank) = (rank, rank + word.count_ones());
                }
            },
        );
        // The rows with a NULL key share the rank after the last.
        let (rank_count, has_duplicates) = (table.set.len, table.set.len < table.keyed_row_count);
        if !has_duplicates {
            self.visit(codes, context, &|_, _, codes| {
                table.rank(codes);
                Ok(())
            })?;
            if table.keyed_row_count < self.row_count {
                let unkeyed = codes.iter_mut().filter(|rank| **rank as usize == rank_count);
                unkeyed.zip(rank_count as u32..).for_each(|(position, row)| *position = row);
            }
            return Ok(());
        }
        let (counts, offsets) = (zeroed::<AtomicU32>(rank_count + 1)?, zeroed::<AtomicU32>(self.row_count)?);
        self.visit(codes, context, &|first_row, _, ranks| {
            table.rank(ranks);
            count_ranks(&counts, ranks, &offsets[first_row..], self.is_shared);
            Ok(())
        })?;
        let mut next_row = 0;
        let start = |count: AtomicU32| {
            let start = next_row;
            next_row += count.into_inner();
            start
        };
        table.starts = counts.into_iter().map(start).collect();
        self.visit(codes, context, &|first_row, _, ranks| {
            for (rank, offset) in ranks.iter_mut().zip(&offsets[first_row..]) {
                *rank = table.starts[*rank as usize] + offset.load(Relaxed);
            }
            Ok(())
        })
    }

    fn fill_columns(
        &self,
        table: &mut Table,
        positions: &mut [u32],
        context: &mut Context<'_>,
    ) -> Result<()> {
        let (side, row_count) = (&self.shape.build, table.row_count);
        let mut wanted: Vec<usize> = self.shape.fetched_columns().collect();
        wanted.extend(side.keys.iter().filter(|_| !table.set.is_exact()));
        let columns = std::sync::Mutex::new(&mut table.columns);
        let tasks = side.columns.iter().filter(|column| wanted.contains(column)).map(|&column| {
            (column, if side.types[column].is_word() { self.row_count / 8 } else { self.row_count * 2 })
        });
        for_each(context, tasks.collect(), &|column| {
            let made =
                Column::new(side.types[column], (self.parcels, side.slot_of(column)), positions, row_count)?;
            lock(&columns)[column] = Some(made);
            Ok(())
        })?;
        if wanted.is_empty() {
            return Ok(());
        }
        self.visit(positions, context, &|_, parcels, positions| {
            let (mut scratch, mut rest) = ([0; BATCH_ROWS], &*positions);
            for parcel in parcels {
                let positions = rest.split_off(..parcel.row_count).expect("each row has a position");
                for (from, &column) in parcel.columns.iter().zip(&side.columns) {
                    if let Some(column) = &table.columns[column] {
                        column.fill(from, positions, &mut scratch);
                    }
                }
            }
            Ok(())
        })
    }
}

fn set_bits(bits: &[AtomicU64], codes: &[u32], is_shared: bool) {
    if is_shared {
        for codes in codes.chunk_by(|left, right| left / 64 == right / 64) {
            let word = codes.iter().fold(0, |word, code| word | 1 << (code % 64));
            bits[codes[0] as usize / 64].fetch_or(word, Relaxed);
        }
    } else {
        for code in codes {
            let word = &bits[*code as usize / 64];
            word.store(word.load(Relaxed) | 1 << (code % 64), Relaxed);
        }
    }
}

/// Gives each row its offset among those of its rank.
fn count_ranks(counts: &[AtomicU32], ranks: &[u32], mut offsets: &[AtomicU32], is_shared: bool) {
    if is_shared {
        for ranks in ranks.chunk_by(|left, right| left == right) {
            let first = counts[ranks[0] as usize].fetch_add(ranks.len() as u32, Relaxed);
            let offsets = offsets.split_off(..ranks.len()).expect("each row has an offset");
            offsets.iter().zip(first..).for_each(|(into, offset)| into.store(offset, Relaxed));
        }
    } else {
        for (&rank, offset) in ranks.iter().zip(offsets) {
            let count = counts[rank as usize].load(Relaxed);
            counts[rank as usize].store(count + 1, Relaxed);
            offset.store(count, Relaxed);
        }
    }
}
