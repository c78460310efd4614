//! Which chunk groups can hold a given value.

use crate::bloom::Key;
use crate::cursor::SegmentSource;
use crate::dictionary::{BlockReader, Search};
use crate::error::Result;
use crate::head::ColumnHead;
use crate::memory;
use crate::value::{ColumnKind, Value};

impl ColumnHead {
    /// Sets `may_contain[g]` unless group `g` surely lacks `value`, and never clears it, so that calls for
    /// several values add up. Equality is that of words or of bytes; floats and numerics, which have equal
    /// values with other bits, may be anywhere. Reads a few bytes of the bloom filters or the dictionary.
    pub fn probe(
        &self,
        value: Value<'_>,
        source: &mut dyn SegmentSource,
        may_contain: &mut [bool],
    ) -> Result<()> {
        let is_bytewise = matches!(self.kind(), ColumnKind::Text | ColumnKind::Bytes);
        let key = match value {
            Value::Word(word) if self.has_bloom() && self.kind() == ColumnKind::Integer => Key::of_word(word),
            Value::Bytes(bytes) if self.has_bloom() && is_bytewise => Key::of_bytes(bytes),
            Value::Bytes(bytes) if self.is_sorted() && is_bytewise => {
                if let Some(code) = self.find_code(bytes, source)? {
                    for (group, found) in may_contain.iter_mut().enumerate() {
                        *found |= self.code_range(group).contains(&code);
                    }
                }
                return Ok(());
            }
            _ => {
                may_contain.fill(true);
                return Ok(());
            }
        };
        let mut words = memory::filled([0; 8], self.group_count())?;
        let offset = self.blooms_start() + key.word_index(self.bloom_word_count()) * words.len() * 8;
        source.read(offset, words.as_flattened_mut())?;
        for (found, word) in may_contain.iter_mut().zip(words) {
            *found |= u64::from_le_bytes(word) & key.bits() == key.bits();
        }
        Ok(())
    }

    /// In a sorted dictionary, the code of the first entry not less than `value`, and whether it is equal.
    pub fn locate_code(&self, value: &[u8], source: &mut dyn SegmentSource) -> Result<(u32, bool)> {
        let (layout, mut reader) = (self.dictionary_layout(), BlockReader::default());
        Search::new(self).locate(value, &mut |block, entries| reader.read(layout, block, source, entries))
    }

    /// The dictionary code of `value`. A sorted dictionary costs a few short reads, and the empty string none.
    pub(crate) fn find_code(&self, value: &[u8], source: &mut dyn SegmentSource) -> Result<Option<u32>> {
        let (layout, mut reader) = (self.dictionary_layout(), BlockReader::default());
        Search::new(self).find(value, &mut |block, entries| reader.read(layout, block, source, entries))
    }
}
