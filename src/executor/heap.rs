//! Reads a heap table for the engine a page at a time, in place of the Seq Scan that the plan has.
//!
//! PostgreSQL pins each page and finds its visible tuples. Only the needed attributes are then taken from
//! them, a column at a time, and the engine evaluates the scan's conditions.

use pgcolumnar_engine::Rows;
use pgcolumnar_engine::cpu::{CACHE_LINE_BYTES, prefetch};
use pgcolumnar_engine::vector::EvalError;
use pgcolumnar_format::{ColumnBuffer, Value};
use pgrx::pg_sys::{self, Datum, HeapTupleHeaderData, ScanDirection, ScanState};

use super::context::in_context;
use super::source::{has_room, push};
use crate::compat;
use crate::errors::engine::report;
use crate::storage::PAGE_SIZE;
use crate::storage::values::{ColumnType, missing_value};

pub struct HeapRows {
    state: *mut ScanState,
    /// Every attribute up to the last that is needed.
    attributes: Vec<Attribute>,
    last_buffer: pg_sys::Buffer,
    tuples: Vec<Tuple>,
    is_finished: bool,
}

struct Attribute {
    ty: ColumnType,
    /// As in `pg_attribute`.
    length: i16,
    is_by_value: bool,
    alignment: usize,
    is_needed: bool,
}

/// A tuple that is being taken apart.
struct Tuple {
    header: *const HeapTupleHeaderData,
    /// Where the previous attribute ends.
    position: *const u8,
}

impl HeapRows {
    /// Whether the scan's rows can be read this way, and are best read so.
    ///
    /// # Safety
    /// `state` is an initialized Seq Scan.
    pub unsafe fn suits(state: *mut ScanState, numbers: &[i16]) -> bool {
        // SAFETY: by the caller's promise. Whoever reads a table may read its TOAST table.
        unsafe {
            let (relation, estate) = ((*state).ss_currentRelation, &*(*state).ps.state);
            let has_toasted_values = || {
                let (oid, mode) = ((*(*relation).rd_rel).reltoastrelid, pg_sys::AccessShareLock as _);
                oid != pg_sys::InvalidOid && {
                    let toast = pg_sys::table_open(oid, mode);
                    let block_count =
                        pg_sys::RelationGetNumberOfBlocksInFork(toast, pg_sys::ForkNumber::MAIN_FORKNUM);
                    pg_sys::table_close(toast, mode);
                    block_count > 0
                }
            };
            let attributes = compat::storage::attributes((*relation).rd_att);
            let is_long = |&number: &i16| attributes[number as usize - 1].attlen < 0;
            (*relation).rd_tableam == pg_sys::GetHeapamTableAmRoutine()
                && (*estate.es_snapshot).snapshot_type == pg_sys::SnapshotType::SNAPSHOT_MVCC
                && numbers.iter().all(|&number| number > 0)
                // One page can point to more large values than a piece holds.
                && !(numbers.iter().any(is_long) && has_toasted_values())
        }
    }

    /// # Safety
    /// `state` [`suits`](Self::suits) the ascending attribute `numbers`, and outlives this.
    pub unsafe fn new(state: *mut ScanState, numbers: &[i16]) -> Self {
        // SAFETY: by the caller's promise.
        let all = unsafe { compat::storage::attributes((*(*state).ss_currentRelation).rd_att) };
        let attribute = |attribute: &pg_sys::FormData_pg_attribute| Attribute {
            ty: ColumnType::of(attribute),
            length: attribute.attlen,
            is_by_value: attribute.attbyval,
            alignment: match attribute.attalign as u8 {
                pg_sys::TYPALIGN_DOUBLE => pg_sys::ALIGNOF_DOUBLE as usize,
                pg_sys::TYPALIGN_INT => pg_sys::ALIGNOF_INT as usize,
                pg_sys::TYPALIGN_SHORT => pg_sys::ALIGNOF_SHORT as usize,
                _ => 1,
            },
            is_needed: numbers.contains(&attribute.attnum),
        };
        let attributes =
            all[..numbers.last().map_or(0, |&last| last as usize)].iter().map(attribute).collect();
        Self { state, attributes, last_buffer: 0, tuples: Vec::new(), is_finished: false }
    }

