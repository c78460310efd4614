//! A file of either format, read from start to end.

use std::path::Path;
use std::sync::Arc;

use crate::arrow::ArrowFile;
use crate::binding::{Binding, Part};
use crate::error::Result;
use crate::listing::Format;
use crate::parquet::{ParquetFile, RowGroup};
use crate::types::{Field, FileType, Shape};

pub enum InputFile {
    Parquet(Arc<ParquetFile>),
    Arrow(Box<ArrowFile>),
}

pub type Parts = Box<dyn Iterator<Item = Result<Box<dyn Part>>>>;

impl InputFile {
    pub fn open(path: &Path, format: Format) -> Result<Self> {
        match format {
            Format::Parquet => ParquetFile::open(path).map(|file| Self::Parquet(file.into())),
            Format::Arrow => ArrowFile::open(path).map(|file| Self::Arrow(file.into())),
        }
    }

    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Parquet(file) => file.fields(),
            Self::Arrow(file) => file.fields(),
        }
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.fields().iter().map(|field| &*field.name)
    }

    /// Whether a field is known to hold only NULLs. Its type is then no more than its writer's guess.
    pub fn is_all_null(&self, field: usize) -> bool {
        self.fields()[field].shape == Shape::Scalar(FileType::Null)
            || matches!(self, Self::Parquet(file) if file.is_all_null(field))
    }

    /// In the order of their rows.
    pub fn into_parts(self, bindings: Arc<[Binding]>) -> Parts {
        match self {
            Self::Parquet(file) => {
                let groups =
                    (0..file.row_group_count()).map(move |index| RowGroup::new(&file, index, &bindings));
                Box::new(groups.flat_map(|mut group| std::iter::from_fn(move || group.next_part())).map(Ok))
            }
            Self::Arrow(mut file) => {
                Box::new(std::iter::from_fn(move || file.next_part(&bindings).transpose()))
            }
        }
    }
}
