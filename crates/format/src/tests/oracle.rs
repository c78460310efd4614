//! Checks everything that can be read from a segment against the buffer that it was encoded from.

use std::collections::BTreeSet;

use super::{Random, words_of_flags};
use crate::statistics::float_of;
use crate::*;

pub fn check_segment(random: &mut Random, buffer: &ColumnBuffer, segment: &[u8]) {
    let head = ColumnHead::parse(segment).unwrap();
    assert_eq!((head.kind(), head.row_count(), head.size()), (buffer.kind(), buffer.len(), segment.len()));
    check_cursor(random, buffer, &head, segment);
    check_statistics(buffer, &head, 0..buffer.len(), head.statistics());
    let entries = check_dictionary(random, buffer, &head, segment);
    for group in 0..head.group_count() {
        let rows = head.group_rows(group);
        check_statistics(buffer, &head, rows.clone(), head.group_statistics(group));
        let chunk = Chunk::open(&head, group, &segment[head.chunk_range(group)]).unwrap();
        let mut words = vec![0i64; rows.len()];
        chunk.decode(0, &mut words).unwrap();
        let (mut wide, mut scales) = (vec![0; rows.len()], vec![0; rows.len()]);
        chunk.decode_wide(0, &mut wide).unwrap();
        chunk.decode_scales(0, &mut scales).unwrap();
        for (index, value) in rows.clone().map(|row| buffer.get(row)).enumerate() {
            match (value, head.representation()) {
                (Value::Null, _) => {}
                (Value::Word(word), _) => assert_eq!(words[index], word),
                (Value::Bytes(bytes), Representation::Decimal { scale, .. }) => {
                    assert_eq!((wide[index], scales[index]), decimal_at(bytes, scale));
                }
                (Value::Bytes(bytes), _) => {
                    assert_eq!(entries.get(words[index] as usize), bytes);
                    assert!(head.code_range(group).contains(&(words[index] as u32)));
                }
            }
        }
        let nulls: Vec<bool> = rows.clone().map(|row| buffer.is_null(row)).collect();
        for _ in 0..4 {
            check_chunk(random, &chunk, &words, &nulls);
            let mut may_contain = vec![false; head.group_count()];
            head.probe(buffer.get(rows.start + random.below(rows.len())), &mut { segment }, &mut may_contain)
                .unwrap();
            assert!(may_contain[group]);
        }
    }
}

fn decimal_at(payload: &[u8], scale: u16) -> (i128, u16) {
    let (n, display_scale) = numeric::parse(payload).unwrap();
    (n * 10i128.pow((scale - display_scale).into()), display_scale)
}

fn check_cursor(random: &mut Random, buffer: &ColumnBuffer, head: &ColumnHead, mut segment: &[u8]) {
    let mut cursor = ColumnCursor::new(head.clone());
    let scattered: Vec<usize> = (0..buffer.len().min(100)).map(|_| random.below(buffer.len())).collect();
    for row in scattered.iter().copied().chain(0..buffer.len()).chain(scattered.iter().copied()) {
        assert_eq!(cursor.value(row, &mut segment).unwrap(), buffer.get(row), "row {row}");
        if random.one_in(3000) {
            cursor.trim();
            assert_eq!(cursor.size_bytes(), head.size_bytes());
        }
    }
}

fn check_statistics(
    buffer: &ColumnBuffer,
    head: &ColumnHead,
    rows: std::ops::Range<usize>,
    statistics: Statistics<'_>,
) {
    let values: Vec<Value<'_>> =
        rows.clone().map(|row| buffer.get(row)).filter(|value| *value != Value::Null).collect();
    assert_eq!((statistics.row_count, statistics.null_count), (rows.len(), rows.len() - values.len()));
    let words =
        || values.iter().filter_map(|value| if let Value::Word(word) = value { Some(*word) } else { None });
    let bytes = || {
        values.iter().filter_map(|value| if let Value::Bytes(bytes) = value { Some(*bytes) } else { None })
    };
    match (statistics.bounds, head.representation()) {
        (Bounds::Integer { min, max }, _) => {
            assert_eq!((Some(min), Some(max)), (words().min(), words().max()));
            assert_eq!(statistics.sum, Some(words().map(i128::from).sum()));
        }
        (Bounds::Float { min, max }, _) => {
            let floats = || words().map(|word| float_of(word, buffer.kind() == ColumnKind::Float32));
            // On ARM, `min` does not pass over a signalling NaN.
            let least = floats().filter(|number| !number.is_nan()).fold(f64::NAN, f64::min);
            assert!(min == least || min.is_nan() && least.is_nan());
            assert!(if floats().any(f64::is_nan) {
                max.is_nan()
            } else {
                max == floats().fold(f64::NAN, f64::max)
            });
            assert_eq!(statistics.sum, None);
        }
        (Bounds::Decimal { min, max }, Representation::Decimal { scale, wide, .. }) => {
            let decimals = || bytes().map(|payload| decimal_at(payload, scale).0);
            assert_eq!((Some(min), Some(max)), (decimals().min(), decimals().max()));
            assert!(statistics.sum.map_or(wide, |sum| sum == decimals().fold(0, i128::wrapping_add)));
        }
        (Bounds::Bytes { min, max, exact }, _) => {
            assert!(bytes().all(|value| min <= value && max.is_none_or(|max| value <= max)));
            assert!(!exact || (Some(min), max) == (bytes().min(), bytes().max()));
            assert!(exact || bytes().any(|value| value.len() > 32));
        }
        (bounds, representation) => {
            assert_eq!(bounds, Bounds::Unknown);
            assert!(
                values.is_empty()
                    || (buffer.kind(), representation) == (ColumnKind::Numeric, Representation::Dictionary)
            );
        }
    }
}

