//! Fuses the scans of tables, and the Append above partitions.

use std::ptr;

use pgcolumnar_engine::Plan;
use pgcolumnar_engine::expr::Expr;
use pgcolumnar_engine::vector::LogicalType;
use pgcolumnar_format::ColumnKind;
use pgrx::pg_sys::{self, AppendState, ScanState};

use super::tally::RowCount;
use super::{Fuser, PlanNode, Stream, retyped};
use crate::executor::callbacks::{Shared, kept_of};
use crate::executor::fallback::Fallback;
use crate::executor::heap::HeapRows;
use crate::executor::host::Host;
use crate::executor::kept::Lookup;
use crate::executor::source::{ROW_NUMBER, Source, TABLE_OID, Tables};
use crate::files::fdw::FileScan;
use crate::planner::expr::{Role, logical_type};
use crate::planner::nodes::{Expression, allocated};
use crate::planner::step::StepKind;
use crate::storage::table::Table;
use crate::storage::values::ColumnType;
use crate::{compat, storage};

impl PlanNode {
    /// Whether this columnar scan is of a foreign table.
    fn reads_files(self) -> bool {
        // SAFETY: the caller checked that it is a scan.
        unsafe { (*(*self.0.cast::<ScanState>()).ss_currentRelation).rd_tableam.is_null() }
    }
}

impl Fuser {
    /// At least `columns` of the rows that pass `conditions`, from columnar scans of one shape.
    pub(super) fn scan(
        &mut self,
        nodes: &[PlanNode],
        columns: &[i16],
        conditions: &[Expression],
        shared: Option<&Shared>,
    ) -> Stream {
        let mut numbers = [columns, &Expression::list(conditions).attribute_numbers()].concat();
        numbers.sort_unstable();
        numbers.dedup();
        // SAFETY: the nodes are scans of columnar tables.
        let table = |node: &PlanNode| unsafe { Table::new((*node.0.cast::<ScanState>()).ss_currentRelation) };
        let attribute = |number: i16| &table(&nodes[0]).attributes()[number as usize - 1];
        let column_type = |&number: &i16| match number {
            ROW_NUMBER => LogicalType::Int64,
            TABLE_OID => logical_type(pg_sys::OIDOID, -1),
            _ => logical_type(attribute(number).atttypid, attribute(number).atttypmod),
        };
        let mut stream = self.source(Source::Empty, numbers.iter().map(column_type).collect(), 0.0);
        stream.numbers = numbers.clone();
        let translated: Vec<_> =
            conditions.iter().map(|&part| self.translate_as(Role::ScanCondition, part, &stream)).collect();

        // SAFETY: the node has the attributes, and the run's memory is current.
        let files =
            |node: PlanNode, conditions: &[_]| unsafe { FileScan::new(node.0.cast(), &numbers, conditions) };
        let cursor = shared.map_or(ptr::null(), |shared| &raw const shared.cursor);
        // SAFETY: the tables have these attributes, and outlive the run like the snapshot and the cursor.
        let tables = |nodes: &[PlanNode]| unsafe {
            let relations = nodes.iter().map(|node| table(node).relation()).collect();
            Tables::new(relations, &numbers, (*self.top.state().state).es_snapshot, cursor)
        };
        let varies = conditions.iter().map(|condition| !condition.parameters().is_empty());
        let lookup = Lookup::of(translated.iter().zip(varies)).filter(|_| shared.is_none());
        let (mut matches, mut scanned) = (Vec::new(), Vec::new());
        for &node in nodes {
            let whole_table = || {
                // SAFETY: the node is initialized, and the host is closed before this call returns.
                let mut host = Host::new(unsafe { Fallback::new(node.0) });
                host.sources.push(if node.reads_files() {
                    Source::Files(files(node, &[]))
                } else {
                    Source::Tables(tables(&[node]))
                });
                let kind = |&number: &i16| {
                    if number < 0 { ColumnKind::Integer } else { ColumnType::of(attribute(number)).kind() }
                };
                (host, numbers.iter().map(kind).collect())
            };
            // SAFETY: the node is a native step, and only one plan is being fused over it.
            let kept = unsafe { kept_of(node.0) };
            match lookup.as_ref().and_then(|lookup| kept.matches(lookup, &stream.types, whole_table)) {
                Some(found) => matches.push(found),
                None => scanned.push(node),
            }
        }
        if let [node] = scanned[..]
            && node.reads_files()
        {
            let mut source = files(node, &node.conditions());
            stream.most_rows = source.estimate_row_count();
            return self.attach(stream, node, Source::Files(source), translated);
        }
        let mut source = tables(&scanned);
        source.matches = matches;
        if self.top.kind() != Some(StepKind::Scan) {
            stream.most_rows = scanned.iter().map(|node| storage::stored_row_count(table(node)) as f64).sum();
        }
        self.attach(stream, nodes[0], Source::Tables(source), translated)
    }

