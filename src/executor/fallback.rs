//! Evaluation by PostgreSQL, for what the engine has no kernel for and the rows that a kernel declines.

use std::cell::{OnceCell, RefCell};
use std::ffi::c_void;
use std::rc::Rc;

use foldhash::HashMap;
use pgcolumnar_engine::expr::{Host, HostCall};
use pgcolumnar_engine::vector::{Bitmap, EvalError, Form, LogicalType, Scalar, Value, Vector};
use pgrx::pg_sys::{self, Node};
use pgrx::{PgMemoryContexts, is_a, pg_guard};

use super::aggregator::Aggregator;
use super::datum::DatumType;
use crate::compat::expr::mutate_children;
use crate::planner::nodes::Expression;

/// What one expression's remembered results may take.
const MAX_REMEMBERED_BYTES: usize = 8 << 20;
/// What a remembered result takes besides its bytes.
const ENTRY_OVERHEAD_BYTES: usize = 96;

/// The host of one execution of one plan node. It belongs to the backend thread.
pub struct Fallback {
    /// Owned outright, so that it may be dropped before or after the query's memory.
    memory: pg_sys::MemoryContext,
    context: *mut pg_sys::ExprContext,
    recipes: RefCell<Vec<Rc<Recipe>>>,
}

/// An expression, some of whose parts the engine evaluates and passes in.
struct Recipe {
    node: *mut Node,
    inputs: Vec<*mut Node>,
    ty: LogicalType,
    program: OnceCell<Program>,
    results: RefCell<Option<Results>>,
    /// Set if the expression is an aggregate, which is passed the list of a group's arguments.
    aggregator: OnceCell<Aggregator>,
}

struct Program {
    state: *mut pg_sys::ExprState,
    slot: *mut pg_sys::TupleTableSlot,
    input_types: Vec<DatumType>,
    result_type: DatumType,
}

/// Results by the bytes of their inputs.
#[derive(Default)]
struct Results {
    by_inputs: HashMap<Box<[u8]>, Scalar>,
    size_bytes: usize,
    hit_count: usize,
}

impl Fallback {
    /// # Safety
    /// `parent` must be initialized, and every node translated for this host must outlive its use.
    pub unsafe fn new(parent: *mut pg_sys::PlanState) -> Self {
        // SAFETY: the executor state outlives every call. The context is made in memory that we own.
        unsafe {
            let memory = pg_sys::AllocSetContextCreateInternal(
                pg_sys::TopMemoryContext,
                c"pgcolumnar expressions".as_ptr(),
                pg_sys::ALLOCSET_SMALL_MINSIZE as usize,
                pg_sys::ALLOCSET_SMALL_INITSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            );
            let mut fallback = Self { memory, context: std::ptr::null_mut(), recipes: RefCell::default() };
            fallback.context = fallback.in_own_memory(|| pg_sys::CreateStandaloneExprContext());
            // A subquery that a parameter runs keeps its result there, for other nodes too.
            (*fallback.context).ecxt_per_query_memory = (*(*parent).state).es_query_cxt;
            (*fallback.context).ecxt_estate = (*parent).state;
            (*fallback.context).ecxt_param_exec_vals = (*(*parent).state).es_param_exec_vals;
            (*fallback.context).ecxt_param_list_info = (*(*parent).state).es_param_list_info;
            fallback
        }
    }

