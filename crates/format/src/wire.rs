//! Bytes and variable-length integers, written and read back with bounds checks.

use crate::error::{Error, Result};

/// Appends `value` seven bits at a time, lowest first, with the top bit set on all but the last byte.
pub fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends `value` with its sign moved to the lowest bit, so that small negatives stay short.
pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, (value << 1 ^ value >> 63) as u64);
}

/// Appends bytes that may be too many to allocate.
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    out.try_reserve(bytes.len())?;
    out.extend_from_slice(bytes);
    Ok(())
}

/// Appends `count` zeros, which may be too many to allocate, and lends them for filling.
pub fn put_zeros(out: &mut Vec<u8>, count: usize) -> Result<&mut [u8]> {
    let start = out.len();
    out.try_reserve(count)?;
    out.resize(start + count, 0);
    Ok(&mut out[start..])
}

/// A size or offset as it is stored.
pub fn stored_size(size: usize) -> Result<u32> {
    u32::try_from(size).map_err(|_| Error::TooLarge)
}

pub struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    const TRUNCATED: Error = Error::Damaged("chunk length");

    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.position..]
    }

    /// Passes over `size` bytes and gives the offset of the first.
    #[inline]
    pub fn skip(&mut self, size: usize) -> Result<usize> {
        if size > self.bytes.len() - self.position {
            return Err(Self::TRUNCATED);
        }
        self.position += size;
        Ok(self.position - size)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes[self.skip(1)?])
    }

    #[inline]
    pub fn unsigned(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::Damaged("integer"))
    }

    #[inline]
    pub fn signed(&mut self) -> Result<i64> {
        let value = self.unsigned()?;
        Ok((value >> 1) as i64 ^ -(value as i64 & 1))
    }

    /// Reads a count that may not exceed `limit`.
    #[inline]
    pub fn count(&mut self, limit: usize) -> Result<usize> {
        usize::try_from(self.unsigned()?).ok().filter(|&count| count <= limit).ok_or(Error::Damaged("count"))
    }
}
