//! Segments as the first version wrote them. Encoders may improve, but these must always decode.

use std::path::PathBuf;

use super::oracle::check_segment;
use super::samples::{self, SAMPLES, Sample};
use super::{Random, for_each_seed};
use crate::*;

/// A new sample's file is written by running the tests once with `PGCN_WRITE_GOLDEN=1`.
pub fn golden_bytes(sample: &Sample) -> Vec<u8> {
    let path: PathBuf =
        [env!("CARGO_MANIFEST_DIR"), "golden", &format!("{}.pgcn", sample.name)].iter().collect();
    if !path.exists() && std::env::var_os("PGCN_WRITE_GOLDEN").is_some() {
        let bytes = encode_column(&sample.buffer(), &sample.options()).unwrap().bytes;
        std::fs::write(&path, &bytes).unwrap();
        return bytes;
    }
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

#[test]
fn golden_files_decode() {
    for sample in SAMPLES {
        let (buffer, bytes) = (sample.buffer(), golden_bytes(sample));
        assert!(ColumnHead::parse(&bytes).unwrap().encodings().contains(sample.encoding), "{}", sample.name);
        for_each_seed(1, |random| check_segment(random, &buffer, &bytes));
    }
}

#[test]
fn every_cpu_and_hash_seed_writes_the_same_bytes() {
    for sample in SAMPLES {
        let (buffer, mut first) = (sample.buffer(), None);
        for_each_seed(1, |_| {
            let bytes = encode_column(&buffer, &sample.options()).unwrap().bytes;
            assert!(*first.get_or_insert_with(|| bytes.clone()) == bytes, "{}", sample.name);
        });
    }
}

#[test]
fn the_example_of_the_specification_is_what_is_written() {
    let values = [10, 13, 0, 11, 17];
    let buffer =
        samples::with_nulls(&samples::words(ColumnKind::Integer, 5, |row| values[row]), |row| row == 2);
    let hex = "00 00 00 0000 05000000 00200000 0800000000000000 00000000 \
        09000000 01000000 0a00000000000000 1100000000000000 33000000000000000000000000000000 00000000 00 01 \
        00 01 01 04 03 14 03 d872";
    let digits = hex.replace(' ', "");
    let bytes: Vec<u8> =
        (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect();
    assert_eq!(encode_column(&buffer, &EncodeOptions::default()).unwrap().bytes, bytes);
    check_segment(&mut Random::new(0), &buffer, &bytes);
}