    /// Runs `work` in a memory context that lasts as long as this does.
    pub fn in_own_memory<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the context is live until this is dropped.
        unsafe { PgMemoryContexts::For(self.memory).switch_to(|_| work()) }
    }

    /// Makes `node` callable, with the values of `inputs`, which are parts of it, as arguments.
    ///
    /// # Safety
    /// Every `Var` of `node` must be within an input.
    pub unsafe fn register(&self, node: *mut Node, inputs: Vec<*mut Node>, ty: LogicalType) -> HostCall {
        let mut recipes = self.recipes.borrow_mut();
        recipes.push(Rc::new(Recipe {
            node,
            inputs,
            ty,
            program: OnceCell::new(),
            results: RefCell::new(None),
            aggregator: OnceCell::new(),
        }));
        HostCall(recipes.len() - 1)
    }

    /// Makes an aggregate callable, with what the engine has collected of `arguments` for a group.
    ///
    /// # Safety
    /// As for [`Aggregator::new`].
    pub unsafe fn register_aggregate(
        &self,
        aggregate: Expression,
        arguments: &[Expression],
        ty: LogicalType,
    ) -> HostCall {
        // SAFETY: by the caller's promise. The recipe's own program is never made.
        unsafe {
            let call = self.register(aggregate.as_ptr(), Vec::new(), ty);
            let start = || Aggregator::new(aggregate, arguments, &*(*self.context).ecxt_estate);
            self.recipe(call).aggregator.get_or_init(|| self.in_own_memory(start));
            call
        }
    }

    /// Readies a call that ordinary rows will need. Like any plan node's start, this checks permissions.
    pub fn prepare(&self, call: HostCall, volatile: bool) {
        let recipe = self.recipe(call);
        self.program(&recipe);
        recipe.results.replace((!volatile).then(Results::default));
    }

    /// The value of a call that has no inputs.
    pub fn constant(&self, call: HostCall) -> Scalar {
        self.evaluate(self.program(&self.recipe(call)), std::iter::empty())
    }

    /// Whether reading a parameter would run a subquery.
    pub fn is_pending(&self, parameter: &pg_sys::Param) -> bool {
        // SAFETY: the planner numbered the parameter within the executor's array.
        parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC
            && unsafe {
                !(*(*self.context).ecxt_param_exec_vals.add(parameter.paramid as usize)).execPlan.is_null()
            }
    }

    fn recipe(&self, call: HostCall) -> Rc<Recipe> {
        Rc::clone(&self.recipes.borrow()[call.0])
    }

    fn program<'a>(&self, recipe: &'a Recipe) -> &'a Program {
        // SAFETY: the nodes are live, and once its inputs are replaced the expression reads only the slot.
        let compile = || unsafe {
            let mut inputs = &recipe.inputs[..];
            let node = replace_inputs(recipe.node, (&raw mut inputs).cast());
            pg_sys::fix_opfuncids(node);
            let list =
                inputs.iter().fold(std::ptr::null_mut(), |list, input| pg_sys::lappend(list, input.cast()));
            let slot =
                pg_sys::MakeSingleTupleTableSlot(pg_sys::ExecTypeFromExprList(list), &pg_sys::TTSOpsVirtual);
            Program {
                state: pg_sys::ExecInitExprWithParams(node.cast(), (*self.context).ecxt_param_list_info),
                slot: pg_sys::ExecStoreVirtualTuple(slot),
                input_types: inputs.iter().map(|&input| DatumType::of(pg_sys::exprType(input))).collect(),
                result_type: DatumType::of(pg_sys::exprType(node)),
            }
        };
        recipe.program.get_or_init(|| self.in_own_memory(compile))
    }

    fn evaluate<'a>(&self, program: &Program, inputs: impl Iterator<Item = Value<'a>>) -> Scalar {
        pgrx::check_for_interrupts!();
        // SAFETY: the slot has a column for each input, and the result is copied before its memory is reset.
        unsafe {
            let memory = (*self.context).ecxt_per_tuple_memory;
            pg_sys::MemoryContextReset(memory);
            PgMemoryContexts::For(memory).switch_to(|_| {
                for (position, (value, ty)) in inputs.zip(&program.input_types).enumerate() {
                    *(*program.slot).tts_values.add(position) = ty.datum(value);
                    *(*program.slot).tts_isnull.add(position) = value == Value::Null;
                }
                (*self.context).ecxt_scantuple = program.slot;
                let mut is_null = false;
                let datum = pg_sys::ExecEvalExpr(program.state, self.context, &mut is_null);
                program.result_type.scalar(datum, is_null)
            })
        }
    }
}

