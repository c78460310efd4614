//! The four kinds of custom path and custom scan, and what all of them hold.

use std::ffi::CStr;

use pgrx::pg_sys::{self, CustomPath, CustomScan, List, NodeTag, Path};

use super::plan_step;
use crate::compat::planner::CUSTOMPATH_SUPPORT_PROJECTION;
use crate::planner::nodes::{Expression, expression_list, items, list_of, new_node};
use crate::planner::scan;

#[derive(Clone, Copy, PartialEq)]
pub enum StepKind {
    Scan,
    Aggregate,
    TopN,
    Join,
}

struct Methods {
    path: pg_sys::CustomPathMethods,
    plan: pg_sys::CustomScanMethods,
}

// SAFETY: its only pointers are to constant strings.
unsafe impl Sync for Methods {}

static METHODS: [Methods; 4] = [
    StepKind::Scan.methods(),
    StepKind::Aggregate.methods(),
    StepKind::TopN.methods(),
    StepKind::Join.methods(),
];

pub fn register_methods() {
    for methods in &METHODS {
        // SAFETY: the methods are static.
        unsafe { pg_sys::RegisterCustomScanMethods(&methods.plan) };
    }
}

impl StepKind {
    const ALL: [Self; 4] = [Self::Scan, Self::Aggregate, Self::TopN, Self::Join];

    const fn methods(self) -> Methods {
        let name: &CStr = match self {
            Self::Scan => c"ColumnarScan",
            Self::Aggregate => c"ColumnarAggregate",
            Self::TopN => c"ColumnarTopN",
            Self::Join => c"ColumnarHashJoin",
        };
        Methods {
            path: pg_sys::CustomPathMethods {
                CustomName: name.as_ptr(),
                PlanCustomPath: Some(if matches!(self, Self::Scan) { scan::plan } else { plan_step }),
                ReparameterizeCustomPathByChild: None,
            },
            plan: pg_sys::CustomScanMethods {
                CustomName: name.as_ptr(),
                CreateCustomScanState: Some(crate::executor::create_state),
            },
        }
    }

    /// # Safety
    /// `path` is valid.
    pub unsafe fn of_path(path: *const Path) -> Option<Self> {
        // SAFETY: the tag tells the type.
        let methods = unsafe {
            ((*path).type_ == NodeTag::T_CustomPath).then(|| (*path.cast::<CustomPath>()).methods)?
        };
        Self::ALL.into_iter().find(|&kind| std::ptr::eq(methods, &METHODS[kind as usize].path))
    }

    /// # Safety
    /// `plan` is valid.
    pub unsafe fn of_plan(plan: *const pg_sys::Plan) -> Option<Self> {
        // SAFETY: the tag tells the type.
        let methods = unsafe {
            ((*plan).type_ == NodeTag::T_CustomScan).then(|| (*plan.cast::<CustomScan>()).methods)?
        };
        Self::ALL.into_iter().find(|&kind| std::ptr::eq(methods, &METHODS[kind as usize].plan))
    }

    /// A path without rows or costs.
    ///
    /// # Safety
    /// `rel` is valid.
    pub unsafe fn new_path<'a>(
        self,
        rel: *mut pg_sys::RelOptInfo,
        target: *mut pg_sys::PathTarget,
    ) -> &'a mut CustomPath {
        // SAFETY: the tag is that of the type.
        let path: &mut CustomPath = unsafe { new_node(NodeTag::T_CustomPath) };
        path.path.pathtype = NodeTag::T_CustomScan;
        path.path.parent = rel;
        path.path.pathtarget = target;
        // SAFETY: by the caller's promise.
        path.path.parallel_safe = unsafe { (*rel).consider_parallel };
        path.flags = CUSTOMPATH_SUPPORT_PROJECTION;
        path.methods = &METHODS[self as usize].path;
        path
    }

    pub fn new_plan<'a>(
        self,
        path: &CustomPath,
        targets: *mut List,
        conditions: &Conditions,
    ) -> &'a mut CustomScan {
        // SAFETY: the tag is that of the type.
        let plan: &mut CustomScan = unsafe { new_node(NodeTag::T_CustomScan) };
        plan.scan.plan.targetlist = targets;
        plan.scan.plan.qual = expression_list(&conditions.residual);
        plan.custom_exprs = list_of([expression_list(&conditions.native)]);
        plan.flags = path.flags;
        plan.methods = &METHODS[self as usize].plan;
        plan
    }
}

/// Conditions in their order of evaluation: the engine's first, then PostgreSQL's.
#[derive(Default)]
pub struct Conditions {
    pub native: Vec<Expression>,
    pub residual: Vec<Expression>,
}

impl Conditions {
    /// # Safety
    /// `plan` is a native step.
    pub unsafe fn of_plan(plan: &CustomScan) -> Self {
        // SAFETY: `new_plan` made these lists.
        unsafe {
            let native = Expression::all(items(plan.custom_exprs)[0]).to_vec();
            Self { native, residual: Expression::all(plan.scan.plan.qual).to_vec() }
        }
    }

    pub fn all(&self) -> Vec<Expression> {
        [&self.native[..], &self.residual[..]].concat()
    }
}
