//! Whole columns, encoded and read back in every way.

use super::oracle::check_segment;
use super::samples::{self, SAMPLES};
use super::{Random, for_each_seed};
use crate::*;

fn round_trip(random: &mut Random, buffer: &ColumnBuffer, options: &EncodeOptions) -> (ColumnHead, Vec<u8>) {
    let encoded = encode_column(buffer, options).unwrap();
    check_segment(random, buffer, &encoded.bytes);
    (ColumnHead::parse(&encoded.bytes[..encoded.head_size]).unwrap(), encoded.bytes)
}

fn random_options(random: &mut Random) -> EncodeOptions {
    let codec = random.pick(&[Codec::None, Codec::Lz4, Codec::Zstd, Codec::Pglz]);
    EncodeOptions {
        codec,
        level: random.pick(&[1, 3, 10]),
        group_row_count: random.pick(&[1000, 1024, 2500, 8192]),
    }
}

#[test]
fn each_encoding_is_chosen_where_it_suits() {
    for sample in SAMPLES {
        let (buffer, options) = (sample.buffer(), sample.options());
        let (head, bytes) = round_trip(&mut Random::new(0), &buffer, &options);
        assert!(
            head.encodings().contains(sample.encoding),
            "{} is stored as {}",
            sample.name,
            head.encodings()
        );
        assert!(bytes == encode_column(&buffer, &options).unwrap().bytes, "{} varies", sample.name);
    }
    let is_covered =
        |&encoding| encoding == Encoding::Plain || SAMPLES.iter().any(|sample| sample.encoding == encoding);
    assert!(Encoding::ALL.iter().all(is_covered));
}

#[test]
fn each_encoding_round_trips_with_any_length_and_nulls() {
    for_each_seed(2, |random| {
        for sample in SAMPLES {
            let longest = random.pick(&[4, 70, sample.row_count, 3 * sample.row_count]);
            let len = random.below(longest);
            let nulls = random.flags(len);
            let buffer = samples::with_nulls(&(sample.make)(random, len), |row| nulls[row]);
            let options = random_options(random);
            round_trip(random, &buffer, &options);
        }
    });
}

/// Words shaped by a random stack of the patterns that the stages look for.
fn layered_words(random: &mut Random, len: usize, depth: usize) -> Vec<i64> {
    if depth == 0 {
        let (width, base) = (random.below(65), random.pick(&[0, -3, i64::MIN, i64::MAX - 9, 1 << 62]));
        return (0..len).map(|_| base.wrapping_add(random.word(width))).collect();
    }
    let mut words = layered_words(random, len, depth - 1);
    let (flags, width) = (random.flags(len), random.below(65));
    let (pattern, constant, entry_count) =
        (random.below(7), random.word(width), 1 + random.below(300) as u64);
    for row in 1..len {
        words[row] = match pattern {
            0 if flags[row] => words[row - 1],
            1 if flags[row] => constant,
            2 if flags[row] => random.word(width),
            3 => Random::new(words[row] as u64 % entry_count).word(width),
            4 => words[row].wrapping_mul(constant),
            5 => words[row].wrapping_add(words[row - 1]),
            6 => (((words[row] % 100_000) as f64) / 10f64.powi(width as i32 % 20)).to_bits() as i64,
            _ => words[row],
        };
    }
    words[0] = words[1];
    words
}

#[test]
fn stacked_patterns_round_trip() {
    for_each_seed(100, |random| {
        let (len, depth) = (random.pick(&[5, 100, 1025, 3000]), random.below(5));
        let words = layered_words(random, len, depth);
        let kind = random.pick(&[
            ColumnKind::Integer,
            ColumnKind::Integer,
            ColumnKind::Float64,
            ColumnKind::Float32,
        ]);
        let narrow = |word: i64| if kind == ColumnKind::Float32 { (word as i32).into() } else { word };
        let (buffer, options) =
            (samples::words(kind, words.len(), |row| narrow(words[row])), random_options(random));
        round_trip(random, &buffer, &options);
    });
}

#[test]
fn a_group_may_be_a_whole_large_stripe() {
    let random = &mut Random::new(0);
    for sample in
        SAMPLES.iter().filter(|sample| ["sparse", "long-runs", "nulls", "delta"].contains(&sample.name))
    {
        let buffer = (sample.make)(random, 70_000);
        round_trip(random, &buffer, &EncodeOptions { group_row_count: 100_000, ..Default::default() });
    }
}

