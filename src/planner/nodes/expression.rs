//! Reads, walks and copies expression trees.

use std::ffi::{CStr, c_void};
use std::ptr;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, BoolExprType, List, Node, NodeTag, Oid};

use super::{expression_list, items};
use crate::compat;

/// A node type that an [`Expression`] can be.
pub trait ExpressionNode {
    const TAG: NodeTag;
}

macro_rules! expression_nodes {
    ($($node:ident = $tag:ident),*) => {
        $(impl ExpressionNode for pg_sys::$node { const TAG: NodeTag = NodeTag::$tag; })*
    };
}

expression_nodes!(
    Aggref = T_Aggref,
    BoolExpr = T_BoolExpr,
    BooleanTest = T_BooleanTest,
    Const = T_Const,
    GroupingFunc = T_GroupingFunc,
    OpExpr = T_OpExpr,
    Param = T_Param,
    PlaceHolderVar = T_PlaceHolderVar,
    RowExpr = T_RowExpr,
    RelabelType = T_RelabelType,
    SubLink = T_SubLink,
    Var = T_Var,
    WindowFunc = T_WindowFunc
);

/// A valid expression tree, a list of them, or nothing.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Expression(*mut Node);

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: both are valid or null.
        self.tag() == other.tag() && unsafe { pg_sys::equal(self.0.cast(), other.0.cast()) }
    }
}

impl Expression {
    pub const NONE: Self = Self(ptr::null_mut());

    /// # Safety
    /// `node` is null, or a planned expression or a list of them.
    pub unsafe fn new<T>(node: *mut T) -> Self {
        Self(node.cast())
    }

    /// # Safety
    /// `list` is a list of planned expressions.
    pub unsafe fn all<'a>(list: *const List) -> &'a [Self] {
        // SAFETY: `Self` is a transparent pointer.
        unsafe { &*(ptr::from_ref(items::<Node>(list)) as *const [Self]) }
    }

    /// # Safety
    /// `list` is a list of target entries.
    pub unsafe fn of_targets(list: *const List) -> Vec<Self> {
        // SAFETY: by the caller's promise.
        unsafe { items::<pg_sys::TargetEntry>(list).iter().map(|&entry| Self::new((*entry).expr)).collect() }
    }

    pub fn list(expressions: &[Self]) -> Self {
        Self(expression_list(expressions).cast())
    }

    /// The value of an integer constant other than NULL.
    pub fn as_integer(self) -> Option<i64> {
        let constant = self.cast::<pg_sys::Const>().filter(|constant| !constant.constisnull)?;
        matches!(constant.consttype, pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID)
            .then(|| constant.constvalue.value() as i64)
    }

    /// The text of a [`Self::note`].
    pub fn as_note(&self) -> Option<&CStr> {
        let constant =
            self.cast::<pg_sys::Const>().filter(|constant| constant.consttype == pg_sys::CSTRINGOID)?;
        // SAFETY: a `cstring` constant that is not NULL points to one.
        (!constant.constisnull).then(|| unsafe { CStr::from_ptr(constant.constvalue.cast_mut_ptr()) })
    }

    pub fn is_variable(self) -> bool {
        matches!(self.tag(), NodeTag::T_Var | NodeTag::T_PlaceHolderVar)
    }

    /// Whether both are one column or placeholder, whichever outer joins can null each.
    pub fn is_same_variable(self, other: Self) -> bool {
        let column = |node: Self| node.cast::<pg_sys::Var>().map(|var| (var.varno, var.varattno));
        let placeholder = |node: Self| node.cast::<pg_sys::PlaceHolderVar>().map(|holder| holder.phid);
        self.is_variable() && column(self) == column(other) && placeholder(self) == placeholder(other)
    }

    pub fn as_ptr<T>(self) -> *mut T {
        self.0.cast()
    }

    pub fn tag(self) -> NodeTag {
        // SAFETY: valid or null.
        unsafe { self.0.as_ref() }.map_or(NodeTag::T_Invalid, |node| node.type_)
    }

    pub fn non_null(self) -> Option<Self> {
        (!self.0.is_null()).then_some(self)
    }

    pub fn cast<T: ExpressionNode>(&self) -> Option<&T> {
        // SAFETY: the tag tells the type.
        (self.tag() == T::TAG).then(|| unsafe { &*self.0.cast() })
    }

    /// Its operands, if it applies this operator.
    pub fn operands<'a>(self, operator: BoolExprType::Type) -> Option<&'a [Self]> {
        let node = self.cast::<pg_sys::BoolExpr>().filter(|node| node.boolop == operator)?;
        // SAFETY: its arguments are expressions.
        Some(unsafe { Self::all(node.args) })
    }

    /// The conditions that it joins by `AND`, in order.
    pub fn conjuncts(self) -> Vec<Self> {
        let (mut pending, mut conjuncts) = (Vec::from_iter(self.non_null()), Vec::new());
        while let Some(next) = pending.pop() {
            match next.operands(BoolExprType::AND_EXPR) {
                Some(operands) => pending.extend(operands.iter().rev()),
                None => conjuncts.push(next),
            }
        }
        conjuncts
    }

    pub fn type_oid(self) -> Oid {
        // SAFETY: valid or null.
        unsafe { pg_sys::exprType(self.0) }
    }

    pub fn typmod(self) -> i32 {
        // SAFETY: valid or null.
        unsafe { pg_sys::exprTypmod(self.0) }
    }

