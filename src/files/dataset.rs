//! The files of a path, opened one after another and bound to a table's columns.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use pgcolumnar_engine::vector::Scalar;
use pgcolumnar_files::{Binding, Entry, Error, ErrorKind, Format, InputFile, Key, Parts, SqlType, list};

use super::column::Attribute;
use super::{OrReport, check_interrupts, report};

pub struct Dataset {
    path: PathBuf,
    format: Format,
    pub attributes: Vec<Attribute>,
    entries: Vec<Entry>,
    /// The indexes of the files that are still to be read.
    pending: VecDeque<usize>,
    /// The first of those, if it was opened for an estimate.
    opened: Option<InputFile>,
    /// For each attribute, whether some file is known to have it.
    is_known: Vec<bool>,
}

pub struct OpenFile {
    pub path: PathBuf,
    pub file: InputFile,
    pub keys: Vec<Key>,
    /// One for each attribute. `None` if the file lacks it.
    pub bindings: Vec<Option<Binding>>,
}

impl Dataset {
    pub fn new(path: &Path, format: Format, attributes: Vec<Attribute>) -> pgcolumnar_files::Result<Self> {
        let entries = list(path, format, &check_interrupts)?;
        let (pending, is_known) = ((0..entries.len()).collect(), vec![false; attributes.len()]);
        Ok(Self { path: path.to_owned(), format, attributes, entries, pending, opened: None, is_known })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.pending.iter().map(|&index| &self.entries[index])
    }

    /// Leaves out the files for whose partition keys `is_wanted` is false. Returns how many.
    pub fn prune(&mut self, mut is_wanted: impl FnMut(&[(&Attribute, Scalar)]) -> bool) -> usize {
        let (count, mut last) = (self.pending.len(), (None, true));
        self.pending.retain(|&index| {
            let entry = &self.entries[index];
            if last.0 != entry.path.parent() {
                let keys = entry.keys();
                let value = |attribute| {
                    let key = find_key(&keys, attribute).or_report().filter(|key| key.is_partition)?;
                    Some((attribute, key_value(key, attribute)))
                };
                let has_keys = keys.iter().any(|key| key.is_partition);
                let values: Vec<_> = self.attributes.iter().filter(|_| has_keys).filter_map(value).collect();
                last = (entry.path.parent(), values.is_empty() || is_wanted(&values));
            }
            last.1
        });
        self.opened = None;
        count - self.pending.len()
    }

    pub fn size_bytes(&self) -> u64 {
        self.entries().map(|entry| entry.size_bytes).sum()
    }

    /// Takes the first file for typical. An error is left for when that file is read.
    pub fn estimate_row_count(&mut self) -> f64 {
        const ASSUMED_ROW_BYTES: f64 = 50.0;
        let Some(first) = self.pending.front().map(|&index| &self.entries[index]) else { return 0.0 };
        self.opened = InputFile::open(&first.path, self.format).ok();
        self.size_bytes() as f64
            / match &self.opened {
                Some(InputFile::Parquet(file)) if file.row_count() > 0 => {
                    first.size_bytes as f64 / file.row_count() as f64
                }
                _ => ASSUMED_ROW_BYTES,
            }
    }

    pub fn next_file(&mut self) -> Option<OpenFile> {
        check_interrupts();
        let entry = &self.entries[self.pending.pop_front()?];
        let file =
            self.opened.take().unwrap_or_else(|| InputFile::open(&entry.path, self.format).or_report());
        let keys = entry.keys();
        let bind = |attribute: &Attribute| {
            let index = attribute.find_in(file.field_names())?;
            Ok(match (find_key(&keys, attribute)?.filter(|key| key.is_partition || index.is_none()), index) {
                (Some(key), _) => Some(Binding::Constant(attribute.stored.kind(), key_value(key, attribute))),
                (_, Some(index)) => match Binding::field(file.fields(), index, &attribute.column) {
                    Err(_) if file.is_all_null(index) => Some(null_binding(attribute)),
                    binding => Some(binding?),
                },
                _ => None,
            })
        };
        let bindings = self.attributes.iter().map(bind).collect::<Result<_, Error>>();
        let bindings = bindings.map_err(|error| error.reading(&entry.path)).or_report();
        Some(OpenFile { path: entry.path.clone(), file, keys, bindings })
    }

    /// The next file for a query. A column that it lacks is NULL, provided that another file has it.
    pub fn next_queried_file(&mut self) -> Option<(InputFile, Vec<Binding>)> {
        let OpenFile { file, bindings, .. } = self.next_file()?;
        let bindings = bindings.into_iter().enumerate().map(|(index, binding)| {
            if binding.is_none() && !self.is_known[index] {
                self.require(&self.attributes[index]);
            }
            self.is_known[index] = true;
            binding.unwrap_or_else(|| null_binding(&self.attributes[index]))
        });
        Some((file, bindings.collect()))
    }

    fn require(&self, attribute: &Attribute) {
        let name = &attribute.column.name;
        let has_it = |entry: &Entry| {
            check_interrupts();
            let is_found = |file: InputFile| !matches!(attribute.find_in(file.field_names()), Ok(None));
            !matches!(find_key(&entry.keys(), attribute), Ok(None))
                || InputFile::open(&entry.path, self.format).is_ok_and(is_found)
        };
        // Columns are added over time, and so are files.
        if !self.entries.iter().rev().any(has_it) {
            report(
                Error::new(ErrorKind::UndefinedColumn, format_args!("it has no column \"{name}\""))
                    .reading(&self.path),
            );
        }
    }

    pub fn into_parts(mut self) -> Parts {
        Box::new(
            std::iter::from_fn(move || self.next_queried_file())
                .flat_map(|(file, bindings)| file.into_parts(bindings.into())),
        )
    }
}

fn null_binding(attribute: &Attribute) -> Binding {
    Binding::Constant(attribute.stored.kind(), Scalar::Null)
}

fn find_key<'a>(keys: &'a [Key], attribute: &Attribute) -> pgcolumnar_files::Result<Option<&'a Key>> {
    Ok(attribute.find_in(keys.iter().map(|key| &*key.name))?.map(|index| &keys[index]))
}

fn key_value(key: &Key, attribute: &Attribute) -> Scalar {
    let is_text = matches!(attribute.column.shape.as_scalar(), Some(SqlType::Text { .. }));
    attribute.parse_key(key.value.as_deref().filter(|_| is_text || !key.may_be_null))
}
