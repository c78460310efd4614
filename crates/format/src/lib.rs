//! PGCN v1 as bytes. `docs/format.md` is the specification.
//!
//! [`encode_column`] turns a [`ColumnBuffer`] into a segment: one column of one stripe. Its
//! [`ColumnHead`] holds the statistics and says where the other parts lie. A scan opens those as a
//! [`Chunk`] or a [`Dictionary`] and works a vector at a time; a [`ColumnCursor`] fetches single rows.
//!
//! Nothing here needs aligned or padded input. Damaged bytes give an [`Error`] or wrong values, but
//! never a panic.

#[cfg(target_endian = "big")]
compile_error!("the SIMD kernels assume a little-endian CPU");

mod bloom;
mod buffer;
mod chunk;
mod codec;
mod cursor;
mod dictionary;
mod encoding;
mod error;
mod head;
mod kernel;
mod layout;
mod mask;
pub mod memory;
pub mod numeric;
mod probe;
pub mod row;
mod statistics;
mod stream;
#[cfg(test)]
mod tests;
mod value;
mod wire;
mod write;

pub use buffer::{ColumnBuffer, InputColumn};
pub use chunk::{Chunk, Element};
pub use codec::Codec;
pub use cursor::{ColumnCursor, SegmentSource};
pub use dictionary::{Dictionary, Entries};
pub use encoding::{Encoding, EncodingSet};
pub use error::Error;
pub use head::{ColumnHead, Representation};
pub use kernel::bitmap::deposit_bits;
pub use mask::RowMask;
pub use statistics::{Bounds, Statistics};
pub use value::{ColumnKind, Value};
pub use write::{EncodeOptions, EncodedColumn, encode_column};

/// The number of values that are decoded at a time.
pub const VECTOR_SIZE: usize = 1024;

/// The first index below `len` for which `precedes` is false, given that it is true for a prefix.
#[inline(always)]
fn partition_point(len: usize, mut precedes: impl FnMut(usize) -> bool) -> usize {
    let (mut low, mut size) = (0, len);
    while size > 0 {
        let half = size / 2;
        low = std::hint::select_unpredictable(precedes(low + half), low + size - half, low);
        size = half;
    }
    low
}