    pub fn next_rows(&mut self) -> Option<Rows> {
        let needed = self.attributes.iter().filter(|attribute| attribute.is_needed);
        let mut rows = Rows {
            row_count: 0,
            columns: needed.map(|attribute| ColumnBuffer::new(attribute.ty.kind())).collect(),
        };
        // SAFETY: by `new`'s contract. A plan runs in its query's memory.
        in_context(unsafe { (*(*self.state).ps.state).es_query_cxt }, || {
            while has_room(&rows) && self.next_page() {
                self.take_apart(&mut rows);
            }
        });
        (rows.row_count > 0).then_some(rows)
    }

    /// Moves to the next page that has visible tuples, which stays pinned until the next call.
    fn next_page(&mut self) -> bool {
        self.tuples.clear();
        if self.is_finished {
            return false;
        }
        // SAFETY: by `new`'s contract. The node rescans and ends the scan as its own. Under an MVCC snapshot
        // a heap scan lists its page's visible tuples, which a pin keeps in place.
        unsafe {
            let state = &mut *self.state;
            if state.ss_currentScanDesc.is_null() {
                let snapshot = (*state.ps.state).es_snapshot;
                state.ss_currentScanDesc =
                    compat::planner::begin_table_scan(state.ss_currentRelation, snapshot);
            }
            self.is_finished =
                pg_sys::heap_getnext(state.ss_currentScanDesc, ScanDirection::ForwardScanDirection).is_null();
            if self.is_finished {
                return false;
            }
            let scan = &mut *state.ss_currentScanDesc.cast::<pg_sys::HeapScanDescData>();
            let page = pg_sys::BufferGetPage(scan.rs_cbuf).cast::<pg_sys::PageHeaderData>();
            // Neighbouring blocks tend to be neighbours in the pool, and tuples are met against the order of
            // their addresses, which the processor's own prefetching does not follow.
            let follows = std::mem::replace(&mut self.last_buffer, scan.rs_cbuf) + 1 == scan.rs_cbuf;
            let coming = page.wrapping_byte_add(if follows { PAGE_SIZE } else { 0 });
            (0..PAGE_SIZE)
                .step_by(CACHE_LINE_BYTES)
                .for_each(|offset| prefetch(coming.wrapping_byte_add(offset)));
            let pointers = (&raw const (*page).pd_linp).cast::<pg_sys::ItemIdData>();
            self.tuples.extend(
                scan.rs_vistuples[scan.rs_cindex as usize..scan.rs_ntuples as usize].iter().map(|&number| {
                    let start =
                        page.cast::<u8>().add((*pointers.add(usize::from(number) - 1)).lp_off() as usize);
                    let header = start.cast::<HeapTupleHeaderData>();
                    Tuple { header, position: start.add((*header).t_hoff.into()) }
                }),
            );
            scan.rs_cindex = scan.rs_ntuples - 1;
            compat::storage::count_returned(state.ss_currentRelation, self.tuples.len() - 1);
        }
        true
    }

