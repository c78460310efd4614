//! Deals the rows of pieces out to row groups, a series of them for each folder.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use hashbrown::{HashMap, HashSet};
use pgcolumnar_format::{ColumnBuffer, Value, memory};

use super::piece::{Piece, PieceColumn};
use crate::array::Array;
use crate::error::{Error, ErrorKind, Result};
use crate::listing::folder_name;
use crate::types::SqlType;
use crate::value::Item;

/// When the unfinished row groups hold on to more, all of them end.
const MOST_HELD_BYTES: usize = 256 << 20;
const MOST_RAW_BYTES: usize = 1 << 30;
/// Each has a file, which keeps its metadata in memory until the end.
const MOST_FOLDERS: usize = 10_000;

#[derive(Default)]
pub struct Group {
    /// Below the export's own. Empty without keys.
    pub(super) folder: String,
    pub(super) shares: Vec<Share>,
    pub row_count: usize,
    raw_bytes: usize,
}

pub(super) struct Share {
    pub piece: Arc<Piece>,
    pub rows: Vec<u32>,
}

pub struct Grouper {
    /// The names and types of the pieces' last columns.
    keys: Vec<(String, SqlType)>,
    row_limit: usize,
    is_limit_exact: bool,
    open: BTreeMap<String, Group>,
    folders: HashSet<String>,
    held: Vec<(Weak<Piece>, usize)>,
}

impl Grouper {
    /// Unless the limit is exact, a row group that is nearly full ends with its stripe.
    pub fn new(keys: Vec<(String, SqlType)>, row_limit: usize, is_limit_exact: bool) -> Self {
        Self {
            keys,
            row_limit,
            is_limit_exact,
            open: BTreeMap::new(),
            folders: HashSet::new(),
            held: Vec::new(),
        }
    }

    /// Returns the row groups that have ended.
    pub fn add(&mut self, piece: Piece) -> Result<Vec<Group>> {
        let (piece, mut ended) = (Arc::new(piece), Vec::new());
        let is_stripe = piece.columns.iter().any(|column| matches!(column, PieceColumn::Segment(_)));
        let full = if is_stripe && !self.is_limit_exact { self.row_limit / 4 * 3 } else { self.row_limit };
        for (folder, rows) in self.split(&piece)? {
            if self.folders.insert(folder.clone()) && self.folders.len() > MOST_FOLDERS {
                return Err(Error::new(
                    ErrorKind::TooLarge,
                    format_args!("cannot export more than {MOST_FOLDERS} partitions"),
                ));
            }
            let mut rest = &rows[..];
            while !rest.is_empty() {
                let mut group = self
                    .open
                    .remove(&folder)
                    .unwrap_or_else(|| Group { folder: folder.clone(), ..Group::default() });
                let (taken, left) = rest.split_at(rest.len().min(self.row_limit - group.row_count));
                group.shares.push(Share { piece: piece.clone(), rows: memory::copied(taken)? });
                group.row_count += taken.len();
                group.raw_bytes += piece.raw_bytes / piece.rows.len() * taken.len();
                if group.row_count >= full || group.raw_bytes > MOST_RAW_BYTES {
                    ended.push(group);
                } else {
                    self.open.insert(folder.clone(), group);
                }
                rest = left;
            }
        }
        self.held.retain(|(piece, _)| piece.strong_count() > 0);
        self.held.push((Arc::downgrade(&piece), piece.held_bytes()));
        if self.held.iter().map(|(_, size)| size).sum::<usize>() > MOST_HELD_BYTES {
            ended.extend(self.finish());
        } else if self.keys.is_empty() && !ended.is_empty() {
            self.held.drain(..self.held.len() - 1);
        }
        Ok(ended)
    }

    pub fn finish(&mut self) -> Vec<Group> {
        self.held.clear();
        std::mem::take(&mut self.open).into_values().collect()
    }

    fn split(&self, piece: &Piece) -> Result<Vec<(String, Vec<u32>)>> {
        let mut folders = vec![(String::new(), memory::copied(&piece.rows)?)];
        for ((name, ty), column) in
            self.keys.iter().zip(&piece.columns[piece.columns.len() - self.keys.len()..])
        {
            let decoded;
            let values = match column {
                PieceColumn::Values(Array::Scalar(values)) => values,
                PieceColumn::Segment(segment) => {
                    decoded = segment.decode(&piece.rows)?;
                    &decoded
                }
                PieceColumn::Values(_) => unreachable!("a key is a scalar"),
            };
            let mut inner = Vec::new();
            for (folder, rows) in folders {
                for rows in split_by(values, &rows)? {
                    let value =
                        key_text(*ty, values.get(rows[0] as usize)).map_err(|error| error.in_column(name))?;
                    inner.push((format!("{folder}{}/", folder_name(name, value.as_deref())), rows));
                }
            }
            folders = inner;
        }
        Ok(folders)
    }
}

fn split_by(values: &ColumnBuffer, rows: &[u32]) -> Result<impl Iterator<Item = Vec<u32>>> {
    let mut parts: HashMap<_, Vec<u32>> = HashMap::new();
    for &row in rows {
        let key = match values.get(row as usize) {
            Value::Null => None,
            Value::Word(word) => Some((word, &[][..])),
            Value::Bytes(bytes) => Some((0, bytes)),
        };
        memory::push(parts.entry(key).or_default(), row)?;
    }
    Ok(parts.into_values())
}

fn key_text(ty: SqlType, stored: Value<'_>) -> Result<Option<Vec<u8>>> {
    const LONGEST_NAME: usize = 255;
    let mut text = Vec::new();
    match Item::of_stored(ty, stored) {
        Some(Item::Null) => return Ok(None),
        Some(Item::Text(bytes) | Item::Json(bytes) | Item::Binary(bytes)) if bytes.len() > LONGEST_NAME => {
            return Err(Error::new(ErrorKind::TextTooLong, "a value is too long for the name of a folder"));
        }
        Some(item) => item.write_text(&mut text),
        None => {
            return Err(Error::new(ErrorKind::NumberOutOfRange, "a value does not fit the name of a folder"));
        }
    }
    Ok(Some(text))
}
