//! What EXPLAIN shows of a native step.

use std::ffi::{CStr, CString};
use std::ptr;

use pgrx::pg_sys::{self, CustomScan, CustomScanState, ExplainState, List};

use super::callbacks::kept_of;
use super::counters::Counters;
use crate::compat;
use crate::planner::aggregate_call::{AggregateCall, describe};
use crate::planner::join::HashJoin;
use crate::planner::nodes::{Expression, items, list_of};
use crate::planner::step::{Conditions, Grouping, Step, TopN};

/// # Safety
/// The arguments are those of an `ExplainCustomScan` call for a native step.
pub unsafe fn explain(
    state: *mut CustomScanState,
    counters: &Counters,
    ancestors: *mut List,
    output: *mut ExplainState,
) {
    // SAFETY: by the caller's promise.
    unsafe {
        let plan = (*state).ss.ps.plan;
        let custom = &*plan.cast::<CustomScan>();
        let step = Step::of_plan(plan);
        let table_count =
            items::<std::ffi::c_char>((*output).rtable_names).iter().filter(|name| !name.is_null()).count();
        let printer = Printer {
            output,
            context: pg_sys::set_deparse_context_plan((*output).deparse_cxt, plan, ancestors),
            names_tables: (*output).verbose || (step.is_some() && table_count > 1),
        };
        let conditions = Conditions::of_plan(custom);
        let reads_files = (*state).ss.ss_currentRelation.as_ref().is_some_and(|own| own.rd_tableam.is_null());
        let mut reasons = Vec::new();
        match &step {
            None => {
                if reads_files {
                    crate::files::fdw::explain_path((*state).ss.ss_currentRelation, output);
                }
                printer.columns(state, &conditions);
                reasons.extend(conditions.residual.iter().filter_map(|condition| condition.obstacle()));
                let notes = Expression::all(custom.custom_private).iter().filter_map(Expression::as_note);
                reasons.extend(notes.map(|note| note.to_string_lossy().into_owned()));
            }
            Some(Step::Aggregate(grouping)) => reasons.extend(printer.grouping(grouping)),
            Some(Step::TopN(top)) => reasons.extend(printer.top_n(top)),
            Some(Step::Join(join)) => reasons.extend(printer.join(join)),
        }
        printer.conjunction(c"Native Filter", &conditions.native);
        reasons.dedup();
        printer.list(c"Not Native", reasons.into_iter().map(String::into_bytes));
        if (*output).analyze {
            printer.counters(counters, step.is_none(), reads_files);
            if let Some(row_count) = kept_of(state).row_count() {
                printer.count(c"Rows Kept for Rescans", row_count as u64);
            }
        }
    }
}

/// In the server's encoding, which need not be UTF-8.
type Text = Vec<u8>;

struct Printer {
    output: *mut ExplainState,
    context: *mut List,
    names_tables: bool,
}

impl Printer {
    /// # Safety
    /// `state` is a columnar scan.
    unsafe fn columns(&self, state: *mut CustomScanState, conditions: &Conditions) {
        // SAFETY: by the caller's promise.
        unsafe {
            let (descriptor, plan) = ((*(*state).ss.ss_currentRelation).rd_att, &*(*state).ss.ps.plan);
            let read =
                Expression::list(&[Expression::new(plan.targetlist), Expression::list(&conditions.all())]);
            let numbers = read.attribute_numbers();
            let names = compat::storage::attributes(descriptor)
                .iter()
                .filter(|attribute| {
                    !attribute.attisdropped && (numbers.contains(&attribute.attnum) || numbers.contains(&0))
                })
                .map(|attribute| owned(pg_sys::quote_identifier(attribute.attname.data.as_ptr())));
            self.list(c"Columns", names);
        }
    }

    /// Returns what PostgreSQL evaluates for the step.
    fn grouping(&self, grouping: &Grouping) -> Vec<String> {
        let keys: Vec<_> = grouping.keys.iter().map(|&key| self.text(key)).collect();
        if grouping.sets.is_empty() {
            self.list(c"Group Key", keys.clone());
        }
        let set = |set: &Vec<usize>| {
            [b"(", &set.iter().map(|&key| &*keys[key]).collect::<Vec<_>>().join(&b", "[..])[..], b")"]
                .concat()
        };
        self.list(c"Grouping Sets", grouping.sets.iter().map(set));
        self.list(c"Aggregates", grouping.aggregates.iter().map(|&aggregate| self.text(aggregate)));
        let mut obstacles: Vec<_> = grouping.keys.iter().filter_map(|key| key.obstacle()).collect();
        for aggregate in &grouping.aggregates {
            let Ok(call) = AggregateCall::of(*aggregate) else { continue };
            obstacles.extend(aggregate.cast().filter(|_| call.is_collected()).map(describe));
            obstacles.extend(call.inputs().filter_map(Expression::obstacle));
        }
        obstacles
    }