    fn take_apart(&mut self, rows: &mut Rows) {
        // SAFETY: the tuples are pinned, and laid out as the table's descriptor says.
        unsafe {
            let is_complete = |tuple: &Tuple| {
                (*tuple.header).t_infomask & pg_sys::HEAP_HASNULL as u16 == 0
                    && tuple.attribute_count() >= self.attributes.len()
            };
            let are_complete = self.tuples.iter().all(is_complete);
            let mut columns = rows.columns.iter_mut();
            for (index, attribute) in self.attributes.iter().enumerate() {
                let mut column = attribute.is_needed.then(|| columns.next()).flatten();
                match (&mut column, attribute.length) {
                    (Some(column), 4) if are_complete && attribute.is_by_value => {
                        let (count, mut tuples) = (self.tuples.len(), self.tuples.iter_mut());
                        let next = || Some(tuples.next()?.take(4, 4).cast::<i32>().read().into());
                        column
                            .extend_words(count, next)
                            .unwrap_or_else(|error| report(EvalError::from(error)));
                    }
                    (column, -1)
                        if are_complete && self.tuples.iter().all(|tuple| tuple.is_at_short_value()) =>
                    {
                        for tuple in &mut self.tuples {
                            let size = usize::from(*tuple.position >> 1);
                            let value = std::slice::from_raw_parts(tuple.take(1, size).add(1), size - 1);
                            column.iter_mut().for_each(|column| push(column, Value::Bytes(value)));
                        }
                    }
                    (None, length @ 1..) if are_complete => {
                        for tuple in &mut self.tuples {
                            tuple.take(attribute.alignment, length as usize);
                        }
                    }
                    _ => {
                        let descriptor = (*(*self.state).ss_currentRelation).rd_att;
                        for tuple in &mut self.tuples {
                            let is_stored = are_complete || index < tuple.attribute_count();
                            let is_null = !are_complete && (!is_stored || tuple.is_null(index));
                            let datum = if is_null { Datum::null() } else { tuple.take_datum(attribute) };
                            match &mut column {
                                Some(column) if is_stored => {
                                    attribute.ty.with_value(datum, is_null, |value| push(column, value));
                                }
                                Some(column) => missing_value(descriptor, index, |value| push(column, value)),
                                None => {}
                            }
                        }
                    }
                }
            }
        }
        rows.row_count += self.tuples.len();
    }
}

impl Tuple {
    #[inline(always)]
    fn attribute_count(&self) -> usize {
        // SAFETY: the tuple is pinned.
        usize::from(unsafe { (*self.header).t_infomask2 } & pg_sys::HEAP_NATTS_MASK as u16)
    }

    /// # Safety
    /// The tuple has the attribute.
    #[inline(always)]
    unsafe fn is_null(&self, index: usize) -> bool {
        // SAFETY: a tuple with NULLs has a bit for each of its attributes.
        unsafe {
            (*self.header).t_infomask & pg_sys::HEAP_HASNULL as u16 != 0
                && *(&raw const (*self.header).t_bits).cast::<u8>().add(index / 8) & 1 << (index % 8) == 0
        }
    }

    /// Whether the next value has a header of one byte, which holds its size, and is stored in place.
    ///
    /// # Safety
    /// The next value is a varlena.
    #[inline(always)]
    unsafe fn is_at_short_value(&self) -> bool {
        // SAFETY: by the caller's promise. Padding before a longer header is zero.
        let first_byte = unsafe { *self.position };
        first_byte & 1 == 1 && first_byte != 1
    }

    /// Steps over the next value, and returns where it starts. Tuples themselves are fully aligned.
    #[inline(always)]
    fn take(&mut self, alignment: usize, size: usize) -> *const u8 {
        let start = self.position.map_addr(|address| (address + alignment - 1) & !(alignment - 1));
        self.position = start.wrapping_add(size);
        start
    }

    /// # Safety
    /// The next value is one of `attribute`.
    #[inline(always)]
    unsafe fn take_datum(&mut self, attribute: &Attribute) -> Datum {
        // SAFETY: by the caller's promise.
        unsafe {
            if attribute.length < 0 {
                // Padding is zero, and the short header of an unaligned value never is.
                let is_packed = attribute.length == -1 && *self.position != 0;
                let start = self.take(if is_packed { 1 } else { attribute.alignment }, 0);
                self.position = start.add(if attribute.length == -1 {
                    pgrx::varsize_any(start.cast())
                } else {
                    std::ffi::CStr::from_ptr(start.cast()).count_bytes() + 1
                });
                return start.into();
            }
            let start = self.take(attribute.alignment, attribute.length as usize);
            match attribute.length {
                _ if !attribute.is_by_value => start.into(),
                1 => start.read().into(),
                2 => start.cast::<i16>().read().into(),
                4 => start.cast::<i32>().read().into(),
                _ => start.cast::<i64>().read().into(),
            }
        }
    }
}
