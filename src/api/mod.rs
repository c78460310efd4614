//! What users call: the `pgcolumnar.*` functions, settings and table options.

mod catalog;
mod conversion;
mod inspection;
mod maintenance;
pub mod options;
mod relation;
pub mod settings;
