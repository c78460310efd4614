//! Columns shaped to call for each encoding. The golden files hold them, so they never change.

use super::Random;
use crate::{Codec, ColumnBuffer, ColumnKind, EncodeOptions, Encoding, Value, numeric};

pub struct Sample {
    pub name: &'static str,
    /// What the encoder should choose for [`Self::row_count`] rows.
    pub encoding: Encoding,
    pub codec: Codec,
    pub row_count: usize,
    pub make: fn(&mut Random, usize) -> ColumnBuffer,
}

impl Sample {
    pub fn buffer(&self) -> ColumnBuffer {
        (self.make)(&mut Random::new(1), self.row_count)
    }

    pub fn options(&self) -> EncodeOptions {
        EncodeOptions { codec: self.codec, level: 3, group_row_count: 1100 }
    }
}

pub fn words(kind: ColumnKind, len: usize, word: impl FnMut(usize) -> i64) -> ColumnBuffer {
    let mut buffer = ColumnBuffer::new(kind);
    (0..len).map(word).for_each(|word| buffer.push(Value::Word(word)).unwrap());
    buffer
}

pub fn strings(kind: ColumnKind, len: usize, string: impl FnMut(usize) -> Vec<u8>) -> ColumnBuffer {
    let mut buffer = ColumnBuffer::new(kind);
    (0..len).map(string).for_each(|string| buffer.push(Value::Bytes(&string)).unwrap());
    buffer
}

pub fn with_nulls(buffer: &ColumnBuffer, mut is_null: impl FnMut(usize) -> bool) -> ColumnBuffer {
    let mut copy = ColumnBuffer::new(buffer.kind());
    (0..buffer.len())
        .for_each(|row| copy.push(if is_null(row) { Value::Null } else { buffer.get(row) }).unwrap());
    copy
}

pub fn payload(n: i128, scale: u16) -> Vec<u8> {
    let mut payload = Vec::new();
    numeric::write(n, scale, &mut payload);
    payload
}

fn integers(len: usize, word: impl FnMut(usize) -> i64) -> ColumnBuffer {
    words(ColumnKind::Integer, len, word)
}

/// Each word follows from the one before.
fn walk(kind: ColumnKind, len: usize, mut word: i64, mut next: impl FnMut(i64) -> i64) -> ColumnBuffer {
    words(kind, len, |_| {
        word = next(word);
        word
    })
}

fn doubles(len: usize, mut value: impl FnMut() -> f64) -> ColumnBuffer {
    words(ColumnKind::Float64, len, |_| value().to_bits() as i64)
}

fn singles(len: usize, mut value: impl FnMut() -> f32) -> ColumnBuffer {
    words(ColumnKind::Float32, len, |_| (value().to_bits() as i32).into())
}

fn texts(len: usize, mut text: impl FnMut(usize) -> String) -> ColumnBuffer {
    strings(ColumnKind::Text, len, |row| text(row).into())
}

/// `count` words from a vocabulary of `vocabulary_size`.
pub fn phrase(random: &mut Random, count: usize, vocabulary_size: usize) -> String {
    const SYLLABLES: [&str; 12] = ["ka", "ro", "min", "tes", "lu", "да", "ни", "ven", "ob", "zil", "e", "語"];
    let word = |mut id: Random| [0; 4].map(|_| id.pick(&SYLLABLES)).concat() + " ";
    (0..count).map(|_| word(Random::new(random.below(vocabulary_size) as u64))).collect()
}

fn documents(random: &mut Random, len: usize) -> ColumnBuffer {
    texts(len, |row| format!("{row} {}", phrase(random, 6, 1000).repeat(30)))
}

const fn sample(
    name: &'static str,
    encoding: Encoding,
    make: fn(&mut Random, usize) -> ColumnBuffer,
) -> Sample {
    Sample { name, encoding, codec: Codec::None, row_count: 1300, make }
}

