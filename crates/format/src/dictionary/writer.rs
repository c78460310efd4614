//! Stores a dictionary's entries, with FSST unless a block codec does far better.

use super::block::{HAS_PREFIXES, MAX_PREFIX};
use super::symbols::SymbolCompressor;
use super::{MAX_BLOCK_SHIFT, fsst12_encoder};
use crate::codec::Compressor;
use crate::encoding::{Encoding, EncodingSet};
use crate::error::Result;
use crate::kernel::{packing, vectorized};
use crate::layout::DictionaryHeader;
use crate::memory;
use crate::stream::analysis;
use crate::wire;

/// Fetching one entry decodes its block, which has at most this many entries and about this size.
const SMALL_BLOCK: BlockLimit = BlockLimit { shift: 4, size: 4 << 10 };
/// A block codec finds nothing to work with in less.
const CODEC_BLOCK: BlockLimit = BlockLimit { shift: MAX_BLOCK_SHIFT, size: 16 << 10 };
/// Less than this is stored plain: training takes longer than it could ever save.
const MIN_FSST_SIZE: usize = 8 << 10;
const MIN_FSST12_SIZE: usize = 256 << 10;
/// Each doubling saves about 1.5% on URLs and titles, and doubles the time spent training.
const FSST12_SAMPLE_SIZE: usize = 512 << 10;
const MIN_CODEC_SIZE: usize = 2 << 10;
/// FSST needs twice its input as room, so larger blocks go to the codec.
const MAX_FSST_BLOCK_SIZE: usize = 1 << 20;
/// A codec decodes several times slower than FSST, so its output may be at most this share of FSST's.
const CODEC_PERCENT: usize = 50;
/// How much is front-coded and compressed at a time.
const BATCH_SIZE: usize = 256 << 10;

struct BlockLimit {
    shift: u32,
    size: usize,
}

impl BlockLimit {
    fn shift_for(&self, mean_length: usize) -> u32 {
        (self.size / mean_length.max(1)).max(1).ilog2().min(self.shift)
    }
}

pub struct WrittenDictionary {
    pub header: DictionaryHeader,
    /// The parts before the blocks.
    pub index: Vec<u8>,
    pub blocks: Vec<u8>,
    pub encodings: EncodingSet,
    pub is_ascii: bool,
}

pub fn write(
    entries: &[&[u8]],
    is_text: bool,
    mut codec: Option<&mut Compressor>,
) -> Result<WrittenDictionary> {
    let (mut header, mut index) = (DictionaryHeader::default(), Vec::new());
    let lengths = memory::collect(entries.iter().map(|entry| entry.len() as i64))?;
    let (shortest, longest) = if entries.is_empty() { (0, 0) } else { analysis::bounds(&lengths) };
    let size = lengths.iter().sum::<i64>() as usize;
    header.entry_count = wire::stored_size(entries.len())?.into();
    header.decoded_size = wire::stored_size(size)?.into();
    header.shortest_length = (shortest as u32).into();
    header.length_width = packing::width_for(longest.abs_diff(shortest)) as u8;
    packing::pack(&lengths, shortest, header.length_width.into(), &mut index)?;

    let is_ascii = is_text && entries.iter().all(|entry| entry.is_ascii());
    if is_text && !is_ascii {
        let counts = memory::collect(entries.iter().map(|entry| char_count(entry)))?;
        header.char_count_width = packing::width_for(analysis::bounds(&counts).1 as u64).max(1) as u8;
        packing::pack(&counts, 0, header.char_count_width.into(), &mut index)?;
    }

    let (block_shift, method) = choose(entries, size, codec.as_deref_mut())?;
    let (fsst, codec) = match method {
        Method::Plain => (None, None),
        Method::Fsst(fsst) => (Some(fsst), codec),
        Method::Codec => (None, codec),
    };
    let mut writer =
        BlockWriter { fsst: fsst.as_ref(), codec, blocks: Vec::new(), used: EncodingSet::default() };
    let mut batch = Batch::default();
    for block in entries.chunks(1 << block_shift) {
        batch.push(block)?;
        if batch.suffixes.len() >= BATCH_SIZE {
            writer.write(&batch, &mut index)?;
            batch.clear();
        }
    }
    writer.write(&batch, &mut index)?;
    if let Some(fsst) = &fsst {
        let table = fsst.table()?;
        header.symbols_size = (table.len() as u16).into();
        wire::put_bytes(&mut index, &table)?;
    }
    header.block_shift = block_shift as u8;
    header.blocks_size = wire::stored_size(writer.blocks.len())?.into();
    let encodings = writer.used.with(Encoding::StringDictionary);
    Ok(WrittenDictionary { header, index, blocks: writer.blocks, encodings, is_ascii })
}

