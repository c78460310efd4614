//! All values of each group in the row encoding: for percentiles of strings, `mode`, and the host's aggregates.

use pgcolumnar_format::{memory, row};

use super::values::percentile_position;
use super::{Groups, Rows, RunReader, RunWriter, grow};
use crate::error::Result;
use crate::vector::{
    Bitmap, Collation, Entries, LogicalType, Value, Vector, abbreviation, compare, push_packed,
};

pub struct Lists {
    ty: LogicalType,
    collation: Collation,
    lists: Vec<Vec<u8>>,
    value_bytes: usize,
}

impl Lists {
    pub fn new(ty: LogicalType, collation: Collation) -> Self {
        Self { ty, collation, lists: Vec::new(), value_bytes: 0 }
    }

    pub fn size_bytes(&self) -> usize {
        self.lists.len() * 56 + self.value_bytes * 3 / 2
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        grow(&mut self.lists, group_count, Vec::new())
    }

    pub fn update(&mut self, rows: Rows<'_>, argument: &Vector) -> Result<()> {
        let (mut decoded, mut scratch) = (Vector::default(), Entries::default());
        let present: Bitmap = rows.bitmap();
        let argument =
            if self.ty.is_word() { argument } else { argument.as_bytes(&present, &mut decoded)? };
        rows.try_for_each(|group, row| {
            let list = &mut self.lists[group];
            let size_before = list.len();
            push_packed(list, argument.value(row, &mut scratch)?)?;
            self.value_bytes += list.len() - size_before;
            Ok(())
        })
    }

    pub fn export(&self, writer: &mut RunWriter<'_>) -> Result<()> {
        writer.strings(|group| &self.lists[group])
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) -> Result<()> {
        for (row, bytes) in reader.strings().into_iter().enumerate() {
            let list = &mut self.lists[groups.of(row)];
            list.try_reserve(bytes.len())?;
            list.extend_from_slice(bytes);
            self.value_bytes += bytes.len();
        }
        Ok(())
    }

    pub fn get(&self, group: usize) -> &[u8] {
        &self.lists[group]
    }

    /// What `percentile_disc` gives.
    pub fn percentile(&self, group: usize, fraction: f64, is_descending: bool) -> Result<Value<'_>> {
        let (ty, collation, values) = (self.ty, &self.collation, unpack(self.get(group)));
        let mut values = memory::collect(values.map(|value| (abbreviation(ty, collation, value), value)))?;
        let Some(last) = values.len().checked_sub(1) else { return Ok(Value::Null) };
        let index = (percentile_position(values.len(), fraction, false) as usize).min(last);
        let (_, &mut (_, value), _) = values
            .select_nth_unstable_by(if is_descending { last - index } else { index }, |left, right| {
                left.0.cmp(&right.0).then_with(|| compare(ty, collation, left.1, right.1))
            });
        Ok(value)
    }

    /// What `mode` gives, if each item packs a distinct value of type `ty` and its count.
    pub fn mode(&self, group: usize, ty: LogicalType, is_descending: bool) -> Value<'_> {
        let counted = unpack(self.get(group)).filter_map(|item| {
            let Value::Bytes(packed) = item else { return None };
            let mut parts = unpack(packed);
            match (parts.next()?, parts.next()?) {
                (value, Value::Word(count)) if value != Value::Null => Some((value, count)),
                _ => None,
            }
        });
        let best = counted.max_by(|left, right| {
            let (first, second) = if is_descending { (left.0, right.0) } else { (right.0, left.0) };
            left.1.cmp(&right.1).then_with(|| compare(ty, &self.collation, first, second))
        });
        best.map_or(Value::Null, |(value, _)| value)
    }
}

fn unpack(mut packed: &[u8]) -> impl Iterator<Item = Value<'_>> {
    std::iter::from_fn(move || row::take_value(&mut packed).expect("the engine packed the values"))
}
