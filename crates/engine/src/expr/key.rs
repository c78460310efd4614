//! Keys for grouping, DISTINCT and joins: values that are identical exactly when the originals are equal.

use super::{Encoding, Expr, Function, TextFunction};
use crate::vector::LogicalType;

pub struct Key {
    /// Its vectors have the form `Words`, `Bytes` or `Dictionary`. A key that is a word also sorts as the
    /// original does, if that has a known order.
    pub expr: Expr,
    pub restore: Restore,
}

/// How to get a group's value back from its key.
pub enum Restore {
    /// The key is the value.
    Same,
    /// By this expression, in which column 0 is the key. It cannot fail.
    By(Expr),
    /// The key has lost something that shows, such as the sign of -0: keep any one of the group's values.
    AnyValue,
}

impl Expr {
    pub fn key(&self) -> Key {
        let to_key = |ty| Self::total_call(Function::ToKey, ty, vec![self.clone()]);
        match self.ty {
            LogicalType::Float32 | LogicalType::Float64 => {
                Key { expr: to_key(LogicalType::Int64), restore: Restore::AnyValue }
            }
            LogicalType::Numeric { fixed_scale: Some(_) } => {
                let key = Self::column(0, LogicalType::Int64);
                let restore = Restore::By(Self::total_call(Function::FromKey, self.ty, vec![key]));
                Key { expr: to_key(LogicalType::Int64), restore }
            }
            LogicalType::Numeric { .. } | LogicalType::Interval => {
                Key { expr: to_key(LogicalType::Binary), restore: Restore::AnyValue }
            }
            LogicalType::Char { length: None } => {
                Key { expr: self.clone().unpadded(), restore: Restore::AnyValue }
            }
            _ => Key { expr: self.clone(), restore: Restore::Same },
        }
    }

    /// A `char(n)` as text.
    pub fn unpadded(self) -> Self {
        let trim = Function::Text(TextFunction::Trim { start: false, end: true }, Encoding::SingleByte);
        Self::total_call(trim, LogicalType::Text, vec![self])
    }
}