    pub fn collation(self) -> Oid {
        // SAFETY: valid or null.
        unsafe { pg_sys::exprCollation(self.0) }
    }

    pub fn is_volatile(self) -> bool {
        // SAFETY: valid or null.
        unsafe { pg_sys::contain_volatile_functions(self.0) }
    }

    /// What PostgreSQL reckons one evaluation costs.
    pub fn cost(self) -> f64 {
        let mut cost = pg_sys::QualCost::default();
        // SAFETY: valid or null; the planner's state is optional here.
        unsafe { pg_sys::cost_qual_eval_node(&mut cost, self.0, ptr::null_mut()) };
        cost.per_tuple
    }

    /// Why it is not computed wholly by the engine's own kernels.
    pub fn obstacle(self) -> Option<String> {
        // SAFETY: valid, and free of what the translation does not take.
        self.fusion_obstacle()
            .map(str::to_owned)
            .or_else(|| unsafe { crate::planner::expr::obstacle(self.0) })
    }

    /// Why it cannot be part of a native plan at all, even with PostgreSQL evaluating it a batch at a time.
    pub fn fusion_obstacle(self) -> Option<&'static str> {
        let mut obstacle = None;
        self.visit(&mut |part| {
            let number = part.cast::<pg_sys::Var>().map_or(1, |var| i32::from(var.varattno));
            obstacle = obstacle.or(match part.tag() {
                NodeTag::T_SubPlan | NodeTag::T_AlternativeSubPlan => Some("a subquery runs for each row"),
                _ if number == 0 => Some("a whole row is referenced"),
                _ if number < 0 && number != pg_sys::TableOidAttributeNumber => {
                    Some("a system column is referenced")
                }
                _ => None,
            });
            obstacle.is_none()
        });
        // SAFETY: valid or null.
        let returns_set = || unsafe { pg_sys::expression_returns_set(self.0) };
        obstacle
            .or_else(|| self.is_volatile().then_some("a function is volatile"))
            .or_else(|| returns_set().then_some("a function returns a set"))
    }

    /// Calls `enter` on each node from the top down, and goes below a node only if it returns true.
    pub fn visit(self, mut enter: &mut dyn FnMut(Self) -> bool) {
        #[pg_guard]
        unsafe extern "C-unwind" fn walk(node: *mut Node, context: *mut c_void) -> bool {
            // SAFETY: the context is `enter`, and the node is part of a valid tree.
            unsafe {
                let enter = &mut *context.cast::<&mut dyn FnMut(Expression) -> bool>();
                let is_leaf = |node: Expression| matches!(node.tag(), NodeTag::T_Var | NodeTag::T_Const);
                if !node.is_null() && enter(Expression(node)) && !is_leaf(Expression(node)) {
                    pg_sys::expression_tree_walker(node, Some(walk), context);
                }
            }
            false
        }
        // SAFETY: the context has the type that `walk` expects.
        unsafe { walk(self.0, (&raw mut enter).cast()) };
    }

    /// Whether `test` holds for it or for a part of it.
    pub fn contains(self, mut test: impl FnMut(Self) -> bool) -> bool {
        let mut is_found = false;
        self.visit(&mut |part| {
            is_found = is_found || test(part);
            !is_found
        });
        is_found
    }

    /// Whether it has a node of this type.
    pub fn has(self, tag: NodeTag) -> bool {
        self.contains(|part| part.tag() == tag)
    }

    /// A copy in which each topmost node that `substitute` answers for is replaced by that answer.
    pub fn replace(self, mut substitute: &mut dyn FnMut(Self) -> Option<Self>) -> Self {
        #[pg_guard]
        unsafe extern "C-unwind" fn mutate(node: *mut Node, context: *mut c_void) -> *mut Node {
            // SAFETY: the context is `substitute`, and the node is part of a valid tree.
            unsafe {
                let substitute = &mut *context.cast::<&mut dyn FnMut(Expression) -> Option<Expression>>();
                match Expression(node).non_null().and_then(substitute) {
                    Some(replacement) => replacement.0,
                    None => compat::expr::mutate_children(node, mutate, context),
                }
            }
        }
        // SAFETY: the context has the type that `mutate` expects.
        Self(unsafe { mutate(self.0, (&raw mut substitute).cast()) })
    }

    /// The distinct columns and placeholders that it reads.
    pub fn variables(self) -> Vec<Self> {
        let mut variables = Vec::new();
        self.visit(&mut |part| {
            let is_variable = part.is_variable();
            let number = |node: &Self| node.cast::<pg_sys::Var>().map(|var| var.varattno);
            if is_variable && !variables.iter().any(|known| number(known) == number(&part) && *known == part)
            {
                variables.push(part);
            }
            !is_variable
        });
        variables
    }

    /// Its parameters that the plan itself sets, from an outer row or a subquery.
    pub fn parameters(self) -> Vec<Self> {
        let mut parameters = Vec::new();
        self.visit(&mut |part| {
            if part
                .cast::<pg_sys::Param>()
                .is_some_and(|node| node.paramkind == pg_sys::ParamKind::PARAM_EXEC)
            {
                parameters.push(part);
            }
            true
        });
        parameters
    }

    /// The attribute numbers that it reads, ascending. All its columns must be of one relation.
    pub fn attribute_numbers(self) -> Vec<i16> {
        let mut numbers = Vec::new();
        self.visit(&mut |part| {
            numbers.extend(part.cast::<pg_sys::Var>().map(|var| var.varattno));
            true
        });
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }
}
