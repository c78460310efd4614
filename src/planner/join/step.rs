//! The join step, as PostgreSQL's nodes.

use pgcolumnar_engine::{JoinKind, Side};
use pgrx::pg_sys::{self, List};

use crate::planner::nodes::{Expression, expression_list, integer_list, integers, items, list_of};

const KINDS: [(JoinKind, &str); 10] = [
    (JoinKind::Inner, "Inner"),
    (JoinKind::Outer(Side::Probe), "Left"),
    (JoinKind::Outer(Side::Build), "Right"),
    (JoinKind::Full, "Full"),
    (JoinKind::Semi(Side::Probe), "Semi"),
    (JoinKind::Semi(Side::Build), "Right Semi"),
    (JoinKind::Anti(Side::Probe), "Anti"),
    (JoinKind::Anti(Side::Build), "Right Anti"),
    (JoinKind::NotIn(Side::Probe), "Not In"),
    (JoinKind::NotIn(Side::Build), "Right Not In"),
];

/// Probes with the rows of its outer plan a table that it builds from those of its inner plan.
pub struct HashJoin {
    pub kind: JoinKind,
    /// The probe side and the build side of each equality.
    pub keys: Vec<[Expression; 2]>,
    /// What else a pair of rows has to meet to match.
    pub conditions: Vec<Expression>,
    pub outputs: Vec<Expression>,
}

impl HashJoin {
    fn kind_index(&self) -> usize {
        KINDS.iter().position(|&(kind, _)| kind == self.kind).expect("every kind is listed")
    }

    pub fn kind_name(&self) -> &'static str {
        KINDS[self.kind_index()].1
    }

    pub fn to_list(&self) -> *mut List {
        list_of([
            integer_list(&[self.kind_index()]),
            expression_list(self.keys.as_flattened()),
            expression_list(&self.conditions),
            expression_list(&self.outputs),
        ])
    }

    /// # Safety
    /// `to_list` made `list`.
    pub unsafe fn from_list(list: *mut List) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            let fields = items::<List>(list);
            Self {
                kind: KINDS[integers(fields[0])[0]].0,
                keys: Expression::all(fields[1]).as_chunks().0.to_vec(),
                conditions: Expression::all(fields[2]).to_vec(),
                outputs: Expression::all(fields[3]).to_vec(),
            }
        }
    }

    pub fn expressions(&self) -> Vec<Expression> {
        [self.keys.as_flattened(), &self.conditions, &self.outputs].concat()
    }

    /// Makes the step read the output columns of its two inputs.
    pub fn bind(&mut self, probe: &[Expression], build: &[Expression]) {
        let keys = self.keys.as_flattened_mut().iter_mut();
        for expression in keys.chain(&mut self.conditions).chain(&mut self.outputs) {
            *expression = bound(*expression, probe, build);
        }
    }
}

fn bound(expression: Expression, probe: &[Expression], build: &[Expression]) -> Expression {
    expression.replace(&mut |part| {
        let number = |inputs: &[Expression]| {
            inputs.iter().position(|input| input.is_same_variable(part)).map(|index| index as i16 + 1)
        };
        part.is_variable().then(|| match (number(probe), number(build)) {
            (Some(number), _) => part.as_input(number),
            (_, Some(number)) => part.as_inner_input(number),
            _ => {
                let computed = part.cast::<pg_sys::PlaceHolderVar>().expect("an input has each column");
                // SAFETY: a placeholder stands for a planned expression.
                bound(unsafe { Expression::new(computed.phexpr) }, probe, build)
            }
        })
    })
}
