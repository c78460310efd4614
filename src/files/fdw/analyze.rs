//! ANALYZE of a foreign table. As for heap it samples in two stages: stretches of rows, then rows among those.

use std::ffi::c_int;
use std::hash::BuildHasher;

use pgcolumnar_files::{Format, ParquetFile};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, HeapTuple, Relation};

use super::path_of;
use super::plan::page_count;
use crate::executor::in_context;
use crate::files::batches::Batches;
use crate::files::column::Attribute;
use crate::files::dataset::Dataset;
use crate::files::{OrReport, Scratch, check_interrupts};

/// How many rows are decoded for each that is wanted.
const OVERSAMPLING: f64 = 100.0;

#[pg_guard]
pub unsafe extern "C-unwind" fn prepare(
    relation: Relation,
    sampler: *mut pg_sys::AcquireSampleRowsFunc,
    pages: *mut pg_sys::BlockNumber,
) -> bool {
    // SAFETY: ANALYZE passes an open relation, and places for the results.
    unsafe {
        *pages = page_count(
            Dataset::new(&path_of((*relation).rd_id), Format::Parquet, Vec::new()).or_report().size_bytes(),
        );
        *sampler = Some(sample);
    }
    true
}

#[pg_guard]
unsafe extern "C-unwind" fn sample(
    relation: Relation,
    _level: c_int,
    rows: *mut HeapTuple,
    wanted_count: c_int,
    total_count: *mut f64,
    dead_count: *mut f64,
) -> c_int {
    // SAFETY: ANALYZE passes an open relation, room for the wanted rows, and places for the counts.
    unsafe {
        let (descriptor, home, wanted_count) =
            ((*relation).rd_att, pg_sys::CurrentMemoryContext, wanted_count as u64);
        let attributes = Attribute::all(descriptor);
        let dataset =
            Dataset::new(&path_of((*relation).rd_id), Format::Parquet, attributes.clone()).or_report();
        let row_counts = dataset
            .entries()
            .inspect(|_| check_interrupts())
            .map(|entry| ParquetFile::open(&entry.path).or_report().row_count());
        (*total_count, *dead_count) = (row_counts.sum::<u64>() as f64, 0.0);

        // Evenly spaced, from the first on.
        let (share, mut due) = (OVERSAMPLING * wanted_count as f64 / *total_count, 1.0);
        let parts = dataset.into_parts().filter(|_| {
            let is_taken = due >= 1.0;
            due += share - f64::from(is_taken);
            is_taken
        });
        let column_count = (*descriptor).natts as usize;
        let (mut datums, mut nulls) = (vec![pg_sys::Datum::null(); column_count], vec![true; column_count]);
        let (random, scratch, mut seen_count) = (std::hash::RandomState::new(), Scratch::new(), 0_u64);
        for batch in Batches::parallel(parts) {
            for row in 0..batch.row_count {
                seen_count += 1;
                let place = if seen_count <= wanted_count {
                    seen_count - 1
                } else {
                    random.hash_one(seen_count) % seen_count
                };
                if place >= wanted_count {
                    continue;
                }
                if seen_count > wanted_count {
                    pg_sys::heap_freetuple(*rows.add(place as usize));
                }
                *rows.add(place as usize) = scratch.run(|| {
                    for (attribute, column) in attributes.iter().zip(&batch.columns) {
                        (datums[attribute.index], nulls[attribute.index]) = attribute.datum(column, row);
                    }
                    in_context(home, || {
                        pg_sys::heap_form_tuple(descriptor, datums.as_mut_ptr(), nulls.as_mut_ptr())
                    })
                });
            }
        }
        seen_count.min(wanted_count) as c_int
    }
}
