//! The compression of pages. The size that a header claims bounds what is decompressed.

use std::io::{Read, Write};

use parquet::basic::CompressionCodec as Codec;
use pgcolumnar_format::memory;

use crate::error::{Error, Result, ensure};

const BROTLI_BUFFER_BYTES: usize = 4096;

pub fn decompress(codec: Codec, from: &[u8], into: &mut [u8]) -> Result<()> {
    let fill = |reader: &mut dyn Read, into: &mut [u8]| {
        reader.read_exact(into).is_ok() && reader.read(&mut [0]).is_ok_and(|extra| extra == 0)
    };
    let size = Some(into.len());
    let is_whole = match codec {
        _ if into.is_empty() => true,
        Codec::UNCOMPRESSED => fill(&mut &*from, into),
        Codec::SNAPPY => snap::raw::Decoder::new().decompress(from, into).ok() == size,
        Codec::GZIP => fill(&mut flate2::bufread::MultiGzDecoder::new(from), into),
        Codec::BROTLI => fill(&mut brotli::Decompressor::new(from, BROTLI_BUFFER_BYTES), into),
        Codec::ZSTD => zstd::bulk::decompress_to_buffer(from, into).ok() == size,
        // Writers disagreed on what the older id means.
        Codec::LZ4 if hadoop_lz4(from, into).is_some() => true,
        Codec::LZ4 | Codec::LZ4_RAW => lz4_flex::block::decompress_into(from, into).ok() == size,
        Codec::LZO => return Err(Error::unsupported("the codec LZO")),
    };
    ensure(is_whole, "compressed page")
}

/// Blocks that each start with both their sizes.
fn hadoop_lz4(mut from: &[u8], mut into: &mut [u8]) -> Option<()> {
    while !into.is_empty() {
        let mut size = || Some(u32::from_be_bytes(from.split_off(..4)?.try_into().ok()?) as usize);
        let (plain_size, packed_size) = (size()?, size()?);
        let (block, plain) = (from.split_off(..packed_size)?, into.split_off_mut(..plain_size)?);
        lz4_flex::block::decompress_into(block, plain).ok().filter(|&size| size == plain_size)?;
    }
    Some(())
}

pub fn compress(codec: Codec, from: Vec<u8>) -> Result<Vec<u8>> {
    if codec == Codec::UNCOMPRESSED {
        return Ok(from);
    }
    // Snappy's bound is the loosest.
    let mut into = memory::filled(0, 1024 + from.len() + from.len() / 5)?;
    let (room, mut rest) = (into.len(), &mut into[..]);
    let size = match codec {
        Codec::SNAPPY => snap::raw::Encoder::new().compress(&from, rest).map_err(std::io::Error::from)?,
        Codec::ZSTD => zstd::bulk::compress_to_buffer(&from, rest, 1)?,
        Codec::LZ4_RAW => lz4_flex::block::compress_into(&from, rest).map_err(std::io::Error::other)?,
        Codec::GZIP => {
            let mut encoder = flate2::write::GzEncoder::new(rest, flate2::Compression::default());
            encoder.write_all(&from)?;
            room - encoder.finish()?.len()
        }
        Codec::BROTLI => {
            let parameters = brotli::enc::BrotliEncoderParams { quality: 4, ..Default::default() };
            brotli::BrotliCompress(&mut &from[..], &mut rest, &parameters)?
        }
        _ => unreachable!("no other codec is offered"),
    };
    into.truncate(size);
    Ok(into)
}

/// Lets a false size be refused before its memory is touched.
pub fn most_plain_bytes(codec: Codec, stored_bytes: usize) -> usize {
    stored_bytes.saturating_mul(match codec {
        Codec::SNAPPY => 22,
        Codec::LZ4 | Codec::LZ4_RAW => 256,
        Codec::GZIP => 1033,
        Codec::ZSTD => 1 << 15,
        _ => usize::MAX,
    })
}