/// Counts the bytes that do not continue a UTF-8 character.
pub fn char_count(text: &[u8]) -> i64 {
    const TOP_BITS: u64 = (u64::MAX / 255) << 7;
    let continuations = |word: u64| i64::from((word & !(word << 1) & TOP_BITS).count_ones());
    let (words, rest) = text.as_chunks();
    let whole: i64 = vectorized!(_ => words.iter().fold(0, |count, word| count + continuations(u64::from_le_bytes(*word))));
    text.len() as i64 - whole - rest.iter().filter(|&&byte| byte & 0xC0 == 0x80).count() as i64
}

enum Method {
    Plain,
    Fsst(SymbolCompressor),
    Codec,
}

fn choose(entries: &[&[u8]], size: usize, codec: Option<&mut Compressor>) -> Result<(u32, Method)> {
    let mean_length = size / entries.len().max(1);
    let (mut shift, mut method) = (SMALL_BLOCK.shift_for(mean_length), Method::Plain);
    if size < MIN_CODEC_SIZE {
        return Ok((shift, method));
    }
    // Sizes are compared in thousandths of the entries' own.
    let (sample, sampled_size) = Batch::sample(entries, shift, 64)?;
    let mut share = 1000 * sample.suffixes.len() / sampled_size;
    let suffix_size = size * share / 1000;
    let mut candidates = Vec::new();
    if suffix_size >= MIN_FSST_SIZE {
        candidates.push(SymbolCompressor::train_fsst8(sample.texts()?)?);
    }
    if suffix_size >= MIN_FSST12_SIZE {
        let block_size = (mean_length.min(CODEC_BLOCK.size) << shift) * share / 1000;
        let (training, _) = Batch::sample(entries, shift, FSST12_SAMPLE_SIZE / block_size.max(1))?;
        let compressor = fsst12_encoder::Compressor::train(&training.texts()?, suffix_size)?;
        candidates.push(SymbolCompressor::Fsst12(compressor));
    }
    for fsst in candidates {
        let compressed = 1000 * fsst.compress(&sample.texts()?)?.0.len() / sampled_size
            + 1000 * fsst.table()?.len() / size;
        if compressed * 16 <= share * 15 {
            (share, method) = (compressed, Method::Fsst(fsst));
        }
    }
    if let Some(codec) = codec {
        let codec_shift = CODEC_BLOCK.shift_for(mean_length);
        let (sample, sampled_size) = Batch::sample(entries, codec_shift, 4)?;
        let (mut compressed, mut compressed_size) = (Vec::new(), 0);
        for (_, suffixes) in sample.blocks() {
            codec.compress(suffixes, &mut compressed)?;
            compressed_size += compressed.len();
        }
        // A byte per entry goes to lengths and prefixes either way, and dwarfs any saving on tiny suffixes.
        let overhead = 1000 / mean_length.max(1);
        let has_huge_entry =
            matches!(method, Method::Plain) && entries.iter().any(|entry| entry.len() > BATCH_SIZE);
        if has_huge_entry
            || codec.pays(1000 * compressed_size / sampled_size + overhead, share + overhead, CODEC_PERCENT)
        {
            (shift, method) = (codec_shift, Method::Codec);
        }
    }
    Ok((shift, method))
}

/// Blocks that are front-coded but not yet compressed.
#[derive(Default)]
struct Batch {
    prefixes: Vec<u8>,
    suffixes: Vec<u8>,
    /// Where each block ends in those two.
    ends: Vec<(usize, usize)>,
}

impl Batch {
    /// Up to `block_count` blocks with long entries cut short, and their size before front coding.
    fn sample(entries: &[&[u8]], shift: u32, block_count: usize) -> Result<(Self, usize)> {
        let (mut batch, mut size) = (Self::default(), 1);
        for block in analysis::sample_rows(entries.len().div_ceil(1 << shift), block_count) {
            let block = entries[block << shift..].iter().take(1 << shift);
            let block = memory::collect(block.map(|entry| &entry[..entry.len().min(CODEC_BLOCK.size)]))?;
            size += block.iter().map(|entry| entry.len()).sum::<usize>();
            batch.push(&block)?;
        }
        Ok((batch, size))
    }

