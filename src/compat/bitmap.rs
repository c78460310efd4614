//! Bitmap scans, whose iteration moved from the executor into the access method in 18.
//!
//! PostgreSQL passes every callback valid arguments.

use pgrx::pg_guard;
use pgrx::pg_sys::{self, TableScanDesc, TupleTableSlot};

use crate::am::scan::Scan;

cfg_select! {
    pg_since = "18" => {
        #[pg_guard]
        pub unsafe extern "C-unwind" fn next_row(
            scan: TableScanDesc,
            slot: *mut TupleTableSlot,
            recheck: *mut bool,
            lossy_pages: *mut u64,
            exact_pages: *mut u64,
        ) -> bool {
            // SAFETY: see the module. The executor has begun the iterator.
            unsafe {
                let scan = Scan::of(scan);
                while !scan.next_bitmap_row(slot) {
                    pgrx::check_for_interrupts!();
                    let mut block = pg_sys::TBMIterateResult::default();
                    if !pg_sys::tbm_iterate(&raw mut scan.base.st.rs_tbmiterator, &mut block) {
                        return false;
                    }
                    let mut offsets = [0; crate::storage::ROWS_PER_TID_BLOCK as usize];
                    let count = (!block.lossy).then(|| {
                        pg_sys::tbm_extract_page_tuple(&mut block, offsets.as_mut_ptr(), offsets.len() as u32) as usize
                    });
                    scan.enter_bitmap_block(block.blockno, count.map(|count| &offsets[..count]));
                    *recheck = block.recheck;
                    *if block.lossy { lossy_pages } else { exact_pages } += 1;
                }
                true
            }
        }

        /// From 18 on, prefetching is left to the access method.
        pub unsafe fn stop_prefetching(_plan: *mut pg_sys::PlanState) {}
    }
    _ => {
        #[pg_guard]
        pub unsafe extern "C-unwind" fn next_block(scan: TableScanDesc, block: *mut pg_sys::TBMIterateResult) -> bool {
            // SAFETY: see the module. A negative count marks a lossy block.
            unsafe {
                let offsets = usize::try_from((*block).ntuples).ok().map(|count| (*block).offsets.as_slice(count));
                Scan::of(scan).enter_bitmap_block((*block).blockno, offsets);
            }
            true
        }

        #[pg_guard]
        pub unsafe extern "C-unwind" fn next_row(
            scan: TableScanDesc,
            _block: *mut pg_sys::TBMIterateResult,
            slot: *mut TupleTableSlot,
        ) -> bool {
            // SAFETY: see the module.
            unsafe { Scan::of(scan).next_bitmap_row(slot) }
        }

        /// The executor would prefetch the blocks of TIDs from the file, and fail past its end.
        pub unsafe fn stop_prefetching(plan: *mut pg_sys::PlanState) {
            #[pg_guard]
            unsafe extern "C-unwind" fn visit(plan: *mut pg_sys::PlanState, context: *mut std::ffi::c_void) -> bool {
                // SAFETY: the tag says which node this is.
                unsafe {
                    if (*plan).type_ == pg_sys::NodeTag::T_BitmapHeapScanState {
                        let scan = &mut *plan.cast::<pg_sys::BitmapHeapScanState>();
                        if crate::storage::is_columnar(scan.ss.ss_currentRelation) {
                            scan.prefetch_maximum = 0;
                        }
                    }
                    pg_sys::planstate_tree_walker(plan, Some(visit), context)
                }
            }
            // SAFETY: see the module.
            unsafe { visit(plan, std::ptr::null_mut()) };
        }
    }
}
