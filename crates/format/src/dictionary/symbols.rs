//! The two kinds of FSST symbol table behind one face.

use super::{fsst8, fsst12, fsst12_encoder};
use crate::encoding::Encoding;
use crate::error::{Error, Result};
use crate::memory;

#[derive(Debug)]
pub enum Symbols {
    None,
    Fsst8(Box<fsst8::Symbols>),
    Fsst12(fsst12::Symbols),
}

impl Symbols {
    /// `stored` is empty, or an encoding's id and then its table.
    pub fn parse(stored: &[u8]) -> Result<Self> {
        let Some((&id, table)) = stored.split_first() else { return Ok(Self::None) };
        match Encoding::from_id(id)? {
            Encoding::Fsst => fsst8::Symbols::parse(table).map(Self::Fsst8),
            Encoding::Fsst12 => fsst12::Symbols::parse(table).map(Self::Fsst12),
            _ => Err(Error::Damaged("symbol table")),
        }
    }

    /// Appends the `size` bytes that `payload` holds under `encoding`: this table's, a codec's or none.
    #[inline]
    pub fn expand(&self, encoding: Encoding, payload: &[u8], size: usize, out: &mut Vec<u8>) -> Result<()> {
        match (encoding, self) {
            (Encoding::Fsst, Self::Fsst8(symbols)) => symbols.decode(payload, size, out),
            (Encoding::Fsst12, Self::Fsst12(symbols)) => symbols.decode(payload, size, out),
            _ => crate::codec::decompress(encoding, payload, size, out),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Fsst8(_) => size_of::<fsst8::Symbols>(),
            Self::Fsst12(symbols) => symbols.size_bytes(),
        }
    }
}

pub enum SymbolCompressor {
    Fsst8(Box<fsst::Compressor>),
    Fsst12(fsst12_encoder::Compressor),
}

impl SymbolCompressor {
    pub fn train_fsst8(sample: Vec<&[u8]>) -> Result<Self> {
        /// The library's counters and candidates take about 4 MB.
        const TRAINING_SIZE: usize = 8 << 20;
        memory::check_headroom(TRAINING_SIZE)?;
        Ok(Self::Fsst8(fsst::Compressor::train(&sample).into()))
    }

    pub fn encoding(&self) -> Encoding {
        match self {
            Self::Fsst8(_) => Encoding::Fsst,
            Self::Fsst12(_) => Encoding::Fsst12,
        }
    }

    /// The codes of all `texts`, and 0 followed by where those of each end.
    pub fn compress(&self, texts: &[&[u8]]) -> Result<(Vec<u8>, Vec<u64>)> {
        let (mut codes, mut ends) = (Vec::new(), memory::with_capacity(texts.len() + 1)?);
        ends.push(0);
        match self {
            Self::Fsst8(compressor) => {
                // As much as the library would reserve.
                codes.try_reserve_exact(texts.iter().map(|text| 2 * text.len()).sum())?;
                compressor.compress_bulk_into::<4>(texts, &mut codes, &mut ends);
            }
            Self::Fsst12(compressor) => compressor.compress(texts, &mut codes, &mut ends)?,
        }
        Ok((codes, ends))
    }

    /// What [`Symbols::parse`] reads.
    pub fn table(&self) -> Result<Vec<u8>> {
        let mut table = vec![self.encoding() as u8];
        match self {
            Self::Fsst8(compressor) => fsst8::write_symbols(compressor, &mut table),
            Self::Fsst12(compressor) => compressor.write_symbols(&mut table)?,
        }
        Ok(table)
    }
}
