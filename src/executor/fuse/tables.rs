//! Fuses the scans of tables, and the Append above partitions.

use std::ptr;

use pgcolumnar_engine::Plan;
use pgcolumnar_engine::vector::LogicalType;
use pgrx::pg_sys::{self, AppendState, ScanState};

use super::tally::RowCount;
use super::{Fuser, PlanNode, Stream, retyped};
use crate::executor::callbacks::Shared;
use crate::executor::source::{ROW_NUMBER, Source, TABLE_OID, Tables};
use crate::planner::expr::{Role, logical_type};
use crate::planner::nodes::Expression;
use crate::planner::step::StepKind;
use crate::storage::table::Table;
use crate::{compat, storage};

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
        // SAFETY: the nodes are scans of columnar tables with these attributes, and outlive the run.
        let mut stream = unsafe {
            let relation = |node: &PlanNode| (*node.0.cast::<ScanState>()).ss_currentRelation;
            let column_type = |&number: &i16| match number {
                ROW_NUMBER => LogicalType::Int64,
                TABLE_OID => logical_type(pg_sys::OIDOID, -1),
                _ => {
                    let attribute = &Table::new(relation(&nodes[0])).attributes()[number as usize - 1];
                    logical_type(attribute.atttypid, attribute.atttypmod)
                }
            };
            let snapshot = (*self.top.state().state).es_snapshot;
            let cursor = shared.map_or(ptr::null(), |shared| &raw const shared.cursor);
            let tables = Tables::new(nodes.iter().map(relation).collect(), &numbers, snapshot, cursor);
            let size = |node| {
                if self.top.kind() == Some(StepKind::Scan) {
                    0.0
                } else {
                    storage::stored_row_count(Table::new(relation(node))) as f64
                }
            };
            self.source(
                Source::Tables(tables),
                numbers.iter().map(column_type).collect(),
                nodes.iter().map(size).sum(),
            )
        };
        stream.numbers = numbers;
        let translated =
            conditions.iter().map(|&part| self.translate_as(Role::ScanCondition, part, &stream)).collect();
        if let Plan::Scan(scan) = &mut stream.plan {
            scan.conditions = translated;
        }
        self.tally(nodes[0], Some(self.host.sources.len() - 1), &stream);
        stream
    }

    /// The rows that columnar scans of one shape would return.
    pub(super) fn tables(&mut self, nodes: &[PlanNode]) -> Stream {
        let targets = nodes[0].targets();
        let stream =
            self.scan(nodes, &Expression::list(&targets).attribute_numbers(), &nodes[0].conditions(), None);
        self.project(stream, &targets)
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
            if member.kind() != Some(StepKind::Scan) || !member.is_fusable() || self.is_instrumented() {
                streams.push(self.output_of(member));
                continue;
            }
            member.catch_up();
            let shape = shape_of(member);
            match chains.iter_mut().find(|(known, _)| *known == shape) {
                Some((_, chain)) => chain.push(member),
                None => chains.push((shape, vec![member])),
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
    node.expressions().replace(&mut |part| Some(part.as_input(part.cast::<pg_sys::Var>()?.varattno)))
}
