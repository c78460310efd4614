//! Numeric payloads against ones built from decimal text.

use super::for_each_seed;
use super::samples::payload;
use crate::numeric;

fn bytes_of(words: &[u16]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

/// Pads the decimal digits to whole groups of four on both sides of the point, and trims zero groups.
fn plain_payload(n: i128, scale: u16) -> Vec<u8> {
    let text = format!("{}{}", n.unsigned_abs(), "0".repeat(usize::from(scale.next_multiple_of(4) - scale)));
    let text = format!("{text:0>width$}", width = text.len().next_multiple_of(4));
    let mut digits: Vec<u16> =
        (0..text.len()).step_by(4).map(|at| text[at..at + 4].parse().unwrap()).collect();
    let weight = if n == 0 { 0 } else { digits.len() as i16 - 1 - scale.div_ceil(4) as i16 };
    while digits.pop_if(|digit| *digit == 0).is_some() {}
    let sign = u16::from(n < 0);
    let header = match scale {
        ..64 => vec![0x8000 | sign << 13 | scale << 7 | weight as u16 & 0x7F],
        _ => vec![sign << 14 | scale, weight as u16],
    };
    bytes_of(&[header, digits].concat())
}

#[test]
fn scaled_integers_become_canonical_payloads_and_back() {
    for_each_seed(2000, |random| {
        let bits = (i128::from(random.word(64)) << 64 | i128::from(random.bits())) >> random.below(128);
        let power = numeric::POWERS_OF_TEN[random.below(12)];
        let n = (bits / power * power).max(-i128::MAX);
        let scale = if random.one_in(8) { random.below(400) } else { random.below(12) } as u16;
        assert_eq!(payload(n, scale), plain_payload(n, scale), "{n} at scale {scale}");
        assert_eq!(numeric::parse_canonical(&payload(n, scale)), Some((n, scale)));
    });
}

#[test]
fn only_payloads_that_can_be_given_back_are_canonical() {
    for_each_seed(5000, |random| {
        let header = random.pick(&[0x8000, 0x8100, 0xA001, 0x817F, 0x803F, 0x0002, 0x4050, 0xC000, 0xD000]);
        let rest = (0..random.below(5)).map(|_| random.pick(&[0, 0, 1, 20, 3400, 9999, 10_000, 0xFFFF]));
        let bytes = bytes_of(&std::iter::once(header).chain(rest).collect::<Vec<_>>());
        if let Some((n, scale)) = numeric::parse_canonical(&bytes) {
            assert_eq!(payload(n, scale), bytes);
        }
    });
}

#[test]
fn special_and_oversized_values_do_not_parse() {
    let ten_to_the_forty = [0x8000 | 10, 1];
    for words in [&[0xC000][..], &[0xD000], &[0xF000], &ten_to_the_forty, &[]] {
        assert_eq!(numeric::parse(&bytes_of(words)), None);
    }
    let long_form_of_one = bytes_of(&[0, 0, 1]);
    assert_eq!(
        (numeric::parse(&long_form_of_one), numeric::parse_canonical(&long_form_of_one)),
        (Some((1, 0)), None)
    );
}
