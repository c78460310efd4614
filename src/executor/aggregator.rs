//! Has PostgreSQL's own Aggregate node compute an aggregate that the engine lacks, for one group at a time.
//!
//! The engine forms the groups and collects their arguments. A private plan then reads one group's list.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgcolumnar_engine::vector::{Scalar, Value};
use pgcolumnar_format::row::take_value;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, CustomScanState, NodeTag, TupleTableSlot};

use super::context::in_context;
use super::datum::DatumType;
use crate::compat;
use crate::planner::nodes::{Expression, list_of, new_node};

pub struct Aggregator {
    aggregate: *mut pg_sys::PlanState,
    input: *mut ListScan,
    argument_types: Vec<DatumType>,
    result_type: DatumType,
}

/// The state of the node below the aggregate. Its pointers are valid while [`Aggregator::evaluate`] runs.
#[repr(C)]
struct ListScan {
    base: CustomScanState,
    unread: *const [u8],
    types: *const [DatumType],
}

struct Methods(pg_sys::CustomScanMethods, pg_sys::CustomExecMethods);

// SAFETY: its only pointers are to constant strings.
unsafe impl Sync for Methods {}

static METHODS: Methods = Methods(
    pg_sys::CustomScanMethods {
        CustomName: c"ColumnarList".as_ptr(),
        CreateCustomScanState: Some(create_state),
    },
    pg_sys::CustomExecMethods {
        CustomName: c"ColumnarList".as_ptr(),
        BeginCustomScan: Some(begin),
        ExecCustomScan: Some(next_row),
        ReScanCustomScan: Some(rescan),
        // SAFETY: the other fields are optional functions.
        ..unsafe { std::mem::zeroed() }
    },
);

impl Aggregator {
    /// Like any Aggregate node's start, this checks permissions. It holds nothing but the current context's
    /// memory, so it needs no end.
    ///
    /// # Safety
    /// `call` is an `Aggref` of the running `query`, and reads nothing of that query but `arguments`.
    pub unsafe fn new(call: Expression, arguments: &[Expression], query: &pg_sys::EState) -> Self {
        let inputs: Vec<_> = arguments.iter().zip(1..).map(|(part, number)| part.as_input(number)).collect();
        let input_of =
            &mut |part| arguments.iter().position(|&known| known == part).map(|index| inputs[index]);
        // SAFETY: by the caller's promise. Each new node has the type that its tag names.
        unsafe {
            let targets = |expressions: &[Expression]| {
                let entry = |(part, number): (&Expression, i16)| {
                    pg_sys::makeTargetEntry(part.as_ptr(), number, null_mut(), false)
                };
                list_of(expressions.iter().zip(1..).map(entry))
            };
            let scan: &mut pg_sys::CustomScan = new_node(NodeTag::T_CustomScan);
            let columns = inputs.iter().map(|input| {
                let mut column: pg_sys::Var = *input.as_ptr();
                column.varno = pg_sys::INDEX_VAR as _;
                Expression::new(pg_sys::copyObjectImpl((&raw const column).cast()))
            });
            scan.scan.plan.targetlist = targets(&columns.collect::<Vec<_>>());
            (scan.custom_scan_tlist, scan.methods) = (targets(&inputs), &METHODS.0);

            let own_call = &mut *pg_sys::copyObjectImpl(call.as_ptr()).cast::<pg_sys::Aggref>();
            own_call.args = Expression::new(own_call.args).replace(input_of).as_ptr();
            own_call.aggfilter = null_mut();
            compat::planner::make_only_aggregate(own_call);
            let plan: &mut pg_sys::Agg = new_node(NodeTag::T_Agg);
            plan.plan.targetlist = targets(&[Expression::new(own_call)]);
            plan.plan.lefttree = &raw mut scan.scan.plan;
            (plan.aggstrategy, plan.aggsplit) =
                (pg_sys::AggStrategy::AGG_PLAIN, pg_sys::AggSplit::AGGSPLIT_SIMPLE);

            let estate = pg_sys::CreateExecutorState();
            (*estate).es_param_list_info = query.es_param_list_info;
            (*estate).es_plannedstmt = query.es_plannedstmt;
            let aggregate =
                in_context((*estate).es_query_cxt, || pg_sys::ExecInitNode(&mut plan.plan, estate, 0));
            Self {
                aggregate,
                input: (*aggregate).lefttree.cast(),
                argument_types: arguments.iter().map(|part| DatumType::of(part.type_oid())).collect(),
                result_type: DatumType::of(call.type_oid()),
            }
        }
    }

    /// `list` has a value for each of the group's rows, in which the arguments are packed.
    pub fn evaluate(&self, list: &[u8]) -> Scalar {
        // SAFETY: `new` initialized the plan. A plain aggregate returns one row, which is copied before the
        // rescan frees it and any sort's files.
        in_context(unsafe { (*(*self.aggregate).state).es_query_cxt }, || unsafe {
            ((*self.input).unread, (*self.input).types) = (list, &raw const self.argument_types[..]);
            let slot = &*pg_sys::ExecProcNode(self.aggregate);
            let result = in_context((*(*self.aggregate).ps_ExprContext).ecxt_per_tuple_memory, || {
                self.result_type.scalar(*slot.tts_values, *slot.tts_isnull)
            });
            pg_sys::ExecReScan(self.aggregate);
            result
        })
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn create_state(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    // SAFETY: `ListScan` starts with the node that the tag names.
    let state: &mut ListScan = unsafe { new_node(NodeTag::T_CustomScanState) };
    state.base.methods = &METHODS.1;
    (&raw mut *state).cast()
}

extern "C-unwind" fn begin(_state: *mut CustomScanState, _estate: *mut pg_sys::EState, _flags: c_int) {}

extern "C-unwind" fn rescan(_state: *mut CustomScanState) {}

#[pg_guard]
unsafe extern "C-unwind" fn next_row(state: *mut CustomScanState) -> *mut TupleTableSlot {
    let take = |bytes: &mut _| take_value(bytes).expect("the engine wrote the list");
    // SAFETY: only `evaluate` runs the node. Its slot is virtual, and has a column for each type.
    unsafe {
        let ListScan { base, unread, types } = &mut *state.cast::<ListScan>();
        let mut list = &**unread;
        let Some(Value::Bytes(mut packed)) = take(&mut list) else { return null_mut() };
        *unread = list;
        let (slot, memory) =
            (&mut *base.ss.ss_ScanTupleSlot, (*base.ss.ps.ps_ExprContext).ecxt_per_tuple_memory);
        if !(*memory).isReset {
            pg_sys::MemoryContextReset(memory);
        }
        in_context(memory, || {
            for (column, ty) in (**types).iter().enumerate() {
                let value = take(&mut packed).expect("each argument was packed");
                *slot.tts_values.add(column) = ty.datum(value);
                *slot.tts_isnull.add(column) = value == Value::Null;
            }
        });
        slot.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        slot.tts_nvalid = types.len() as i16;
        slot
    }
}
