//! Reads whole rows of any column in order, and rebuilds lists and structs from the levels of its leaves.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use pgcolumnar_format::{ColumnBuffer, ColumnKind, Value, memory};

use super::chunk::Chunk;
use super::footer::ParquetFile;
use super::page::{Content, MOST_PAGE_BYTES, Page};
use super::schema::Node;
use crate::array::{Array, MOST_ELEMENTS};
use crate::error::{Error, Result, ensure};

pub struct NestedReader {
    file: Arc<ParquetFile>,
    field: usize,
    /// One for each leaf of the field.
    cursors: Vec<Cursor>,
}

struct Cursor {
    chunk: Chunk,
    page_index: usize,
    page: Option<Page>,
    /// Within the page.
    level_index: usize,
    value_index: usize,
}

/// The repetition and definition level of one value, NULL or empty list.
#[derive(Clone, Copy)]
struct Levels(u8, u8);

impl Levels {
    /// Whether it starts an element of the list that has these levels. Those of a row are 0.
    fn starts(self, list: Self) -> bool {
        self.0 <= list.0 && self.1 >= list.1
    }
}

impl NestedReader {
    pub fn open(
        file: &Arc<ParquetFile>,
        row_group: usize,
        field: usize,
        claimed_bytes: &AtomicUsize,
    ) -> Result<Self> {
        let open = |leaf| {
            let chunk = Chunk::open(file, row_group, leaf, claimed_bytes)?;
            Ok(Cursor { chunk, page_index: 0, page: None, level_index: 0, value_index: 0 })
        };
        let cursors = file.schema.nodes[field].leaves().into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self { file: file.clone(), field, cursors })
    }

    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.cursors.iter().map(|cursor| &cursor.chunk)
    }

    pub fn read(&mut self, row_count: usize) -> Result<Array> {
        let node = &self.file.schema.nodes[self.field];
        let (array, _) = assemble(node, Levels(0, 0), &mut self.cursors.iter_mut(), row_count)?;
        ensure(array.row_count() == row_count, "levels").map(|()| array)
    }
}

/// `list` is the innermost around the node. Also returns the levels of the node's first leaf.
fn assemble(
    node: &Node,
    list: Levels,
    cursors: &mut std::slice::IterMut<'_, Cursor>,
    row_count: usize,
) -> Result<(Array, Vec<Levels>)> {
    let nulls = |levels: &[Levels], defined: u8| {
        memory::collect(levels.iter().filter(|levels| levels.starts(list)).map(|levels| levels.1 < defined))
    };
    match node {
        Node::Leaf(_) => cursors.next().expect("each leaf has a cursor").read(list, row_count),
        &Node::List { defined, repetition, ref element } => {
            let own = Levels(repetition, defined + 1);
            let (elements, levels) = assemble(element, own, cursors, row_count)?;
            let (mut ends, mut count) = (Vec::new(), 0);
            for levels in &levels {
                if levels.starts(list) {
                    memory::push(&mut ends, count)?;
                }
                count += u32::from(levels.starts(own));
                if let Some(end) = ends.last_mut() {
                    *end = count;
                }
            }
            ensure(elements.row_count() == count as usize, "levels")?;
            Ok((
                Array::List { is_null: nulls(&levels, defined)?, ends, elements: Box::new(elements) },
                levels,
            ))
        }
        Node::Struct { defined, fields } => {
            let (mut arrays, mut first_levels) = (Vec::new(), None);
            for field in fields {
                let (array, levels) = assemble(field, list, cursors, row_count)?;
                arrays.push(array);
                first_levels.get_or_insert(levels);
            }
            let levels = first_levels.unwrap_or_default();
            let is_null = nulls(&levels, *defined)?;
            ensure(arrays.iter().all(|array| array.row_count() == is_null.len()), "levels")?;
            Ok((Array::Struct { is_null, fields: arrays }, levels))
        }
    }
}

impl Cursor {
    fn read(&mut self, list: Levels, row_count: usize) -> Result<(Array, Vec<Levels>)> {
        let leaf = self.chunk.leaf;
        let mut values =
            ColumnBuffer::new(if leaf.is_word() { ColumnKind::Integer } else { ColumnKind::Bytes });
        let (mut all, mut started_count) = (Vec::new(), 0);
        'pages: while let Some(slot) = self.chunk.pages.get(self.page_index) {
            let page = match &mut self.page {
                Some(page) => page,
                empty => empty.insert(self.chunk.page(self.page_index)?),
            };
            while self.level_index < slot.rows.len() {
                let level = |levels: &[u32], usual: u8| {
                    levels.get(self.level_index).map_or(usual, |&level| level as u8)
                };
                let levels = Levels(level(&page.repetitions, 0), level(&page.definitions, leaf.definition));
                if levels.0 == 0 && started_count == row_count {
                    break 'pages;
                }
                started_count += usize::from(levels.0 == 0);
                ensure(started_count > 0, "levels")?;
                if all.len() == MOST_ELEMENTS || values.bytes().len() > MOST_PAGE_BYTES {
                    return Err(Error::too_large("a batch of rows"));
                }
                memory::push(&mut all, levels)?;
                if levels.1 == leaf.definition {
                    values.push(match &page.content {
                        Content::Values(values) => values.get(self.value_index),
                        Content::Codes(codes) => {
                            self.chunk.dictionary()?.get(codes[self.value_index] as usize)
                        }
                    })?;
                    self.value_index += 1;
                } else if levels.starts(list) {
                    values.push(Value::Null)?;
                }
                self.level_index += 1;
            }
            (self.page_index, self.page, self.level_index, self.value_index) =
                (self.page_index + 1, None, 0, 0);
        }
        Ok((Array::Scalar(values), all))
    }
}
