//! What differs among the majors in a running COPY FROM. Every function here takes a valid state.

#[cfg_attr(pg_since = "14", path = "since14.rs")]
#[cfg_attr(not(pg_since = "14"), path = "before14.rs")]
mod layout;

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use pgrx::pg_sys;

use self::layout::Options;
pub use self::layout::StateData;
use crate::load::State;

impl State {
    /// Checks INSERT privileges, and prepares a COPY in text format that reads from `read`.
    ///
    /// # Safety
    /// The relation is open and locked for writing, and has these attributes.
    pub unsafe fn begin(
        relation: pg_sys::Relation,
        attribute_indexes: &[usize],
        names: *mut pg_sys::List,
        read: pg_sys::copy_data_source_cb,
    ) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            let parse = pg_sys::make_parsestate(null_mut());
            let lock_mode = pg_sys::RowExclusiveLock as _;
            let item =
                pg_sys::addRangeTableEntryForRelation(parse, relation, lock_mode, null_mut(), false, false);
            let required = cfg_select! {
                not(pg_since = "16") => &mut *(*item).p_rte,
                _ => &mut *(*item).p_perminfo,
            };
            required.requiredPerms = pg_sys::ACL_INSERT as _;
            for &index in attribute_indexes {
                let member = index as c_int + 1 - pg_sys::FirstLowInvalidHeapAttributeNumber;
                required.insertedCols = pg_sys::bms_add_member(required.insertedCols, member);
            }
            cfg_select! {
                not(pg_since = "16") => pg_sys::ExecCheckRTPerms((*parse).p_rtable, true),
                _ => pg_sys::ExecCheckPermissions((*parse).p_rtable, (*parse).p_rteperminfos, true),
            };
            Self::new(cfg_select! {
                not(pg_since = "14") => pg_sys::BeginCopyFrom(parse, relation, null_mut(), false, read, names, null_mut()).cast(),
                _ => pg_sys::BeginCopyFrom(parse, relation, null_mut(), null_mut(), false, read, names, null_mut()),
            })
        }
    }

    pub fn options(&self) -> &Options {
        cfg_select! {
            not(pg_since = "14") => self,
            _ => &self.opts,
        }
    }

    /// `None` for a format that is neither CSV nor text.
    pub fn is_csv(self) -> Option<bool> {
        let options = self.options();
        cfg_select! {
            pg_since = "19" => match options.format {
                pg_sys::CopyFormat::COPY_FORMAT_TEXT => Some(false),
                pg_sys::CopyFormat::COPY_FORMAT_CSV => Some(true),
                _ => None,
            },
            _ => (!options.binary).then_some(options.csv_mode),
        }
    }

    pub fn default_marker(&self) -> Option<&CStr> {
        cfg_select! {
            not(pg_since = "16") => None,
            // SAFETY: the option is null or a string.
            _ => (!self.opts.default_print.is_null()).then(|| unsafe { CStr::from_ptr(self.opts.default_print) }),
        }
    }

    /// The attributes that the input lacks and that have a default, with its expression.
    pub fn defaults(self) -> Vec<(usize, *mut pg_sys::ExprState)> {
        let is_dense = cfg!(not(pg_since = "16"));
        // SAFETY: both arrays have these entries.
        let default = |position: usize| unsafe {
            let index = *self.defmap.add(position) as usize;
            (index, *self.defexprs.add(if is_dense { position } else { index }))
        };
        (0..self.num_defaults as usize).map(default).collect()
    }

    /// Calls an attribute's input function. `None` after an error that `ON_ERROR` would handle.
    ///
    /// # Safety
    /// `text` is null or a string, and the attribute is one of the COPY's.
    #[inline]
    pub unsafe fn input(self, index: usize, text: *mut c_char, modifier: i32) -> Option<pg_sys::Datum> {
        // SAFETY: by the caller's promise.
        unsafe {
            let (function, parameter) = (self.in_functions.add(index), *self.typioparams.add(index));
            #[cfg(pg_since = "17")]
            if !self.escontext.is_null() {
                let (mut datum, errors) = (pg_sys::Datum::null(), self.escontext);
                let is_valid = pg_sys::InputFunctionCallSafe(
                    function,
                    text,
                    parameter,
                    modifier,
                    errors.cast(),
                    &mut datum,
                );
                (*errors).error_occurred = false;
                return is_valid.then_some(datum);
            }
            Some(pg_sys::InputFunctionCall(function, text, parameter, modifier))
        }
    }

    /// After `parse_row`: whether `ON_ERROR` skips the row, which is then accounted for.
    pub fn skip_rejected_row(self) -> bool {
        #[cfg(pg_since = "17")]
        if self.opts.on_error == pg_sys::CopyOnErrorChoice::COPY_ON_ERROR_IGNORE
            // SAFETY: that option comes with a context for errors.
            && unsafe { self.escontext.as_mut() }.is_some_and(|errors| std::mem::take(&mut errors.error_occurred))
        {
            // SAFETY: it only stores the number.
            unsafe {
                pg_sys::pgstat_progress_update_param(
                    pg_sys::PROGRESS_COPY_TUPLES_SKIPPED as _,
                    self.num_errors as _,
                )
            };
            #[cfg(pg_since = "18")]
            if (1..self.num_errors as i64).contains(&self.opts.reject_limit) {
                let limit = self.opts.reject_limit;
                crate::errors::fail(
                    pgrx::PgSqlErrorCode::ERRCODE_INVALID_TEXT_REPRESENTATION,
                    format!("skipped more than REJECT_LIMIT ({limit}) rows due to data type incompatibility"),
                );
            }
            return true;
        }
        false
    }

    /// Makes the loop read `line` next, which is valid in the database's encoding and has its ending.
    ///
    /// # Safety
    /// The line lives until it has been read, and the loop reads nothing after it.
    #[inline(always)]
    pub unsafe fn serve(mut self, line: &[u8]) {
        let view = (line.as_ptr().cast_mut().cast(), 0, line.len() as c_int);
        cfg_select! {
            not(pg_since = "14") => (self.raw_buf, self.raw_buf_index, self.raw_buf_len) = view,
            _ => (self.input_buf, self.input_buf_index, self.input_buf_len) = view,
        }
        #[cfg(pg_since = "19")]
        {
            // That reader asks for more input before it looks at a short line.
            self.simd_enabled = false;
        }
    }
}

/// What `pg_stat_progress_copy` counts. 13 has no such view.
#[derive(Clone, Copy)]
pub enum Counter {
    RowsProcessed = 2,
    RowsExcluded = 3,
}

pub fn add_progress(_counter: Counter, _amount: i64) {
    #[cfg(pg_since = "14")]
    // SAFETY: only this backend writes its entry.
    unsafe {
        if let Some(entry) = pg_sys::MyBEEntry.as_ref() {
            let total = entry.st_progress_param[_counter as usize] + _amount;
            pg_sys::pgstat_progress_update_param(_counter as c_int, total);
        }
    }
}

/// Whether an insert computes or checks anything but that some attributes are not null.
pub fn has_row_expressions(constraints: &pg_sys::TupleConstr) -> bool {
    #[cfg(pg_since = "18")]
    if constraints.has_generated_virtual {
        return true;
    }
    constraints.num_check > 0 || constraints.has_generated_stored
}