fn check_dictionary(
    random: &mut Random,
    buffer: &ColumnBuffer,
    head: &ColumnHead,
    segment: &[u8],
) -> Entries {
    let mut all = Entries::default();
    if head.representation() != Representation::Dictionary {
        return all;
    }
    let dictionary = Dictionary::open(head, segment[head.dictionary_range()].to_vec()).unwrap();
    let len = dictionary.len();
    dictionary.decode_range(0..len as u32, &mut all).unwrap();
    let entries: Vec<&[u8]> = (0..all.len()).map(|code| all.get(code)).collect();
    let distinct: BTreeSet<&[u8]> =
        (0..buffer.len()).filter(|&row| !buffer.is_null(row)).map(|row| buffer.row_bytes(row)).collect();
    assert_eq!((len, head.decoded_size()), (distinct.len(), all.bytes.len()));
    assert_eq!(head.is_sorted(), entries.iter().eq(&distinct));
    assert_eq!(head.has_empty_entry(), distinct.contains(&[][..]));
    assert_eq!(head.is_ascii(), buffer.kind() == ColumnKind::Text && all.bytes.is_ascii());

    let first = random.below(len + 1);
    let mut lengths = vec![0; len - first];
    dictionary.byte_lengths(first as u32, &mut lengths);
    assert!(lengths.iter().zip(&entries[first..]).all(|(&length, entry)| length as usize == entry.len()));
    dictionary.char_counts(first as u32, &mut lengths).unwrap();
    for (&count, entry) in lengths.iter().zip(&entries[first..]) {
        assert!(str::from_utf8(entry).ok().is_none_or(|text| count as usize == text.chars().count()));
    }

    let range = first as u32..(first + random.below(len - first + 1)) as u32;
    let scattered: Vec<u32> = (0..len.min(20)).map(|_| random.below(len) as u32).collect();
    let mut some = Entries::default();
    dictionary.decode_codes(&scattered, &mut some).unwrap();
    dictionary.decode_range(range.clone(), &mut some).unwrap();
    let expected = scattered.iter().copied().chain(range).map(|code| entries[code as usize]);
    assert!((0..some.len()).map(|index| some.get(index)).eq(expected));

    let known = scattered.iter().take(3).map(|&code| entries[code as usize]);
    let near =
        known.flat_map(|entry| [entry.to_vec(), [entry, &[0]].concat(), entry[..entry.len() / 2].to_vec()]);
    for value in near.chain([vec![], vec![255; 50]]) {
        let code = entries.iter().position(|entry| **entry == value).map(|code| code as u32);
        assert_eq!(dictionary.find(&value).unwrap(), code);
        assert_eq!(head.find_code(&value, &mut { segment }).unwrap(), code);
        if head.is_sorted() {
            let first = entries.partition_point(|entry| **entry < *value) as u32;
            assert_eq!(head.locate_code(&value, &mut { segment }).unwrap(), (first, code.is_some()));
        }
    }
    all
}

fn check_chunk(random: &mut Random, chunk: &Chunk<'_>, all_words: &[i64], all_nulls: &[bool]) {
    let start = if random.one_in(2) { 0 } else { random.below(all_words.len()) };
    let len =
        if random.one_in(2) { all_words.len() - start } else { random.below(all_words.len() - start + 1) };
    let (words, nulls) = (&all_words[start..start + len], &all_nulls[start..start + len]);
    let mut bits = vec![u64::MAX; len.div_ceil(64)];

    chunk.nulls(start, len, &mut bits);
    assert_eq!(bits, words_of_flags(nulls));
    let row = random.below(all_words.len());
    assert_eq!((chunk.get(row).unwrap(), chunk.is_null(row)), (all_words[row], all_nulls[row]));

    for _ in 0..6 {
        let mut end = || match random.below(8) {
            0 => random.pick(&[i64::MIN, i64::MAX]),
            _ => random.pick(all_words).saturating_add(random.pick(&[-1, 0, 0, 1])),
        };
        let (low, high) = (end(), end());
        for range in [low..=high, low..=low] {
            chunk.select_range(start, len, range.clone(), &mut bits).unwrap();
            let expected: Vec<bool> =
                words.iter().zip(nulls).map(|(word, null)| range.contains(word) && !null).collect();
            assert_eq!(bits, words_of_flags(&expected), "{range:?}");
        }
    }

    // In a sparse chunk, the second is most likely the patched rows.
    let fill = random.pick(all_words);
    let selections = [random.flags(len), words.iter().map(|&word| word != fill).collect()];

    macro_rules! check_elements {
        ($($element:ty),*) => {$(
            let mut out = vec![0 as $element; len];
            chunk.decode(start, &mut out).unwrap();
            assert!(out.iter().zip(words).all(|(&narrow, &word)| narrow == word as $element));
            for flags in &selections {
                let rows: Vec<u32> = (0..len).filter(|&row| flags[row]).map(|row| (start + row) as u32).collect();
                let expected: Vec<$element> = rows.iter().map(|&row| all_words[row as usize] as $element).collect();
                chunk.gather(&rows, &mut out).unwrap();
                assert_eq!(out[..rows.len()], expected);
                let mut out = vec![0 as $element; rows.len()];
                assert_eq!(chunk.gather_selected(start, len, &words_of_flags(flags), &mut out), Ok(rows.len()));
                assert_eq!(out, expected);
            }
        )*};
    }
    check_elements!(u8, i16, u32, i64);
}
