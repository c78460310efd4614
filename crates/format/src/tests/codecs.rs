//! The block codecs.

use super::for_each_seed;
use crate::codec::{self, Codec, Compressor, pglz};

#[test]
fn blocks_round_trip_only_at_their_own_size() {
    for_each_seed(20, |random| {
        let mut input = Vec::new();
        for _ in 0..random.below(200) {
            let (distance, length) =
                (random.pick(&[1, 3, 300, 4095, 4096]), random.pick(&[1, 3, 17, 18, 273, 274]));
            for _ in 0..length {
                input.push(
                    input.len().checked_sub(distance).map_or(random.bits() as u8, |earlier| input[earlier]),
                );
            }
        }
        for codec in [Codec::Lz4, Codec::Zstd, Codec::Pglz] {
            let (mut compressor, mut block, mut out) =
                (Compressor::new(codec, 3).unwrap(), Vec::new(), vec![7]);
            compressor.compress(&input, &mut block).unwrap();
            codec::decompress(compressor.encoding(), &block, input.len(), &mut out).unwrap();
            assert!(out[0] == 7 && out[1..] == input, "{codec:?}");
            for size in [input.len() + 1, input.len().wrapping_sub(1)] {
                assert!(
                    codec::decompress(compressor.encoding(), &block, size, &mut out).is_err(),
                    "{codec:?}"
                );
            }
        }
    });
}

#[test]
fn pglz_reads_what_postgresql_writes() {
    // pglz_compress() of PostgreSQL 18, with its default strategy.
    let block = [152, 97, 98, 99, 15, 3, 255, 15, 3, 66, 124, 45, 8, 1, 2, 124, 3, 20];
    let text = format!("{}|{}|abcabc", "abc".repeat(120), "-".repeat(12));
    let mut out = vec![0; text.len()];
    assert_eq!(pglz::decompress(&block, &mut out), Some(text.len()));
    assert_eq!(out, text.as_bytes());
}