    /// Completes the scan that was added last.
    fn attach(
        &mut self,
        mut stream: Stream,
        node: PlanNode,
        source: Source,
        conditions: Vec<Expr>,
    ) -> Stream {
        *self.host.sources.last_mut().expect("the scan has a source") = source;
        if let Plan::Scan(scan) = &mut stream.plan {
            scan.conditions = conditions;
        }
        self.tally(node, Some(self.host.sources.len() - 1), &stream);
        stream
    }

    /// The rows that columnar scans of one shape would return.
    pub(super) fn tables(&mut self, nodes: &[PlanNode]) -> Stream {
        let targets = nodes[0].targets();
        let stream =
            self.scan(nodes, &Expression::list(&targets).attribute_numbers(), &nodes[0].conditions(), None);
        self.project(stream, &targets)
    }

    /// The rows that a Seq Scan would return.
    pub(super) fn heap(&mut self, node: PlanNode) -> Stream {
        let (state, numbers) = (node.0.cast::<ScanState>(), node.expressions().attribute_numbers());
        // SAFETY: the caller checked the tag, and the node outlives the run.
        let mut stream = unsafe {
            if !HeapRows::suits(state, &numbers) {
                return self.rows_of(node);
            }
            let relation = &*(*state).ss_currentRelation;
            let attributes = compat::storage::attributes(relation.rd_att);
            let types = numbers.iter().map(|&number| &attributes[number as usize - 1]);
            let types =
                types.map(|attribute| logical_type(attribute.atttypid, attribute.atttypmod)).collect();
            let most_rows = node.plan().plan_rows.max((*relation.rd_rel).reltuples.into());
            self.source(Source::Heap(HeapRows::new(state, &numbers)), types, most_rows)
        };
        stream.numbers = numbers;
        let conditions = self.translate_all(&node.conditions(), &stream);
        if let Plan::Scan(scan) = &mut stream.plan {
            scan.conditions = conditions;
        }
        self.tally(node, None, &stream);
        self.project(stream, &node.targets())
    }

    pub(super) fn append(&mut self, node: PlanNode) -> Stream {
        // SAFETY: the caller checked the tag.
        let members = live_members(unsafe { &*node.0.cast::<AppendState>() });
        let types = node.target_types();

        // Partitions that are read in the same way become one scan, which all threads work on at once.
        // EXPLAIN ANALYZE wants figures for each.
        let mut chains: Vec<(Expression, Vec<PlanNode>)> = Vec::new();
        let mut streams = Vec::new();
        for member in members {
            let is_scan = member.kind() == Some(StepKind::Scan) && !member.plan().parallel_aware;
            if !is_scan || member.reads_files() || self.is_instrumented() {
                streams.push(self.output_of(member));
                continue;
            }
            member.catch_up();
            let shape = shape_of(member);
            match chains.iter_mut().find(|(known, _)| *known == shape) {
                Some((_, chain)) => chain.push(member),
                None if member.is_fusable() => chains.push((shape, vec![member])),
                None => streams.push(self.output_of(member)),
            }
        }
        streams.extend(chains.iter().map(|(_, chain)| self.tables(chain)));
        if streams.len() <= 1 {
            return streams.pop().unwrap_or_else(|| self.source(Source::Empty, types, 0.0));
        }
        let most_rows = streams.iter().map(|stream| stream.most_rows).sum();
        let conform = |stream: Stream| {
            let columns =
                types.iter().zip(1..).map(|(&ty, number)| retyped(stream.column(number), ty)).collect();
            let stream = stream.project(columns);
            (stream.plan, stream.rows)
        };
        let (plans, rows) = streams.into_iter().map(conform).unzip();
        Stream::new(Plan::Union(plans), RowCount::Sum(rows), most_rows)
    }
}

/// The members that are left after pruning by the current parameters.
fn live_members(append: &AppendState) -> Vec<PlanNode> {
    // SAFETY: the node is initialized, and has `as_nplans` members.
    unsafe {
        let prunes =
            append.as_nplans > 0 && append.as_prune_state.as_ref().is_some_and(|state| state.do_exec_prune);
        let matching = prunes.then(|| compat::planner::matching_subplans(append.as_prune_state));
        (0..append.as_nplans)
            .filter(|&index| matching.is_none_or(|matching| pg_sys::bms_is_member(index, matching)))
            .map(|index| PlanNode(*append.appendplans.add(index as usize)))
            .collect()
    }
}

/// A scan's expressions, without saying which table they are of.
fn shape_of(node: PlanNode) -> Expression {
    node.expressions().replace(&mut |part| {
        let column = allocated(pg_sys::Var { varno: 0, ..*part.cast()? });
        // SAFETY: it is a column, which is only compared.
        Some(unsafe { Expression::new(column) })
    })
}