    /// Returns what PostgreSQL evaluates for the step.
    fn top_n(&self, top: &TopN) -> Vec<String> {
        let keys = top.keys.iter().enumerate().filter_map(|(index, &key)| {
            let order = top.order(index)?;
            let direction = if order.is_descending { " DESC" } else { "" };
            let nulls = match (order.is_descending, order.nulls_first) {
                (false, true) => " NULLS FIRST",
                (true, false) => " NULLS LAST",
                _ => "",
            };
            Some([&self.text(key), direction.as_bytes(), nulls.as_bytes()].concat())
        });
        self.list(c"Group Key", top.groups.iter().map(|&key| self.text(key)));
        self.list(c"Sort Key", keys);
        for (label, bound) in [(c"Limit", top.count), (c"Offset", top.offset)] {
            let text = |bound: Expression| {
                bound.as_integer().map_or_else(|| self.text(bound), |number| number.to_string().into_bytes())
            };
            self.list(label, bound.non_null().map(text));
        }
        top.groups.iter().chain(&top.keys).filter_map(|key| key.obstacle()).collect()
    }

    /// Returns what PostgreSQL evaluates for the step.
    fn join(&self, join: &HashJoin) -> Vec<String> {
        self.property(c"Join Type", join.kind_name());
        let equality = |&[probe, build]: &[Expression; 2]| {
            [b"(", &self.text(probe)[..], b" = ", &self.text(build), b")"].concat()
        };
        self.list(c"Hash Keys", join.keys.iter().map(equality));
        self.conjunction(c"Join Filter", &join.conditions);
        join.expressions().into_iter().filter_map(Expression::obstacle).collect()
    }

    fn conjunction(&self, label: &CStr, conditions: &[Expression]) {
        self.list(label, Expression::conjunction(conditions).non_null().map(|all| self.text(all)));
    }

    fn property(&self, label: &CStr, value: &str) {
        let value = CString::new(value).unwrap_or_default();
        // SAFETY: `explain` was given the state.
        unsafe { pg_sys::ExplainPropertyText(label.as_ptr(), value.as_ptr(), self.output) };
    }

    fn count(&self, label: &CStr, count: u64) {
        // SAFETY: `explain` was given the state.
        unsafe { pg_sys::ExplainPropertyInteger(label.as_ptr(), ptr::null(), count as i64, self.output) };
    }

    fn counters(&self, counters: &Counters, is_scan: bool, reads_files: bool) {
        // SAFETY: `explain` was given the state.
        let is_text = unsafe { (*self.output).format } == pg_sys::ExplainFormat::EXPLAIN_FORMAT_TEXT;
        if reads_files {
            self.count(c"Files Read", counters.files.read);
            self.count(c"Files Skipped by Folder", counters.files.skipped);
        }
        for (index, (label, count)) in counters.scan_counts().enumerate() {
            if is_scan && (count > 0 || index == 0 || !is_text) {
                let for_files =
                    || label.to_string_lossy().replace("Chunk", "Row").replace("Bytes Read", "Column Bytes");
                self.count(
                    reads_files.then(|| CString::new(for_files()).ok()).flatten().as_deref().unwrap_or(label),
                    count,
                );
            }
        }
        if !counters.join.method.is_empty() {
            self.property(c"Look-up", counters.join.method);
            self.count(c"Table Bytes", counters.join.memory_bytes);
        }
        if counters.join.partition_count > 0 {
            self.count(c"Partitions", counters.join.partition_count);
        }
        if counters.thread_count > 0 {
            self.count(c"Threads", counters.thread_count as u64);
            let milliseconds = counters.task_time.as_secs_f64() * 1e3;
            // SAFETY: as above.
            unsafe {
                if (*self.output).timing {
                    pg_sys::ExplainPropertyFloat(
                        c"Task Time".as_ptr(),
                        c"ms".as_ptr(),
                        milliseconds,
                        3,
                        self.output,
                    );
                }
            }
        }
        if counters.spilled_bytes > 0 {
            self.count(c"Bytes Spilled", counters.spilled_bytes);
        }
    }

    fn text(&self, expression: Expression) -> Text {
        // SAFETY: the expression is of the plan that the context is for.
        unsafe {
            owned(pg_sys::deparse_expression(expression.as_ptr(), self.context, self.names_tables, false))
        }
    }

    /// Prints nothing for an empty list.
    fn list(&self, label: &CStr, items: impl IntoIterator<Item = Text>) {
        let items: Vec<CString> = items.into_iter().filter_map(|item| CString::new(item).ok()).collect();
        if !items.is_empty() {
            let list = list_of(items.iter().map(|item| item.as_ptr().cast_mut()));
            // SAFETY: the strings outlive the call, which only reads them.
            unsafe { pg_sys::ExplainPropertyList(label.as_ptr(), list, self.output) };
        }
    }
}

/// # Safety
/// `text` is a C string.
unsafe fn owned(text: *const std::ffi::c_char) -> Text {
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_bytes().to_vec()
}
