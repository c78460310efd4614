//! Mutated segments may give errors or wrong values, but never a panic.

use super::golden::golden_bytes;
use super::samples::SAMPLES;
use super::{Random, for_each_seed, words_of_flags};
use crate::*;

fn mutate(random: &mut Random, bytes: &mut Vec<u8>, head: &ColumnHead) {
    // Structure is densest at the start of each part.
    let last_chunk = head.chunk_range(head.group_count() - 1).start;
    let block_ends = head.dictionary_range().start + head.dictionary_layout().block_ends;
    let symbols = block_ends + 4 * head.dictionary_layout().block_count();
    let landmark = random.pick(&[0, 0, block_ends, symbols, head.chunk_range(0).start, last_chunk]);
    let reach = random.pick(&[8, 48, 200, bytes.len()]);
    let at = (landmark + random.below(reach)) % bytes.len();
    match random.below(12) {
        0 => bytes.truncate(at.max(1)),
        1 => bytes[at..].iter_mut().take(12).for_each(|byte| *byte = 255),
        2 => bytes[at..].rotate_left(1),
        3 => bytes[at..].rotate_right(1),
        4..7 => bytes[at] ^= 1 << random.below(8),
        7..10 => bytes[at] = random.below(23) as u8,
        _ => bytes[at] = random.bits() as u8,
    }
}

/// Reads a segment in every way, as a scan would, and says whether anything was refused.
fn is_refused(random: &mut Random, bytes: &[u8]) -> bool {
    let Ok(head) = ColumnHead::parse(bytes) else { return true };
    if head.size() != bytes.len() {
        return true;
    }
    assert!(head.statistics().null_count <= head.row_count());
    let mut outcomes = vec![read_dictionary(random, &head, bytes)];
    outcomes.extend((0..head.group_count()).map(|group| read_chunk(random, &head, group, bytes)));
    for value in [Value::Word(3), Value::Bytes(b"karo")] {
        outcomes.push(head.probe(value, &mut { bytes }, &mut vec![false; head.group_count()]));
    }
    let start = random.below(head.row_count() + 1);
    let mut cursor = ColumnCursor::new(head.clone());
    for row in (start..head.row_count()).take(40).chain(0..head.row_count().min(2)) {
        outcomes.push(cursor.value(row, &mut { bytes }).map(drop));
    }
    outcomes.iter().any(Result::is_err)
}

fn read_dictionary(random: &mut Random, head: &ColumnHead, bytes: &[u8]) -> Result<(), Error> {
    // Exactly sized copies, so that a sanitizer sees any read past the end.
    let dictionary = Dictionary::open(head, bytes[head.dictionary_range()].to_vec())?;
    let (len, mut entries) = (dictionary.len().min(5000), Entries::default());
    dictionary.char_counts(0, &mut vec![0; len])?;
    dictionary.find(b"min")?;
    let first = random.below(len / 8 + 1);
    dictionary.decode_range(first as u32..len as u32, &mut entries)?;
    assert_eq!((0..len - first).map(|index| entries.get(index).len()).sum::<usize>(), entries.bytes.len());
    Ok(())
}

fn read_chunk(random: &mut Random, head: &ColumnHead, group: usize, bytes: &[u8]) -> Result<(), Error> {
    let row_count = head.group_rows(group).len();
    let peeked =
        stream::peek::peek(&mut { bytes }, head.chunk_range(group), row_count, random.below(row_count));
    assert_ne!(peeked, Err(Error::Damaged("column length")), "a peek has left its chunk");
    let chunk = Chunk::open(head, group, bytes[head.chunk_range(group)].to_vec())?;
    let start = if random.one_in(2) { 0 } else { random.below(chunk.row_count()) };
    let len = (chunk.row_count() - start).min(2000);
    let (mut bits, mut words, flags) = (vec![0; len.div_ceil(64)], vec![0i64; len], random.flags(len));
    let rows: Vec<u32> = (0..len).filter(|&row| flags[row]).map(|row| (start + row) as u32).collect();
    chunk.nulls(start, len, &mut bits);
    let decoded = chunk.decode(start, &mut words);
    if decoded.is_ok() && head.representation() == Representation::Dictionary {
        assert!(words.iter().all(|&code| (code as usize) < head.entry_count().max(1)));
    }
    [
        decoded,
        chunk.gather_selected(start, len, &bits, &mut vec![0u16; len]).map(drop),
        chunk.gather_selected(start, len, &words_of_flags(&flags), &mut vec![0u8; len]).map(drop),
        chunk.gather(&rows, &mut vec![0u32; len]),
        chunk.select_range(start, len, random.pick(&words)..=random.pick(&words), &mut bits),
        chunk.select_range(start, len, i64::MIN..=random.word(64), &mut bits),
        chunk.decode_wide(start, &mut vec![0; len]),
        chunk.decode_scales(start, &mut vec![0; len]),
    ]
    .into_iter()
    .collect()
}

#[test]
fn mutated_segments_never_panic() {
    for sample in SAMPLES {
        let intact = golden_bytes(sample);
        let head = ColumnHead::parse(&intact).unwrap();
        assert!(!is_refused(&mut Random::new(0), &intact), "{}", sample.name);
        let mut refused_count = 0;
        for_each_seed(300, |random| {
            let mut bytes = intact.clone();
            (0..=random.below(3)).for_each(|_| mutate(random, &mut bytes, &head));
            refused_count += usize::from(is_refused(random, &bytes));
        });
        assert!(refused_count > 0, "{}", sample.name);
    }
}

#[test]
fn unknown_ids_are_named() {
    let intact = golden_bytes(SAMPLES.iter().find(|sample| sample.name == "bit-packed").unwrap());
    let head = ColumnHead::parse(&intact).unwrap();
    let mut chunk = intact[head.chunk_range(0)].to_vec();
    chunk[1] = 99;
    assert_eq!(Chunk::open(&head, 0, chunk).err(), Some(Error::UnknownId { what: "encoding", id: 99 }));
    let newer = [&[9], &intact[1..]].concat();
    assert_eq!(
        ColumnHead::parse(&newer).err(),
        Some(Error::UnknownId { what: "column representation", id: 9 })
    );
    let group_flags = size_of::<layout::Header>() + size_of::<layout::GroupRecord>() - 1;
    for (offset, what) in [(2, "column flag"), (group_flags, "chunk group flag")] {
        let mut newer = intact.clone();
        newer[offset] |= 64;
        assert_eq!(ColumnHead::parse(&newer).err(), Some(Error::UnknownId { what, id: 64 }));
    }
}

#[test]
fn endless_nesting_is_refused() {
    let stages = [Encoding::CommonDivisor as u8, 0, 2].repeat(100_000);
    let parsed = stream::Stream::parse(&mut wire::Reader::new(&stages), 10, 0);
    assert_eq!(parsed.err(), Some(Error::Damaged("nesting of encodings")));
}
