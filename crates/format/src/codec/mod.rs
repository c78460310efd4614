//! General-purpose compression of small blocks, the last and optional stage.

pub(crate) mod pglz;

use std::cell::RefCell;

use zstd::zstd_safe::{self, CCtx, DCtx};

use crate::encoding::Encoding;
use crate::error::{Error, Result, ensure};
use crate::wire;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Lz4,
    Zstd,
    Pglz,
}

/// From this zstd level on, the user is taken to want size more than speed.
const ARCHIVAL_LEVEL: i32 = 10;

pub(crate) struct Compressor {
    codec: Codec,
    level: i32,
    zstd: Option<CCtx<'static>>,
}

impl Compressor {
    /// `None` for [`Codec::None`].
    pub fn new(codec: Codec, level: i32) -> Option<Self> {
        (codec != Codec::None).then_some(Self { codec, level, zstd: None })
    }

    pub fn encoding(&self) -> Encoding {
        match self.codec {
            Codec::None => Encoding::Plain,
            Codec::Lz4 => Encoding::Lz4,
            Codec::Zstd => Encoding::Zstd,
            Codec::Pglz => Encoding::Pglz,
        }
    }

    /// Whether shrinking `size` bytes to `compressed_size` is worth decompressing them on every read.
    /// `percent` is the largest share of the size that is, unless the level asks for the smallest table.
    pub fn pays(&self, compressed_size: usize, size: usize, percent: usize) -> bool {
        let percent = if self.codec == Codec::Zstd && self.level >= ARCHIVAL_LEVEL { 90 } else { percent };
        compressed_size * 100 <= size * percent
    }

    /// Replaces the contents of `out` with `input`, compressed.
    pub fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        let size = match self.codec {
            Codec::None => return wire::put_bytes(out, input),
            Codec::Lz4 => {
                let room = wire::put_zeros(out, lz4_flex::block::get_maximum_output_size(input.len()))?;
                lz4_flex::block::compress_into(input, room).map_err(|_| Error::TooLarge)?
            }
            Codec::Pglz => {
                pglz::compress(input, wire::put_zeros(out, pglz::max_compressed_size(input.len()))?)
            }
            Codec::Zstd => {
                self.zstd = self.zstd.take().or_else(CCtx::try_create);
                let context = self.zstd.as_mut().ok_or(Error::OutOfMemory)?;
                out.try_reserve(zstd_safe::compress_bound(input.len()))?;
                // With room for the worst case, only allocation can fail.
                context.compress(out, input, self.level).map_err(|_| Error::OutOfMemory)?
            }
        };
        out.truncate(size);
        Ok(())
    }
}

/// Appends the `size` bytes that `input` holds under `encoding`, which is a codec or plain.
pub(crate) fn decompress(encoding: Encoding, input: &[u8], size: usize, out: &mut Vec<u8>) -> Result<()> {
    const PART: &str = "compressed block";
    thread_local!(static ZSTD: RefCell<Option<DCtx<'static>>> = const { RefCell::new(None) });

    // A damaged size must not cause a huge allocation.
    let plausible = match encoding {
        Encoding::Plain => size == input.len(),
        Encoding::Lz4 | Encoding::Pglz => size / 256 <= input.len(),
        Encoding::Zstd => {
            zstd_safe::get_frame_content_size(input).is_ok_and(|stored| stored == Some(size as u64))
        }
        _ => false,
    };
    ensure(plausible, PART)?;
    let written = match encoding {
        Encoding::Lz4 => lz4_flex::block::decompress_into(input, wire::put_zeros(out, size)?).ok(),
        Encoding::Pglz => pglz::decompress(input, wire::put_zeros(out, size)?),
        Encoding::Zstd => ZSTD.with_borrow_mut(|context| {
            *context = context.take().or_else(DCtx::try_create);
            let context = context.as_mut().ok_or(Error::OutOfMemory)?;
            Ok::<_, Error>(context.decompress(wire::put_zeros(out, size)?, input).ok())
        })?,
        _ => return wire::put_bytes(out, input),
    };
    ensure(written == Some(size), PART)
}
