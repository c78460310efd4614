//! Statistics for the columns that ANALYZE has not seen: those of a table that has just been loaded, and of
//! a partitioned table, which autovacuum never analyzes. PostgreSQL would assume 200 distinct values.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum, Oid, PlannerInfo, RangeTblEntry};

use super::cost;
use super::expr::logical_type;
use super::nodes::items;
use crate::storage::survey::Survey;
use crate::storage::table::Table;
use crate::storage::{is_columnar, stored_row_count};

/// How many places of a table, or of all its partitions, are looked at.
const SPAN_COUNT: usize = 8;
const HISTOGRAM_BUCKET_COUNT: usize = 32;
/// A summary is made again once the table's size has changed by this share.
const STALE_SHARE: f64 = 0.1;
const MOST_SUMMARIES: usize = 1024;
/// In a query over more relations, looking at each partition would take longer than it saves.
const MOST_RELATIONS: i32 = 64;

struct Summary {
    /// Of the tables that were looked at, at the time.
    stored_row_count: f64,
    null_share: f64,
    /// As in `pg_statistic`: if negative, a share of the rows.
    distinct: f64,
    histogram: Vec<i64>,
}

/// A table, the first of its members that is read, a column, and its type.
type ColumnId = (Oid, Oid, i16, Oid);

thread_local! {
    static SUMMARIES: RefCell<HashMap<ColumnId, Rc<Summary>>> = RefCell::default();
}

/// Returns whether it has filled in `statistics`.
///
/// # Safety
/// The arguments are those of a call of `get_relation_stats_hook`.
pub unsafe fn supply(
    root: *mut PlannerInfo,
    entry: &RangeTblEntry,
    number: i16,
    statistics: &mut pg_sys::VariableStatData,
) -> bool {
    // SAFETY: by the caller's promise. A snapshot keeps the table's pages from being reused.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::STATRELATTINH as _;
        if entry.rtekind != pg_sys::RTEKind::RTE_RELATION
            || number <= 0
            || !entry.inh && (*root).simple_rel_array_size > MOST_RELATIONS
            || pg_sys::SearchSysCacheExists(
                cache,
                entry.relid.into(),
                number.into(),
                entry.inh.into(),
                Datum::null(),
            )
            || !pg_sys::ActiveSnapshotSet()
        {
            return false;
        }
        let members = members(root, entry);
        let step = members.len().div_ceil(SPAN_COUNT).max(1);
        let open = |&oid: &Oid| pg_sys::relation_open(oid, pg_sys::NoLock as _);
        let relations: Vec<_> = members.iter().step_by(step).map(open).collect();
        let tables: Vec<_> = relations
            .iter()
            .filter(|&&relation| is_columnar(relation))
            .map(|&relation| Table::new(relation))
            .collect();
        let summary = (!tables.is_empty()).then(|| summary(entry, number, &tables, step)).flatten();
        relations.into_iter().for_each(|relation| pg_sys::relation_close(relation, pg_sys::NoLock as _));
        let Some((type_oid, summary)) = summary else { return false };
        statistics.statsTuple = summary.to_tuple(type_oid);
        statistics.freefunc = Some(free_tuple);
        true
    }
}

/// The table, or those of its partitions that the query reads. The planner has locked them.
///
/// # Safety
/// `entry` is of the query that `root` plans.
unsafe fn members(root: *mut PlannerInfo, entry: &RangeTblEntry) -> Vec<Oid> {
    if !entry.inh {
        return vec![entry.relid];
    }
    // SAFETY: by the caller's promise. A parent's link comes before those of its own children.
    unsafe {
        let entry_of = |index: pg_sys::Index| &**(*root).simple_rte_array.add(index as usize);
        let (mut parents, mut leaves) = (vec![entry], Vec::new());
        for &link in items::<pg_sys::AppendRelInfo>((*root).append_rel_list) {
            if parents.iter().rev().any(|&parent| std::ptr::eq(parent, entry_of((*link).parent_relid))) {
                let child = entry_of((*link).child_relid);
                if child.inh { parents.push(child) } else { leaves.push(child.relid) }
            }
        }
        leaves
    }
}

