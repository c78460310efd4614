//! Makes the few expressions that the planner adds to a query.

use pgcolumnar_engine::vector::LogicalType;
use pgrx::pg_sys::{self, NodeTag};

use super::expr::logical_type;
use super::nodes::{Expression, expression_list, list_of, new_node};

impl Expression {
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
