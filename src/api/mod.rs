//! What users call: the `pgcolumnar.*` functions, settings and table options.

pub mod settings;
