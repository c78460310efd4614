//! Each kernel, on each SIMD level and lane type, against a plain loop.

use super::{Random, for_each_seed, words_of_flags};
use crate::VECTOR_SIZE;
use crate::kernel::bitmap::{self, Bitmap};
use crate::kernel::{Lane, lanes, packing};

macro_rules! for_each_lane {
    ($check:ident($($argument:expr),*)) => {{
        $check::<u8>($($argument),*);
        $check::<u16>($($argument),*);
        $check::<u32>($($argument),*);
        $check::<u64>($($argument),*);
    }};
}

fn bitmap_of(flags: &[bool]) -> Bitmap {
    let words = words_of_flags(flags);
    Bitmap(std::array::from_fn(|index| words.get(index).copied().unwrap_or(0)))
}

fn random_lanes<T: Lane>(random: &mut Random, len: usize) -> Vec<T> {
    (0..len).map(|_| T::truncate(random.bits())).collect()
}

fn random_len(random: &mut Random) -> usize {
    if random.one_in(4) { VECTOR_SIZE } else { 1 + random.below(VECTOR_SIZE) }
}

#[test]
fn every_width_unpacks_into_every_lane() {
    fn check<T: Lane>(random: &mut Random, bytes: &[u8], width: u32, words: &[i64]) {
        let (base, start) = (random.bits(), random.below(words.len()));
        let expected = |row: usize| T::truncate(base.wrapping_add(words[row] as u64));
        let end = if random.one_in(2) { words.len() } else { start + random.below(words.len() - start) };
        let mut out = random_lanes::<T>(random, end - start);
        packing::unpack(bytes, width, base, start, &mut out);
        assert_eq!(out, (start..end).map(expected).collect::<Vec<_>>(), "width {width}");
        let rows: Vec<u32> = out.iter().map(|_| random.below(end) as u32).collect();
        packing::gather(bytes, width, base, &rows, &mut out);
        assert!(out.iter().zip(rows).all(|(&value, row)| value == expected(row as usize)), "width {width}");
    }
    for_each_seed(8, |random| {
        for width in (0..=64).filter(|&width| packing::is_valid_width(width)) {
            let words: Vec<i64> = (0..2 * random_len(random)).map(|_| random.word(width as usize)).collect();
            let mut bytes = Vec::new();
            packing::pack(&words, 0, width, &mut bytes).unwrap();
            let bits: Vec<bool> =
                words.iter().flat_map(|word| (0..width).map(move |bit| word >> bit & 1 != 0)).collect();
            let plain =
                words_of_flags(&bits).into_iter().flat_map(u64::to_le_bytes).take(bits.len().div_ceil(8));
            assert_eq!(bytes, plain.collect::<Vec<_>>(), "width {width}");
            for_each_lane!(check(random, &bytes, width, &words));
        }
    });
}

#[test]
fn lanes_are_compared_patched_compacted_and_repeated() {
    fn check<T: Lane>(random: &mut Random) {
        let len = random_len(random);
        let (flags, values) = (random.flags(len), random_lanes::<T>(random, VECTOR_SIZE + 64));
        let (marks, padded_len) = (bitmap_of(&flags), len.next_multiple_of(64));
        let ranks: Vec<usize> = flags
            .iter()
            .scan(0, |rank, &flag| Some(std::mem::replace(rank, *rank + usize::from(flag))))
            .collect();
        let count = bitmap::count(&marks);

        let limit = values[0];
        let expected: Vec<bool> = values[..len].iter().map(|&value| value <= limit).collect();
        assert_eq!(lanes::at_most(&values[..padded_len], limit, len), bitmap_of(&expected));

        let before = random_lanes::<T>(random, len);
        let mut out = before.clone();
        lanes::patch(&mut out, &marks, &values[..count + T::COUNT]);
        assert!((0..len).all(|row| out[row] == if flags[row] { values[ranks[row]] } else { before[row] }));

        lanes::repeat_runs(&mut out, &marks, &values[..count + T::COUNT]);
        assert!((0..len).all(|row| out[row] == values[ranks[row]]));

        let mut kept = values[..padded_len].to_vec();
        assert_eq!(lanes::compact(&mut kept, &marks[..padded_len / 64]), count);
        assert!((0..len).filter(|&row| flags[row]).all(|row| kept[ranks[row]] == values[row]));
    }
    for_each_seed(100, |random| for_each_lane!(check(random)));
}

#[test]
fn bits_are_read_deposited_and_repeated() {
    for_each_seed(200, |random| {
        let len = random_len(random);
        let (source, mut targets) = (random.flags(VECTOR_SIZE), random.flags(len));
        let bytes: Vec<u8> = words_of_flags(&source).into_iter().flat_map(u64::to_le_bytes).collect();
        let start = random.below(VECTOR_SIZE - len + 1);
        assert_eq!(bitmap::read(&bytes, start, len), bitmap_of(&source[start..start + len]));

        let mut next = source.iter();
        let deposited: Vec<bool> = targets.iter().map(|&target| target && *next.next().unwrap()).collect();
        assert_eq!(bitmap::deposit(&bitmap_of(&source), &bitmap_of(&targets)), bitmap_of(&deposited));

        targets[0] = true;
        let runs = targets.iter().scan(0, |started, &start| {
            *started += usize::from(start);
            Some(source[*started - 1])
        });
        let repeated = bitmap::repeat_over_runs(&bitmap_of(&source), &bitmap_of(&targets), len);
        assert_eq!(repeated, bitmap_of(&runs.collect::<Vec<_>>()));
    });
}
