//! The row groups of a foreign table, for the engine.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use pgcolumnar_engine::vector::Scalar;
use pgcolumnar_engine::{ColumnBounds, Piece, RowSlice, Rows};
use pgcolumnar_files::{Binding, Format, InputFile, ParquetFile, Part, RowGroup};
use pgcolumnar_format::{ColumnKind, InputColumn};
use pgrx::pg_sys::{self, ScanState};

use super::path_of;
use crate::compat;
use crate::files::column::Attribute;
use crate::files::dataset::Dataset;
use crate::files::{OrReport, Scratch};
use crate::planner::nodes::{Expression, expression_list};

#[derive(Clone, Copy, Default)]
pub struct FileCounts {
    pub read: u64,
    pub skipped: u64,
}

pub struct FileScan {
    dataset: Dataset,
    /// The values of the system columns, which come first.
    system: Vec<i64>,
    shared: Rc<(Vec<Attribute>, Scratch)>,
    current: Option<(Arc<ParquetFile>, Arc<[Binding]>)>,
    row_groups: Range<usize>,
    pub counts: FileCounts,
}

impl FileScan {
    /// `conditions` are all those of the scan, in their order.
    ///
    /// # Safety
    /// `state` is an initialized scan of a Parquet table that has the attributes, which ascend. The current
    /// memory context outlives this and its pieces.
    pub unsafe fn new(state: *mut ScanState, numbers: &[i16], conditions: &[Expression]) -> Self {
        // SAFETY: by the caller's promise.
        let (oid, (dataset, skipped)) = unsafe {
            (
                (*(*state).ss_currentRelation).rd_id,
                open_dataset(state, &|number| numbers.contains(&number), conditions),
            )
        };
        // A row has no number, and nothing that is planned for this scan reads it.
        let value = |&number: &i16| {
            if i32::from(number) == pg_sys::TableOidAttributeNumber { oid.to_u32() as i32 } else { 0 }
        };
        Self {
            system: numbers.iter().filter(|&&number| number < 0).map(|number| value(number).into()).collect(),
            shared: Rc::new((dataset.attributes.clone(), Scratch::new())),
            dataset,
            current: None,
            row_groups: 0..0,
            counts: FileCounts { read: 0, skipped: skipped as u64 },
        }
    }

    pub fn estimate_row_count(&mut self) -> f64 {
        self.dataset.estimate_row_count()
    }

    pub fn next_piece(&mut self) -> Option<Piece> {
        loop {
            if let Some((index, (file, bindings))) = self.row_groups.next().zip(self.current.as_ref()) {
                let rows = RowGroup::new(file, index, bindings);
                return Some(Piece::RowGroup(Box::new(FileRowGroup {
                    rows,
                    part: None,
                    shared: self.shared.clone(),
                })));
            }
            self.current = None;
            let (file, bindings) = self.shared.1.run(|| self.dataset.next_queried_file())?;
            let InputFile::Parquet(file) = file else { unreachable!("the dataset is of Parquet files") };
            let system =
                self.system.iter().map(|&word| Binding::Constant(ColumnKind::Integer, Scalar::Word(word)));
            self.row_groups = 0..file.row_group_count();
            self.current = Some((file, system.chain(bindings).collect()));
            self.counts.read += 1;
        }
    }
}

struct FileRowGroup {
    rows: RowGroup,
    /// Set while a column needs its type's input function.
    part: Option<Box<dyn Part>>,
    shared: Rc<(Vec<Attribute>, Scratch)>,
}

impl pgcolumnar_engine::RowGroup for FileRowGroup {
    fn row_count(&self) -> usize {
        self.rows.row_count()
    }

    fn size_bytes(&self) -> u64 {
        self.rows.size_bytes()
    }

    fn bounds(&self, column: usize) -> ColumnBounds {
        self.rows.bounds(column)
    }

    fn next_slice(&mut self) -> Option<RowSlice> {
        if self.rows.is_direct() {
            return self.rows.next_encoded().map(RowSlice::Encoded);
        }
        let batch = loop {
            match self.part.as_mut().and_then(|part| part.next_batch().or_report()) {
                Some(batch) => break batch,
                None => self.part = Some(self.rows.next_part()?),
            }
        };
        let (attributes, scratch) = &*self.shared;
        let system_count = batch.columns.len() - attributes.len();
        let stored = |(index, column): (usize, InputColumn)| match column {
            InputColumn::Stored(values) => values,
            texts => scratch.run(|| attributes[index - system_count].stored_values(texts)),
        };
        let columns = batch.columns.into_iter().enumerate().map(stored).collect();
        Some(RowSlice::Plain(Rows { row_count: batch.row_count, columns }))
    }
}

/// The files of a scan whose folders do not contradict its conditions, and the count of the others.
///
/// # Safety
/// `state` is an initialized scan of a Parquet table, and `conditions` are its own, in their order.
pub(super) unsafe fn open_dataset(
    state: *mut ScanState,
    is_needed: &dyn Fn(i16) -> bool,
    conditions: &[Expression],
) -> (Dataset, usize) {
    // SAFETY: by the caller's promise. What is evaluated reads no column.
    unsafe {
        let relation = &*(*state).ss_currentRelation;
        let attributes = Attribute::chosen(compat::storage::attributes(relation.rd_att), is_needed);
        let mut dataset = Dataset::new(&path_of(relation.rd_id), Format::Parquet, attributes).or_report();
        if conditions.is_empty() || !crate::api::settings::ENABLE_QUAL_PUSHDOWN.get() {
            return (dataset, 0);
        }
        let scratch = Scratch::new();
        let skipped = dataset.prune(|keys| {
            scratch.run(|| {
                let decided = expression_list(&decided_conditions(conditions, keys));
                pg_sys::ExecQual(
                    pg_sys::ExecInitQual(decided, std::ptr::null_mut()),
                    (*state).ps.ps_ExprContext,
                )
            })
        });
        (dataset, skipped)
    }
}

/// The conditions that read only partition keys, with their values put in. One overtakes another only if it is
/// leakproof.
fn decided_conditions(conditions: &[Expression], keys: &[(&Attribute, Scalar)]) -> Vec<Expression> {
    let key = |number: i16| keys.iter().find(|(attribute, _)| attribute.index as i16 + 1 == number);
    let constant = |(attribute, value): &(&Attribute, Scalar)| {
        let (mut length, mut is_by_value) = (0, false);
        let (datum, is_null) = (attribute.stored.datum(value.as_value()), *value == Scalar::Null);
        // SAFETY: the Datum is of the type.
        unsafe {
            pg_sys::get_typlenbyval(attribute.type_oid, &mut length, &mut is_by_value);
            let Attribute { type_oid, modifier, collation, .. } = **attribute;
            Expression::new(pg_sys::makeConst(
                type_oid,
                modifier,
                collation,
                length.into(),
                datum,
                is_null,
                is_by_value,
            ))
        }
    };
    let mut decided = Vec::new();
    for (position, &condition) in conditions.iter().enumerate() {
        if condition.fusion_obstacle().is_none()
            && condition.attribute_numbers().into_iter().all(|number| key(number).is_some())
            // SAFETY: the condition is an expression.
            && (decided.len() == position || !unsafe { pg_sys::contain_leaked_vars(condition.as_ptr()) })
        {
            decided
                .push(condition.replace(&mut |part| key(part.cast::<pg_sys::Var>()?.varattno).map(constant)));
        }
    }
    decided
}