    fn push(&mut self, entries: &[&[u8]]) -> Result<()> {
        // Sorted entries are scattered. Without a branch between the loads, their cache misses overlap.
        let edges = |entry: &&[u8]| entry.first().unwrap_or(&0) ^ entry.last().unwrap_or(&0);
        std::hint::black_box(entries.iter().map(edges).fold(0, u8::wrapping_add));
        let start = self.prefixes.len();
        self.prefixes.try_reserve(entries.len())?;
        self.prefixes.push(0);
        self.prefixes.extend(entries.windows(2).map(|pair| shared_length(pair[0], pair[1]) as u8));
        let shared_size: usize = self.prefixes[start..].iter().map(|&prefix| usize::from(prefix)).sum();
        let size: usize = entries.iter().map(|entry| entry.len()).sum();
        // Prefixes cost a byte per entry and a second pass over the block.
        if shared_size < 2 * entries.len() || shared_size < size / 32 {
            self.prefixes.truncate(start);
        }
        self.suffixes.try_reserve(size)?;
        for (index, entry) in entries.iter().enumerate() {
            let prefix = self.prefixes.get(start + index).copied().unwrap_or(0);
            self.suffixes.extend_from_slice(&entry[prefix.into()..]);
        }
        memory::push(&mut self.ends, (self.prefixes.len(), self.suffixes.len()))
    }

    /// Each block's prefix lengths and joined suffixes.
    fn blocks(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let starts = std::iter::once(&(0, 0)).chain(&self.ends);
        starts
            .zip(&self.ends)
            .map(|(start, end)| (&self.prefixes[start.0..end.0], &self.suffixes[start.1..end.1]))
    }

    fn texts(&self) -> Result<Vec<&[u8]>> {
        memory::collect(self.blocks().map(|(_, suffixes)| suffixes))
    }

    fn clear(&mut self) {
        self.prefixes.clear();
        self.suffixes.clear();
        self.ends.clear();
    }
}

fn shared_length(left: &[u8], right: &[u8]) -> usize {
    let limit = left.len().min(right.len()).min(MAX_PREFIX);
    let mut length = 0;
    while length < limit {
        let difference = packing::load_word(left, length) ^ packing::load_word(right, length);
        length += difference.trailing_zeros() as usize / 8;
        if difference != 0 {
            break;
        }
    }
    length.min(limit)
}

struct BlockWriter<'a> {
    fsst: Option<&'a SymbolCompressor>,
    /// For the blocks that FSST does not take.
    codec: Option<&'a mut Compressor>,
    blocks: Vec<u8>,
    used: EncodingSet,
}

impl BlockWriter<'_> {
    /// Appends the batch's blocks, and to `ends` where each of them ends.
    fn write(&mut self, batch: &Batch, ends: &mut Vec<u8>) -> Result<()> {
        let suits_fsst = |suffixes: &[u8]| suffixes.len() <= MAX_FSST_BLOCK_SIZE;
        let mut texts = batch.texts()?;
        texts.iter_mut().filter(|text| !suits_fsst(text)).for_each(|text| *text = &[]);
        let (codes, code_ends) = self.fsst.map(|fsst| fsst.compress(&texts)).transpose()?.unwrap_or_default();
        let mut compressed = Vec::new();
        for (index, (prefixes, suffixes)) in batch.blocks().enumerate() {
            let (mut encoding, mut payload) = (Encoding::Plain, suffixes);
            if let Some(fsst) = self.fsst.filter(|_| suits_fsst(suffixes)) {
                (encoding, payload) =
                    (fsst.encoding(), &codes[code_ends[index] as usize..code_ends[index + 1] as usize]);
            } else if let Some(codec) = &mut self.codec {
                codec.compress(suffixes, &mut compressed)?;
                (encoding, payload) = (codec.encoding(), &compressed);
            }
            if payload.len() * 16 >= suffixes.len() * 15 {
                (encoding, payload) = (Encoding::Plain, suffixes);
            } else {
                self.used = self.used.with(encoding);
            }
            self.blocks.try_reserve(1 + prefixes.len() + payload.len())?;
            if prefixes.is_empty() {
                self.blocks.push(encoding as u8);
            } else {
                self.blocks.push(encoding as u8 | HAS_PREFIXES);
                self.used = self.used.with(Encoding::FrontCoding);
            }
            self.blocks.extend_from_slice(prefixes);
            self.blocks.extend_from_slice(payload);
            wire::put_bytes(ends, &wire::stored_size(self.blocks.len())?.to_le_bytes())?;
        }
        Ok(())
    }
}
