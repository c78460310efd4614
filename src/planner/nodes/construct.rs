//! Makes the few expressions that the planner adds to a query.

use std::ffi::CString;

use pgcolumnar_engine::vector::LogicalType;
use pgrx::pg_sys::{self, BoolExprType, List, NodeTag, Oid};

use super::{Expression, copy, expression_list, list_of, new_node};
use crate::planner::expr::logical_type;

impl Expression {
    /// A constant that carries text through the copying and serializing of a plan.
    pub fn note(text: &str) -> Self {
        let text = CString::new(text).unwrap_or_default();
        // SAFETY: the constant owns a copy of the string.
        unsafe {
            let datum = pg_sys::pstrdup(text.as_ptr()).into();
            Self::new(pg_sys::makeConst(pg_sys::CSTRINGOID, -1, Oid::INVALID, -2, datum, false, false))
        }
    }

    /// A reference to this expression as the column `number` of the plan below.
    pub fn as_input(self, number: i16) -> Self {
        let type_oid = self.type_oid();
        // SAFETY: takes plain values.
        unsafe {
            Self::new(pg_sys::makeVar(
                pg_sys::OUTER_VAR as _,
                number,
                type_oid,
                self.typmod(),
                self.collation(),
                0,
            ))
        }
    }

    /// As [`Self::as_input`], for a join's inner plan.
    pub fn as_inner_input(self, number: i16) -> Self {
        let input = self.as_input(number);
        // SAFETY: the column has just been made.
        unsafe { (*input.as_ptr::<pg_sys::Var>()).varno = pg_sys::INNER_VAR as _ };
        input
    }

    pub fn bigint(value: i64) -> Self {
        // SAFETY: the value is of the type, which is passed by value.
        unsafe {
            Self::new(pg_sys::makeConst(
                pg_sys::INT8OID,
                -1,
                pg_sys::InvalidOid,
                8,
                value.into(),
                false,
                true,
            ))
        }
    }

    /// Some constant of this expression's type that is not NULL, if one is easy to name.
    pub fn any_constant(self) -> Option<Self> {
        let (type_oid, ty) = (self.type_oid(), logical_type(self.type_oid(), -1));
        // SAFETY: zero is a value of each of these types. The words are passed by value, the others are varlenas.
        unsafe {
            let value = match ty {
                _ if ty.is_ordered_word() || ty.is_float() => pg_sys::Datum::null(),
                LogicalType::Text | LogicalType::Char { .. } => pg_sys::cstring_to_text(c"".as_ptr()).into(),
                LogicalType::Numeric { .. } => pgrx::IntoDatum::into_datum(pgrx::AnyNumeric::from(0))?,
                _ => return None,
            };
            let length = pg_sys::get_typlen(type_oid).into();
            Some(Self::new(pg_sys::makeConst(
                type_oid,
                -1,
                self.collation(),
                length,
                value,
                false,
                ty.is_word(),
            )))
        }
    }

    pub fn boolean(operator: BoolExprType::Type, operands: &[Self]) -> Self {
        // SAFETY: the operands are expressions.
        unsafe { Self::new(pg_sys::makeBoolExpr(operator, expression_list(operands), -1)) }
    }

    /// Nothing, if there are no conditions.
    pub fn conjunction(conditions: &[Self]) -> Self {
        match conditions {
            [] => Self::list(&[]),
            &[only] => only,
            _ => Self::boolean(BoolExprType::AND_EXPR, conditions),
        }
    }

    /// `operator` has to take the two types, and return `boolean`.
    pub fn compared(self, operator: Oid, other: Self) -> Self {
        let (left, right, collation) = (self.as_ptr(), other.as_ptr(), self.collation());
        // SAFETY: both sides are expressions.
        unsafe {
            Self::new(pg_sys::make_opclause(
                operator,
                pg_sys::BOOLOID,
                false,
                left,
                right,
                Oid::INVALID,
                collation,
            ))
        }
    }

    /// # Safety
    /// The values of the two types are stored alike.
    pub unsafe fn relabelled(self, type_oid: Oid, typmod: i32) -> Self {
        let form = pg_sys::CoercionForm::COERCE_IMPLICIT_CAST;
        // SAFETY: by the caller's promise.
        unsafe { Self::new(pg_sys::makeRelabelType(self.as_ptr(), type_oid, typmod, self.collation(), form)) }
    }

    pub fn not_false_test(self) -> Self {
        // SAFETY: the node is a complete expression.
        unsafe {
            let test: &mut pg_sys::BooleanTest = new_node(NodeTag::T_BooleanTest);
            (test.arg, test.booltesttype, test.location) =
                (self.as_ptr(), pg_sys::BoolTestType::IS_NOT_FALSE, -1);
            Self::new(test)
        }
    }

    pub fn null_test(self, kind: pg_sys::NullTestType::Type) -> Self {
        // SAFETY: the node is a complete expression.
        unsafe {
            let test: &mut pg_sys::NullTest = new_node(NodeTag::T_NullTest);
            (test.arg, test.nulltesttype, test.location) = (self.as_ptr(), kind, -1);
            Self::new(test)
        }
    }

    /// `COALESCE`, with another value of the same type.
    pub fn or_else(self, other: Self) -> Self {
        // SAFETY: the node is a complete expression.
        unsafe {
            let node: &mut pg_sys::CoalesceExpr = new_node(NodeTag::T_CoalesceExpr);
            (node.coalescetype, node.coalescecollid, node.location) = (self.type_oid(), self.collation(), -1);
            node.args = expression_list(&[self, other]);
            Self::new(node)
        }
    }

    /// `CASE WHEN condition THEN self END`.
    pub fn only_if(self, condition: Self) -> Self {
        // SAFETY: the nodes are complete expressions.
        unsafe {
            let arm: &mut pg_sys::CaseWhen = new_node(NodeTag::T_CaseWhen);
            (arm.expr, arm.result, arm.location) = (condition.as_ptr(), self.as_ptr(), -1);
            let case: &mut pg_sys::CaseExpr = new_node(NodeTag::T_CaseExpr);
            (case.casetype, case.casecollid, case.location) = (self.type_oid(), self.collation(), -1);
            case.args = list_of([&raw mut *arm]);
            case.defresult = pg_sys::makeNullConst(case.casetype, self.typmod(), case.casecollid).cast();
            Self::new(case)
        }
    }
}

/// Target entries, with copies of the expressions.
pub fn target_list(expressions: &[Expression]) -> *mut List {
    list_of(expressions.iter().zip(1..).map(|(expression, number)| {
        let name = CString::new(format!("column{number}")).unwrap_or_default();
        // SAFETY: the entry owns copies of the expression and the name.
        unsafe {
            pg_sys::makeTargetEntry(copy(expression.as_ptr()), number, pg_sys::pstrdup(name.as_ptr()), false)
        }
    }))
}