impl Host for Fallback {
    fn call(
        &self,
        call: HostCall,
        args: &[&Vector],
        rows: &Bitmap,
        out: &mut Vector,
    ) -> Result<(), EvalError> {
        let recipe = self.recipe(call);
        let mut decoded: Vec<Vector> = args.iter().map(|_| Vector::default()).collect();
        let args = args.iter().zip(&mut decoded).map(|(&arg, decoded)| match arg.form() {
            Form::Words => Ok(arg),
            _ => arg.as_bytes(rows, decoded),
        });
        let args = args.collect::<Result<Vec<_>, _>>()?;
        out.start_values(recipe.ty);
        if let Some(aggregator) = recipe.aggregator.get() {
            return rows
                .iter()
                .try_for_each(|row| out.set(row, aggregator.evaluate(args[0].bytes(row)).as_value()));
        }
        let (program, mut results, mut key) = (self.program(&recipe), recipe.results.take(), Vec::new());
        for row in rows.iter() {
            let inputs = args.iter().map(|arg| match arg.form() {
                _ if arg.nulls().contains(row) => Value::Null,
                Form::Words => Value::Word(arg.words()[row]),
                _ => Value::Bytes(arg.bytes(row)),
            });
            let Some(known) = results.as_mut().filter(|_| write_key(inputs.clone(), &mut key)) else {
                out.set(row, self.evaluate(program, inputs).as_value())?;
                continue;
            };
            if let Some(result) = known.by_inputs.get(&key[..]) {
                known.hit_count += 1;
                out.set(row, result.as_value())?;
                continue;
            }
            let result = self.evaluate(program, inputs);
            out.set(row, result.as_value())?;
            if !known.remember(&key, result) {
                results = None;
            }
        }
        recipe.results.replace(results);
        Ok(())
    }
}

impl Drop for Fallback {
    fn drop(&mut self) {
        // SAFETY: nothing else owns the context, and nothing in it is used after this.
        unsafe { pg_sys::MemoryContextDelete(self.memory) }
    }
}

impl Results {
    /// Returns whether remembering is still worth its cost.
    fn remember(&mut self, key: &[u8], result: Scalar) -> bool {
        let result_size = if let Scalar::Bytes(bytes) = &result { bytes.len() } else { 0 };
        self.size_bytes += ENTRY_OVERHEAD_BYTES + key.len() + result_size;
        self.by_inputs.insert(key.into(), result);
        if self.size_bytes <= MAX_REMEMBERED_BYTES {
            return true;
        }
        let full = std::mem::take(self);
        full.hit_count > full.by_inputs.len()
    }
}

/// Returns whether the inputs are small enough to be a key.
fn write_key<'a>(inputs: impl Iterator<Item = Value<'a>>, key: &mut Vec<u8>) -> bool {
    key.clear();
    for input in inputs {
        match input {
            Value::Null => key.push(0),
            Value::Word(word) => {
                key.push(1);
                key.extend_from_slice(&word.to_le_bytes());
            }
            Value::Bytes(bytes) => {
                let Ok(size) = u8::try_from(bytes.len() + 1) else { return false };
                key.push(size);
                key.extend_from_slice(bytes);
            }
        }
    }
    true
}

/// Copies an expression, with a column of the scan slot in place of each input.
/// `inputs` points at their slice.
#[pg_guard]
unsafe extern "C-unwind" fn replace_inputs(node: *mut Node, inputs: *mut c_void) -> *mut Node {
    // SAFETY: the node is an expression or null, and the caller passes the slice.
    unsafe {
        let is_node = |&input: &*mut Node| {
            input == node || is_a(node, pg_sys::NodeTag::T_Var) && pg_sys::equal(input.cast(), node.cast())
        };
        match (*inputs.cast::<&[*mut Node]>()).iter().position(is_node) {
            Some(position) => {
                let (ty, modifier, collation) =
                    (pg_sys::exprType(node), pg_sys::exprTypmod(node), pg_sys::exprCollation(node));
                pg_sys::makeVar(1, position as i16 + 1, ty, modifier, collation, 0).cast()
            }
            None => mutate_children(node, replace_inputs, inputs),
        }
    }
}