/// Each of `tables` stands for `weight` members of the queried one.
///
/// # Safety
/// `entry` has the column, and `tables` are open members of it.
unsafe fn summary(
    entry: &RangeTblEntry,
    number: i16,
    tables: &[Table],
    weight: usize,
) -> Option<(Oid, Rc<Summary>)> {
    let stored_row_count = tables.iter().map(|&table| stored_row_count(table)).sum::<u64>() as f64;
    if !cost::repays_setup(stored_row_count) {
        return None;
    }
    // SAFETY: by the caller's promise.
    let type_oid = unsafe { pg_sys::get_atttype(entry.relid, number) };
    let id = (entry.relid, tables[0].oid(), number, type_oid);
    let is_fresh = |known: &Rc<Summary>| {
        (known.stored_row_count - stored_row_count).abs() <= stored_row_count * STALE_SHARE
    };
    if let Some(known) = SUMMARIES.with_borrow(|summaries| summaries.get(&id).cloned()).filter(is_fresh) {
        return Some((type_oid, known));
    }

    let mut survey = Survey::default();
    for &table in tables {
        // SAFETY: by the caller's promise. A partition has its parent's columns, by name.
        let number =
            unsafe { pg_sys::get_attnum(table.oid(), pg_sys::get_attname(entry.relid, number, false)) };
        survey.add(table, usize::try_from(number - 1).ok()?, (SPAN_COUNT / tables.len()) as u64);
    }
    if survey.is_empty() {
        return None;
    }
    let row_count = stored_row_count * weight as f64;
    let distinct_count = survey.distinct_count(row_count);
    let summary = Rc::new(Summary {
        stored_row_count,
        null_share: survey.null_share(),
        distinct: if distinct_count > row_count / 10.0 {
            -distinct_count / row_count
        } else {
            distinct_count
        },
        histogram: if logical_type(type_oid, -1).is_ordered_word() { histogram(survey) } else { Vec::new() },
    });
    SUMMARIES.with_borrow_mut(|summaries| {
        if summaries.len() >= MOST_SUMMARIES {
            summaries.clear();
        }
        summaries.insert(id, Rc::clone(&summary));
    });
    Some((type_oid, summary))
}

fn histogram(survey: Survey) -> Vec<i64> {
    let ends = survey.range().map(<[i64; 2]>::from);
    let mut words = survey.words;
    words.extend(ends.into_iter().flatten());
    words.sort_unstable();
    if words.first() == words.last() {
        return Vec::new();
    }
    (0..=HISTOGRAM_BUCKET_COUNT)
        .map(|bound| words[bound * (words.len() - 1) / HISTOGRAM_BUCKET_COUNT])
        .collect()
}

impl Summary {
    /// A row of `pg_statistic`.
    ///
    /// # Safety
    /// The summary is of a column of this type.
    unsafe fn to_tuple(&self, type_oid: Oid) -> pg_sys::HeapTuple {
        const COLUMN_COUNT: usize = pg_sys::Natts_pg_statistic as usize;
        let (mut values, mut nulls) = ([Datum::null(); COLUMN_COUNT], [false; COLUMN_COUNT]);
        nulls[pg_sys::Anum_pg_statistic_stanumbers1 as usize - 1..].fill(true);
        let mut set = |number: u32, value: Datum| {
            (values[number as usize - 1], nulls[number as usize - 1]) = (value, false)
        };
        set(pg_sys::Anum_pg_statistic_stanullfrac, (self.null_share as f32).to_bits().into());
        set(pg_sys::Anum_pg_statistic_stadistinct, (self.distinct as f32).to_bits().into());
        // SAFETY: by the caller's promise, the histogram holds values of the type, which is passed by value.
        unsafe {
            if !self.histogram.is_empty() {
                let ty = &*pg_sys::lookup_type_cache(type_oid, pg_sys::TYPECACHE_LT_OPR as _);
                let mut bounds: Vec<_> = self.histogram.iter().map(|&word| Datum::from(word)).collect();
                let (start, count) = (bounds.as_mut_ptr(), bounds.len() as _);
                let array =
                    pg_sys::construct_array(start, count, type_oid, ty.typlen.into(), true, ty.typalign);
                set(pg_sys::Anum_pg_statistic_stakind1, pg_sys::STATISTIC_KIND_HISTOGRAM.into());
                set(pg_sys::Anum_pg_statistic_staop1, ty.lt_opr.into());
                set(pg_sys::Anum_pg_statistic_stavalues1, array.into());
            }
            let catalog = pg_sys::table_open(pg_sys::StatisticRelationId, pg_sys::AccessShareLock as _);
            let tuple = pg_sys::heap_form_tuple((*catalog).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::table_close(catalog, pg_sys::AccessShareLock as _);
            tuple
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn free_tuple(tuple: pg_sys::HeapTuple) {
    // SAFETY: `to_tuple` made it.
    unsafe { pg_sys::heap_freetuple(tuple) }
}