#[test]
fn huge_values_round_trip_among_small_ones() {
    let random = &mut Random::new(0);
    let huge = samples::phrase(random, 1000, 50).repeat(200);
    let buffer = samples::strings(ColumnKind::Text, 600, |row| match row {
        7 | 300 => format!("{huge}{row}").into(),
        _ => samples::phrase(random, 5, 50).into(),
    });
    for codec in [Codec::None, Codec::Lz4, Codec::Zstd, Codec::Pglz] {
        let (_, bytes) = round_trip(random, &buffer, &EncodeOptions { codec, ..Default::default() });
        assert!(codec == Codec::None || bytes.len() < huge.len(), "{codec:?} gives {} bytes", bytes.len());
    }
}

#[test]
fn probes_rule_out_most_groups() {
    let random = &mut Random::new(0);
    let key = |id: usize| Random::new(id as u64).word(64);
    let integers = samples::words(ColumnKind::Integer, 20_000, key);
    let unique = samples::strings(ColumnKind::Bytes, 20_000, |row| key(row).to_le_bytes().into());
    let repeated = samples::strings(ColumnKind::Bytes, 20_000, |row| key(row / 2).to_le_bytes().into());
    for (buffer, has_bloom) in [(integers, true), (unique, true), (repeated, false)] {
        let (head, bytes) =
            round_trip(random, &buffer, &EncodeOptions { group_row_count: 2000, ..Default::default() });
        assert_eq!(head.has_bloom(), has_bloom);
        let mut passed = 0;
        for absent in (20_000..20_200).map(key) {
            let (mut may_contain, encoded) = ([false; 10], absent.to_le_bytes());
            let value = if buffer.kind().is_word() { Value::Word(absent) } else { Value::Bytes(&encoded) };
            head.probe(value, &mut &bytes[..], &mut may_contain).unwrap();
            passed += may_contain.iter().filter(|&&found| found).count();
        }
        assert!(passed < 2000 / 20, "{passed} of 2,000 groups passed");
    }
}

#[test]
fn bloom_filters_are_left_out_where_bounds_suffice() {
    let random = &mut Random::new(0);
    let ascending = samples::words(ColumnKind::Integer, 40_000, |row| row as i64 * 500 + random.word(12));
    let dense = samples::words(ColumnKind::Integer, 40_000, |_| random.word(13));
    for buffer in [ascending, dense] {
        assert!(!round_trip(random, &buffer, &EncodeOptions::default()).0.has_bloom());
    }
}

#[test]
fn a_codec_that_saves_little_is_kept_only_at_a_high_level() {
    let random = &mut Random::new(0);
    let buffer =
        samples::words(ColumnKind::Integer, 8192, |_| random.word(8) & random.word(8) & random.word(8));
    for (level, is_kept) in [(3, false), (10, true)] {
        let (head, _) = round_trip(random, &buffer, &EncodeOptions { level, ..Default::default() });
        assert_eq!(head.encodings().contains(Encoding::Zstd), is_kept);
    }
}

#[test]
fn one_row_is_fetched_with_short_reads() {
    struct Counting<'a>(&'a [u8], usize);
    impl SegmentSource for Counting<'_> {
        fn read(&mut self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
            self.1 += into.len();
            self.0.read(offset, into)
        }
    }
    let random = &mut Random::new(0);
    let texts = samples::strings(ColumnKind::Text, 50_000, |_| samples::phrase(random, 8, 3000).into());
    let seconds = samples::words(ColumnKind::Integer, 10_000, |_| random.word(20) * 1_000_000);
    let hashes = samples::words(ColumnKind::Integer, 10_000, |_| Random::new(random.bits() % 1500).word(64));
    for buffer in [texts, seconds, hashes] {
        let encoded = encode_column(&buffer, &EncodeOptions::default()).unwrap();
        for row in [0, 1234, 8191] {
            let mut cursor = ColumnCursor::new(ColumnHead::parse(&encoded.bytes).unwrap());
            let mut source = Counting(&encoded.bytes, 0);
            assert_eq!(cursor.value(row, &mut source), Ok(buffer.get(row)));
            assert!(source.1 < encoded.bytes.len() / 20, "{} of {} bytes", source.1, encoded.bytes.len());
        }
    }
}

#[test]
fn a_truncated_buffer_forgets_its_later_rows() {
    for sample in SAMPLES.iter().filter(|sample| ["nulls", "binary"].contains(&sample.name)) {
        let whole = samples::with_nulls(&sample.buffer(), |row| row % 2 == 0);
        for len in [0, 1, 64, 65, 130] {
            let mut buffer = whole.clone();
            buffer.truncate(len);
            (0..100).for_each(|_| buffer.push(whole.get(1)).unwrap());
            assert!((0..len + 100).all(|row| buffer.get(row) == whole.get(if row < len { row } else { 1 })));
            assert_eq!(buffer.len(), len + 100);
        }
    }
}
