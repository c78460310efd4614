//! What each kind of expression node is made of, as safe values.

use std::ffi::{CStr, c_char};

use pgcolumnar_engine::vector::{LogicalType, Scalar, Value};
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::logical_type;
use crate::executor::datum::DatumType;
use crate::planner::nodes::{Expression, expression_list};

pub enum Kind<'a> {
    Var(&'a pg_sys::Var),
    Const(Scalar),
    Param(&'a pg_sys::Param),
    /// `CURRENT_DATE` and its kin.
    SessionValue,
    Relabel(Expression),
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
    CastByText(Expression),
    Bool(pg_sys::BoolExprType::Type, Vec<Expression>),
    NullTest {
        arg: Expression,
        is_null: bool,
    },
    BooleanTest(pg_sys::BoolTestType::Type, Expression),
    /// Pairs of a condition and a result, then the default.
    Case {
        subject: Option<Expression>,
        parts: Vec<Expression>,
    },
    Coalesce(Vec<Expression>),
    Extreme {
        greatest: bool,
        collation: Oid,
        args: Vec<Expression>,
    },
    Array(Vec<Expression>),
    Other,
}

pub struct Call {
    pub function: Oid,
    /// Invalid for a plain function call.
    pub operator: Oid,
    pub collation: Oid,
    pub args: Vec<Expression>,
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

impl Expression {
    /// A call of a built-in function whose arguments are mere placeholders, and those.
    pub fn synthesize(function: u32, result: Oid, arg_types: &[Oid], collation: Oid) -> (Self, Vec<Self>) {
        // SAFETY: these only allocate nodes.
        unsafe {
            let placeholder = |&ty| Self::new(pg_sys::makeNullConst(ty, -1, collation));
            let args: Vec<_> = arg_types.iter().map(placeholder).collect();
            let list = expression_list(&args);
            let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
            (Self::new(pg_sys::makeFuncExpr(function.into(), result, list, collation, collation, form)), args)
        }
    }

    pub fn kind(&self) -> Kind<'_> {
        // SAFETY: each cast is to the struct that the tag names, whose fields here are expressions.
        unsafe {
            let operator_call = |operator, function, collation, args| {
                let function = if function == Oid::INVALID { pg_sys::get_opcode(operator) } else { function };
                Call { function, operator, collation, args: Self::all(args).to_vec() }
            };
            let binary = || {
                let node = &*self.as_ptr::<pg_sys::OpExpr>();
                operator_call(node.opno, node.opfuncid, node.inputcollid, node.args)
            };
            match self.tag() {
                NodeTag::T_Var => Kind::Var(&*self.as_ptr()),
                NodeTag::T_Param => Kind::Param(&*self.as_ptr()),
                NodeTag::T_SQLValueFunction => Kind::SessionValue,
                NodeTag::T_Const => {
                    let node = &*self.as_ptr::<pg_sys::Const>();
                    Kind::Const(DatumType::of(node.consttype).scalar(node.constvalue, node.constisnull))
                }
                NodeTag::T_RelabelType => {
                    Kind::Relabel(Self::new((*self.as_ptr::<pg_sys::RelabelType>()).arg))
                }
                NodeTag::T_CoerceViaIO => {
                    Kind::CastByText(Self::new((*self.as_ptr::<pg_sys::CoerceViaIO>()).arg))
                }
                NodeTag::T_OpExpr => Kind::Operator(binary()),
                NodeTag::T_DistinctExpr => Kind::Distinct(binary()),
                NodeTag::T_NullIfExpr => Kind::NullIf(binary()),
                NodeTag::T_FuncExpr => {
                    let node = &*self.as_ptr::<pg_sys::FuncExpr>();
                    let (function, collation, args) =
                        (node.funcid, node.inputcollid, Self::all(node.args).to_vec());
                    Kind::Function(Call { function, operator: Oid::INVALID, collation, args })
                }
                NodeTag::T_ScalarArrayOpExpr => {
                    let node = &*self.as_ptr::<pg_sys::ScalarArrayOpExpr>();
                    let call = operator_call(node.opno, node.opfuncid, node.inputcollid, node.args);
                    Kind::Quantified { call, any: node.useOr }
                }
                NodeTag::T_BoolExpr => {
                    let node = &*self.as_ptr::<pg_sys::BoolExpr>();
                    Kind::Bool(node.boolop, Self::all(node.args).to_vec())
                }
                NodeTag::T_NullTest if !(*self.as_ptr::<pg_sys::NullTest>()).argisrow => {
                    let node = &*self.as_ptr::<pg_sys::NullTest>();
                    let is_null = node.nulltesttype == pg_sys::NullTestType::IS_NULL;
                    Kind::NullTest { arg: Self::new(node.arg), is_null }
                }
                NodeTag::T_BooleanTest => {
                    let node = &*self.as_ptr::<pg_sys::BooleanTest>();
                    Kind::BooleanTest(node.booltesttype, Self::new(node.arg))
                }
                NodeTag::T_CaseExpr => {
                    let node = &*self.as_ptr::<pg_sys::CaseExpr>();
                    let arms = Self::all(node.args).iter().map(|arm| &*arm.as_ptr::<pg_sys::CaseWhen>());
                    let parts = arms.flat_map(|arm| [arm.expr, arm.result]).chain([node.defresult]);
                    let subject = (!node.arg.is_null()).then(|| Self::new(node.arg));
                    Kind::Case { subject, parts: parts.map(|part| Self::new(part)).collect() }
                }
                NodeTag::T_CoalesceExpr => {
                    Kind::Coalesce(Self::all((*self.as_ptr::<pg_sys::CoalesceExpr>()).args).to_vec())
                }
                NodeTag::T_MinMaxExpr => {
                    let node = &*self.as_ptr::<pg_sys::MinMaxExpr>();
                    let greatest = node.op == pg_sys::MinMaxOp::IS_GREATEST;
                    Kind::Extreme {
                        greatest,
                        collation: node.inputcollid,
                        args: Self::all(node.args).to_vec(),
                    }
                }
                NodeTag::T_ArrayExpr if !(*self.as_ptr::<pg_sys::ArrayExpr>()).multidims => {
                    Kind::Array(Self::all((*self.as_ptr::<pg_sys::ArrayExpr>()).elements).to_vec())
                }
                _ => Kind::Other,
            }
        }
    }

    /// The type, with nothing assumed from its modifier.
    pub fn ty(self) -> LogicalType {
        let ty = logical_type(self.type_oid(), -1);
        if ty.is_numeric() { LogicalType::NUMERIC } else { ty }
    }

    /// Its distinct `Var`s, those within placeholders too.
    pub fn vars(self) -> Vec<Self> {
        let mut distinct = Vec::new();
        self.visit(&mut |part| {
            if part.tag() == NodeTag::T_Var && !distinct.contains(&part) {
                distinct.push(part);
            }
            true
        });
        distinct
    }

    /// A condition of `CASE subject WHEN`, copied with the subject in its placeholder's place.
    pub fn with_subject(self, subject: Self) -> Option<Self> {
        // SAFETY: only the copy is changed, and each cast is to the struct that the tag names.
        unsafe {
            let mut copy: *mut pg_sys::Node = pg_sys::copyObjectImpl(self.as_ptr()).cast();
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
            *place = subject.as_ptr();
            // An inlined operator may have used the subject more than once.
            let has_placeholder = Self::new(copy).contains(|part| part.tag() == NodeTag::T_CaseTestExpr);
            (!has_placeholder).then_some(Self::new(copy))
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
