//! Corrections of PostgreSQL's estimates of the sizes of joins, where it is known to be far too low. A join
//! that is thought tiny becomes a build side, or the outer side of a loop.

use std::collections::BTreeMap;

use pgrx::pg_sys::{
    self, EquivalenceClass, EquivalenceMember, NodeTag, Path, PlannerInfo, RelOptInfo, RestrictInfo,
};

use crate::planner::nodes::{Expression, items, list_of, members, new_node};

/// PostgreSQL assumes that every key has a match, although a query asks for the rows without one.
const LEAST_UNMATCHED_SHARE: f64 = 0.1;

/// # Safety
/// `rel` is an anti join that returns rows of `outer`.
pub unsafe fn keep_some_unmatched_rows(rel: *mut RelOptInfo, outer: *mut RelOptInfo) {
    // SAFETY: by the caller's promise.
    unsafe {
        let least_rows = ((*outer).rows * LEAST_UNMATCHED_SHARE).round();
        if (*rel).rows < least_rows {
            (*rel).rows = least_rows;
            for &path in items::<Path>((*rel).pathlist).iter().filter(|&&path| (*path).param_info.is_null()) {
                (*path).rows = least_rows;
            }
        }
    }
}

/// An equality between two tables: one of a class of equal values, or the condition of an outer join.
struct Link {
    sides: [Expression; 2],
    class: *mut EquivalenceClass,
    condition: *mut RestrictInfo,
}

/// PostgreSQL takes the columns of a composite key for independent, and so expects more distinct keys than
/// there are rows. This declares such a key a foreign key to the smaller table, for this plan's estimates.
///
/// # Safety
/// The base relations of `root` have their sizes, and no join has been formed.
pub unsafe fn assume_foreign_keys(root: *mut PlannerInfo) {
    // SAFETY: by the caller's promise.
    unsafe {
        for (mut tables, links) in links(root) {
            if !(2..=pg_sys::INDEX_MAX_KEYS as usize).contains(&links.len()) {
                continue;
            }
            let row_count = |index: usize| (**(*root).simple_rel_array.add(index)).tuples;
            tables.sort_by(|&left, &right| row_count(left).total_cmp(&row_count(right)));
            let value_count = |link: &Link| link.sides.map(|side| distinct_count(root, side));
            let key_count: f64 = links.iter().map(value_count).map(|[left, right]| left.max(right)).product();
            if key_count <= row_count(tables[0]) {
                continue;
            }
            let key: &mut pg_sys::ForeignKeyOptInfo = new_node(NodeTag::T_ForeignKeyOptInfo);
            (key.ref_relid, key.con_relid, key.nkeys) = (tables[0] as _, tables[1] as _, links.len() as _);
            for (index, link) in links.iter().enumerate() {
                if link.class.is_null() {
                    key.rinfos[index] = list_of([link.condition]);
                    key.nmatched_rcols += 1;
                    key.nmatched_ri += 1;
                } else {
                    key.eclass[index] = link.class;
                    key.nmatched_ec += 1;
                }
            }
            (*root).fkey_list = pg_sys::lappend((*root).fkey_list, (&raw mut *key).cast());
        }
    }
}

/// # Safety
/// As for [`assume_foreign_keys`].
unsafe fn links(root: *mut PlannerInfo) -> BTreeMap<[usize; 2], Vec<Link>> {
    let mut links = BTreeMap::<_, Vec<Link>>::new();
    // SAFETY: by the caller's promise.
    unsafe {
        let only_table = |set| {
            let mut tables = members(set);
            let is_base = |&index: &usize| pg_sys::bms_is_member(index as _, (*root).all_baserels);
            tables.next().filter(|index| tables.next().is_none() && is_base(index))
        };
        for &class in
            items::<EquivalenceClass>((*root).eq_classes).iter().filter(|&&class| !(*class).ec_has_const)
        {
            let mut columns: Vec<_> = items::<EquivalenceMember>((*class).ec_members)
                .iter()
                .filter(|&&member| !(*member).em_is_child)
                .filter_map(|&member| {
                    Some((only_table((*member).em_relids)?, Expression::new((*member).em_expr)))
                })
                .collect();
            columns.sort_by_key(|column| column.0);
            columns.dedup_by_key(|column| column.0);
            for (index, left) in columns.iter().enumerate() {
                for right in &columns[index + 1..] {
                    let link = Link { sides: [left.1, right.1], class, condition: std::ptr::null_mut() };
                    links.entry([left.0, right.0]).or_default().push(link);
                }
            }
        }
        for table in members((*root).all_baserels) {
            for &condition in items::<RestrictInfo>((**(*root).simple_rel_array.add(table)).joininfo) {
                let info = &*condition;
                if info.hashjoinoperator != pg_sys::InvalidOid
                    && let (Some(left), Some(right)) =
                        (only_table(info.left_relids), only_table(info.right_relids))
                    && left == table
                    && let Ok(sides) =
                        Expression::all((*info.clause.cast::<pg_sys::OpExpr>()).args).try_into()
                {
                    let link = Link { sides, class: std::ptr::null_mut(), condition };
                    links.entry([left.min(right), left.max(right)]).or_default().push(link);
                }
            }
        }
    }
    links
}

/// # Safety
/// `value` is an expression of the query that `root` plans.
unsafe fn distinct_count(root: *mut PlannerInfo, value: Expression) -> f64 {
    let (mut statistics, mut is_default) = (pg_sys::VariableStatData::default(), false);
    // SAFETY: by the caller's promise. Statistics come with the function that releases them.
    unsafe {
        pg_sys::examine_variable(root, value.as_ptr(), 0, &mut statistics);
        let count = pg_sys::get_variable_numdistinct(&mut statistics, &mut is_default);
        if let (false, Some(release)) = (statistics.statsTuple.is_null(), statistics.freefunc) {
            pg_sys::ffi::pg_guard_ffi_boundary(|| release(statistics.statsTuple));
        }
        count
    }
}
