//! Values for the columns of a semi join's right side.
//!
//! No query can name those above the join, and the engine does not return them. But if `a.x = b.x` is the
//! join's condition and `a.x = c.x` a later one, PostgreSQL may test `b.x = c.x` instead, or sort by `b.x`.

use pgrx::pg_sys::{self, CoercionContext, CoercionForm, EquivalenceClass, EquivalenceMember};

use super::Pair;
use super::clauses::Key;
use crate::planner::nodes::{Expression, items};

#[derive(Clone, Copy)]
pub struct StandIn {
    pub column: Expression,
    /// An equal value of the same type, from the left side.
    pub value: Expression,
}

/// One for each column of the right side that the join has to return. `None` if some column has none.
///
/// # Safety
/// `pair` is a semi join, and `keys` are its keys, with the left side first.
pub unsafe fn stand_ins(pair: Pair, keys: &[Key]) -> Option<Vec<StandIn>> {
    // SAFETY: by the caller's promise.
    unsafe {
        let [outputs, right] = [pair.rel, pair.inner].map(|rel| Expression::all((*(*rel).reltarget).exprs));
        let stand_in = |&column: &Expression| {
            let class = only_class(pair, column)?;
            let key = keys.iter().find(|key| key.class == class)?;
            Some(StandIn { column, value: cast_like(key.sides[0], column)? })
        };
        let is_right = |output: &&Expression| right.iter().any(|column| column.is_same_variable(**output));
        outputs.iter().filter(is_right).map(stand_in).collect()
    }
}

/// The class of values that equal the column, unless the column also takes part in other equalities.
///
/// # Safety
/// `pair` is valid.
unsafe fn only_class(pair: Pair, column: Expression) -> Option<*mut EquivalenceClass> {
    let mut uses = Vec::new();
    // SAFETY: by the caller's promise.
    unsafe {
        for &class in items::<EquivalenceClass>((*pair.root).eq_classes) {
            let members = items::<EquivalenceMember>((*class).ec_members);
            for &member in members.iter().filter(|&&member| members.len() > 1 && !(*member).em_is_child) {
                let value = Expression::new((*member).em_expr);
                if value.contains(|part| part.is_same_variable(column)) {
                    let bare =
                        value.cast::<pg_sys::RelabelType>().map_or(value, |node| Expression::new(node.arg));
                    uses.push((class, bare.is_same_variable(column)));
                }
            }
        }
    }
    if let [(class, true)] = uses[..] { Some(class) } else { None }
}

/// The cast cannot fail, as `value` is only computed where it equals a value of `model`.
fn cast_like(value: Expression, model: Expression) -> Option<Expression> {
    let mut typmod = model.typmod();
    // SAFETY: both are expressions, and a cast that needs no parser state is made or refused.
    unsafe {
        let type_oid = pg_sys::getBaseTypeAndTypmod(model.type_oid(), &mut typmod);
        Expression::new(pg_sys::coerce_to_target_type(
            std::ptr::null_mut(),
            value.as_ptr(),
            value.type_oid(),
            type_oid,
            typmod,
            CoercionContext::COERCION_EXPLICIT,
            CoercionForm::COERCE_IMPLICIT_CAST,
            -1,
        ))
        .non_null()
    }
}