pub const SAMPLES: &[Sample] = &[
    sample("constant", Encoding::Constant, |_, len| integers(len, |_| -7)),
    sample("sequence", Encoding::Sequence, |_, len| integers(len, |row| 90 - 3 * row as i64)),
    sample("bit-packed", Encoding::BitPacked, |random, len| integers(len, |_| random.word(11) - 500)),
    sample("bloom", Encoding::BitPacked, |random, len| integers(len, |_| random.word(20))),
    sample("nulls", Encoding::BitPacked, |random, len| {
        with_nulls(&integers(len, |_| random.word(3)), |row| row % if row < 1100 { 3 } else { 70 } == 0)
    }),
    sample("patched", Encoding::Patched, |random, len| {
        integers(len, |_| if random.one_in(80) { random.word(64) } else { random.word(6) })
    }),
    sample("sparse", Encoding::Sparse, |random, len| {
        integers(len, |_| if random.one_in(7) { random.word(12) } else { 5 })
    }),
    sample("run-length", Encoding::RunLength, |random, len| {
        walk(ColumnKind::Integer, len, 0, |word| if random.one_in(6) { random.word(64) } else { word })
    }),
    sample("long-runs", Encoding::RunLength, |random, len| {
        walk(ColumnKind::Integer, len, 0, |word| if random.one_in(90) { random.word(30) } else { word })
    }),
    sample("dictionary", Encoding::Dictionary, |random, len| {
        integers(len, |_| Random::new(random.bits() % 40).word(64))
    }),
    sample("common-divisor", Encoding::CommonDivisor, |random, len| {
        integers(len, |_| random.word(14) * 1_000_000 - 77)
    }),
    sample("delta", Encoding::Delta, |random, len| {
        walk(ColumnKind::Integer, len, 1 << 50, |word| word + 1 + random.word(5))
    }),
    sample("delta-of-delta", Encoding::DeltaOfDelta, |random, len| {
        let mut step = 0;
        walk(ColumnKind::Integer, len, 0, |word| {
            step += 100_000 + random.word(3);
            word + step
        })
    }),
    sample("alp", Encoding::Alp, |random, len| {
        let odd = [f64::NAN, -f64::NAN, -0.0, f64::INFINITY, f64::MIN, f64::MIN_POSITIVE / 4.0, 1.0 / 3.0];
        doubles(len, || {
            if random.one_in(40) { random.pick(&odd) } else { (random.word(13) - 900) as f64 / 100.0 }
        })
    }),
    sample("alp-single", Encoding::Alp, |random, len| singles(len, || (random.word(10) - 300) as f32 / 10.0)),
    sample("alp-rd", Encoding::AlpRd, |random, len| {
        doubles(len, || (random.word(53) - (1 << 52)) as f64 / 3e15)
    }),
    sample("alp-rd-single", Encoding::AlpRd, |random, len| {
        singles(len, || {
            (random.word(23) + (1 << 23)) as f32 * random.pick(&[1.0, -1.0]) / (1u128 << 100) as f32
        })
    }),
    sample("xor", Encoding::Xor, |random, len| {
        walk(ColumnKind::Float64, len, (1.0f64 / 3.0).to_bits() as i64, |word| word ^ 1 << random.below(52))
    }),
    sample("float-dictionary", Encoding::Dictionary, |random, len| {
        doubles(len, || 1.0 / (7 + 14 * random.below(20)) as f64)
    }),
    sample("decimal", Encoding::Decimal, |random, len| {
        strings(ColumnKind::Numeric, len, |_| payload((random.word(14) - 900).into(), 2))
    }),
    sample("decimal-mixed-scales", Encoding::Decimal, |random, len| {
        strings(ColumnKind::Numeric, len, |_| payload(random.word(6).into(), random.below(4) as u16))
    }),
    sample("decimal-wide", Encoding::Decimal, |random, len| {
        strings(ColumnKind::Numeric, len, |_| {
            payload(i128::from(random.word(4) - 8) << 90 | i128::from(random.word(4)), 9)
        })
    }),
    sample("numeric-bytes", Encoding::StringDictionary, |random, len| {
        let not_a_number = 0xC000u16.to_ne_bytes();
        strings(ColumnKind::Numeric, len, |row| {
            if row % 9 == 0 { not_a_number.into() } else { payload(random.word(4).into(), 1) }
        })
    }),
    sample("front-coding", Encoding::FrontCoding, |random, len| {
        texts(len, |row| {
            if row % 5 == 0 {
                String::new()
            } else {
                format!("{}/{}", "é/".repeat(random.below(70)), random.below(3))
            }
        })
    }),
    sample("fsst", Encoding::Fsst, |random, len| texts(len, |_| phrase(random, 4, 5))),
    Sample {
        row_count: 3000,
        ..sample("fsst12", Encoding::Fsst12, |random, len| texts(len, |_| phrase(random, 12, 200)))
    },
    Sample {
        row_count: 200,
        ..sample("binary", Encoding::StringDictionary, |random, len| {
            strings(ColumnKind::Bytes, len, |_| {
                (0..random.below(40)).map(|_| random.pick(&[0, 0, 255, 255, 7])).collect()
            })
        })
    },
    Sample { codec: Codec::Lz4, row_count: 30, ..sample("lz4", Encoding::Lz4, documents) },
    Sample { codec: Codec::Zstd, row_count: 30, ..sample("zstd", Encoding::Zstd, documents) },
    Sample { codec: Codec::Pglz, row_count: 30, ..sample("pglz", Encoding::Pglz, documents) },
    Sample {
        codec: Codec::Zstd,
        ..sample("zstd-chunk", Encoding::Zstd, |_, len| {
            integers(len, |row| (Random::new(row as u64 % 32).word(56) << 8) | (row as i64 / 32 % 256))
        })
    },
];
