//! A safe view of PostgreSQL's expression nodes.

use std::ffi::{CStr, c_char};

use pgcolumnar_engine::vector::{LogicalType, Scalar, Value};
use pgrx::PgList;
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::logical_type;
use crate::executor::datum::DatumType;

/// An expression that stays valid and unchanged while it is being translated.
#[derive(Clone, Copy)]
pub struct Node(*mut pg_sys::Node);

pub enum Kind<'a> {
    Var(&'a pg_sys::Var),
    Const(Scalar),
    Param(&'a pg_sys::Param),
    /// `CURRENT_DATE` and its kin.
    SessionValue,
    Relabel(Node),
    Function(Call),
    Operator(Call),
    Distinct(Call),
    NullIf(Call),
    /// An operator applied to a value and each element of an array.
    Quantified {
        call: Call,
        any: bool,
    },
    /// A cast by way of text.
    CastByText(Node),
    Bool(pg_sys::BoolExprType::Type, Vec<Node>),
    NullTest {
        arg: Node,
        is_null: bool,
    },
    BooleanTest(pg_sys::BoolTestType::Type, Node),
    /// Pairs of a condition and a result, then the default.
    Case {
        subject: Option<Node>,
        parts: Vec<Node>,
    },
    Coalesce(Vec<Node>),
    Extreme {
        greatest: bool,
        collation: Oid,
        args: Vec<Node>,
    },
    Array(Vec<Node>),
    Other,
}

pub struct Call {
    pub function: Oid,
    /// Invalid for a plain function call.
    pub operator: Oid,
    pub collation: Oid,
    pub args: Vec<Node>,
}

/// The OIDs below this are fixed in PostgreSQL's source.
const FIRST_UNFIXED_OID: u32 = 10_000;

pub fn is_builtin(oid: Oid) -> bool {
    oid.to_u32() < FIRST_UNFIXED_OID
}

impl Call {
    /// The name of the operator or function, if it is PostgreSQL's own and the user may call it.
    pub fn builtin_name(&self) -> Option<String> {
        if !is_builtin(self.function)
            || !is_builtin(self.operator)
            || !crate::compat::expr::may_execute(self.function)
        {
            return None;
        }
        // SAFETY: catalog look-ups, which give a string for an object that exists.
        Some(unsafe {
            owned(if self.operator == Oid::INVALID {
                pg_sys::get_func_name(self.function)
            } else {
                pg_sys::get_opname(self.operator)
            })
        })
    }

    pub fn describe(&self) -> String {
        // SAFETY: both give a string for any OID.
        unsafe {
            if self.operator == Oid::INVALID {
                format!("function {}", owned(pg_sys::format_procedure(self.function)))
            } else {
                format!("operator {}", owned(pg_sys::format_operator(self.operator)))
            }
        }
    }
}

/// # Safety
/// `text` must be a C string.
unsafe fn owned(text: *mut c_char) -> String {
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `list` must hold expressions.
unsafe fn nodes(list: *mut pg_sys::List) -> Vec<Node> {
    // SAFETY: as the caller promises.
    unsafe { PgList::<pg_sys::Node>::from_pg(list) }.iter_ptr().map(Node).collect()
}

impl Node {
    /// # Safety
    /// `node` must be an expression that outlives the translation.
    pub unsafe fn new(node: *mut pg_sys::Node) -> Self {
        Self(node)
    }

    /// A call of a built-in function whose arguments are mere placeholders, and those.
    pub fn synthesize(function: u32, result: Oid, arg_types: &[Oid], collation: Oid) -> (Self, Vec<Self>) {
        // SAFETY: these only allocate nodes.
        unsafe {
            let placeholder = |&ty| Self(pg_sys::makeNullConst(ty, -1, collation).cast());
            let args: Vec<_> = arg_types.iter().map(placeholder).collect();
            let list =
                args.iter().fold(std::ptr::null_mut(), |list, arg| pg_sys::lappend(list, arg.0.cast()));
            let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
            (
                Self(pg_sys::makeFuncExpr(function.into(), result, list, collation, collation, form).cast()),
                args,
            )
        }
    }

    pub fn as_ptr(self) -> *mut pg_sys::Node {
        self.0
    }

    pub fn kind(&self) -> Kind<'_> {
        // SAFETY: each cast is to the struct that the tag names, whose fields here are expressions.
        unsafe {
            let operator_call = |operator, function, collation, args| {
                let function = if function == Oid::INVALID { pg_sys::get_opcode(operator) } else { function };
                Call { function, operator, collation, args: nodes(args) }
            };
            let binary = || {
                let node = &*self.0.cast::<pg_sys::OpExpr>();
                operator_call(node.opno, node.opfuncid, node.inputcollid, node.args)
            };
            match (*self.0).type_ {
                NodeTag::T_Var => Kind::Var(&*self.0.cast()),
                NodeTag::T_Param => Kind::Param(&*self.0.cast()),
                NodeTag::T_SQLValueFunction => Kind::SessionValue,
                NodeTag::T_Const => {
                    let node = &*self.0.cast::<pg_sys::Const>();
                    Kind::Const(DatumType::of(node.consttype).scalar(node.constvalue, node.constisnull))
                }
                NodeTag::T_RelabelType => {
                    Kind::Relabel(Self((*self.0.cast::<pg_sys::RelabelType>()).arg.cast()))
                }
                NodeTag::T_CoerceViaIO => {
                    Kind::CastByText(Self((*self.0.cast::<pg_sys::CoerceViaIO>()).arg.cast()))
                }
                NodeTag::T_OpExpr => Kind::Operator(binary()),
                NodeTag::T_DistinctExpr => Kind::Distinct(binary()),
                NodeTag::T_NullIfExpr => Kind::NullIf(binary()),
                NodeTag::T_FuncExpr => {
                    let node = &*self.0.cast::<pg_sys::FuncExpr>();
                    let (function, collation, args) = (node.funcid, node.inputcollid, nodes(node.args));
                    Kind::Function(Call { function, operator: Oid::INVALID, collation, args })
                }
                NodeTag::T_ScalarArrayOpExpr => {
                    let node = &*self.0.cast::<pg_sys::ScalarArrayOpExpr>();
                    let call = operator_call(node.opno, node.opfuncid, node.inputcollid, node.args);
                    Kind::Quantified { call, any: node.useOr }
                }
                NodeTag::T_BoolExpr => {
                    let node = &*self.0.cast::<pg_sys::BoolExpr>();
                    Kind::Bool(node.boolop, nodes(node.args))
                }
                NodeTag::T_NullTest if !(*self.0.cast::<pg_sys::NullTest>()).argisrow => {
                    let node = &*self.0.cast::<pg_sys::NullTest>();
                    let is_null = node.nulltesttype == pg_sys::NullTestType::IS_NULL;
                    Kind::NullTest { arg: Self(node.arg.cast()), is_null }
                }
                NodeTag::T_BooleanTest => {
                    let node = &*self.0.cast::<pg_sys::BooleanTest>();
                    Kind::BooleanTest(node.booltesttype, Self(node.arg.cast()))
                }
                NodeTag::T_CaseExpr => {
                    let node = &*self.0.cast::<pg_sys::CaseExpr>();
                    let arms = nodes(node.args).into_iter().map(|arm| &*arm.0.cast::<pg_sys::CaseWhen>());
                    let parts = arms.flat_map(|arm| [arm.expr, arm.result]).chain([node.defresult]);
                    let subject = (!node.arg.is_null()).then(|| Self(node.arg.cast()));
                    Kind::Case { subject, parts: parts.map(|part| Self(part.cast())).collect() }
                }
                NodeTag::T_CoalesceExpr => {
                    Kind::Coalesce(nodes((*self.0.cast::<pg_sys::CoalesceExpr>()).args))
                }
                NodeTag::T_MinMaxExpr => {
                    let node = &*self.0.cast::<pg_sys::MinMaxExpr>();
                    let greatest = node.op == pg_sys::MinMaxOp::IS_GREATEST;
                    Kind::Extreme { greatest, collation: node.inputcollid, args: nodes(node.args) }
                }
                NodeTag::T_ArrayExpr if !(*self.0.cast::<pg_sys::ArrayExpr>()).multidims => {
                    Kind::Array(nodes((*self.0.cast::<pg_sys::ArrayExpr>()).elements))
                }
                _ => Kind::Other,
            }
        }
    }

    pub fn type_oid(self) -> Oid {
        // SAFETY: the node is an expression.
        unsafe { pg_sys::exprType(self.0) }
    }

    /// The type, with nothing assumed from its modifier.
    pub fn ty(self) -> LogicalType {
        let ty = logical_type(self.type_oid(), -1);
        if ty.is_numeric() { LogicalType::NUMERIC } else { ty }
    }

    pub fn is_literal(self) -> bool {
        // SAFETY: the node is live.
        unsafe { pgrx::is_a(self.0, NodeTag::T_Const) }
    }

    pub fn is_volatile(self) -> bool {
        // SAFETY: the node is an expression.
        unsafe { pg_sys::contain_volatile_functions(self.0) }
    }

    /// Its distinct `Var`s.
    pub fn vars(self) -> Vec<Self> {
        let mut distinct: Vec<Self> = Vec::new();
        // SAFETY: the node is an expression, and so is each `Var` found in it.
        unsafe {
            for var in nodes(pg_sys::pull_var_clause(self.0, pg_sys::PVC_RECURSE_PLACEHOLDERS as _)) {
                if !distinct.iter().any(|seen| pg_sys::equal(seen.0.cast(), var.0.cast())) {
                    distinct.push(var);
                }
            }
        }
        distinct
    }

    /// A condition of `CASE subject WHEN`, copied with the subject in its placeholder's place.
    pub fn with_subject(self, subject: Self) -> Option<Self> {
        // SAFETY: only the copy is changed, and each cast is to the struct that the tag names.
        unsafe {
            let mut copy: *mut pg_sys::Node = pg_sys::copyObjectImpl(self.0.cast()).cast();
            let mut place = &raw mut copy;
            let first = |args: *mut pg_sys::List| args.as_ref().map(|args| args.elements.cast());
            loop {
                place = match (**place).type_ {
                    NodeTag::T_CaseTestExpr => break,
                    NodeTag::T_RelabelType => (&raw mut (*(*place).cast::<pg_sys::RelabelType>()).arg).cast(),
                    NodeTag::T_OpExpr => first((*(*place).cast::<pg_sys::OpExpr>()).args)?,
                    NodeTag::T_BoolExpr => first((*(*place).cast::<pg_sys::BoolExpr>()).args)?,
                    NodeTag::T_FuncExpr => first((*(*place).cast::<pg_sys::FuncExpr>()).args)?,
                    _ => return None,
                };
            }
            *place = subject.0;
            // An inlined operator may have used the subject more than once.
            let text = CStr::from_ptr(pg_sys::nodeToString(copy.cast())).to_string_lossy();
            (!text.contains("{CASETESTEXPR")).then_some(Self(copy))
        }
    }

    /// The type and values of the elements of `array`, which is a value of this node's array type.
    pub fn elements(self, array: &[u8]) -> (LogicalType, Vec<Scalar>) {
        let (mut length, mut by_value, mut alignment) = (0, false, 0);
        let (mut datums, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
        // SAFETY: the Datum is a fresh, plain array, and PostgreSQL fills in `count` of each.
        unsafe {
            let array = DatumType::of(self.type_oid()).datum(Value::Bytes(array));
            let array: *mut pg_sys::ArrayType = pg_sys::pg_detoast_datum(array.cast_mut_ptr()).cast();
            let element = (*array).elemtype;
            pg_sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut alignment);
            pg_sys::deconstruct_array(
                array,
                element,
                length.into(),
                by_value,
                alignment,
                &mut datums,
                &mut nulls,
                &mut count,
            );
            let ty = DatumType::of(element);
            let values = (0..count as usize).map(|index| ty.scalar(*datums.add(index), *nulls.add(index)));
            (logical_type(element, -1), values.collect())
        }
    }
}
