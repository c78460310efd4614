//! Between a file's raw values and a table's stored ones. Nothing is ever rounded or cut to fit.
//!
//! Either kind can become an [`Item`], and an item either kind or text. That is the definition of each
//! conversion; [`Conversion`] takes shortcuts for whole vectors where it can.

mod conversion;
mod item;
mod literal;
mod store;
mod text;

pub use conversion::{Conversion, Linear};
pub use item::{Item, unscaled};
pub use literal::Literal;
