//! PostgreSQL's LZ format.
//!
//! A control byte describes the next eight items, lowest bit first: 0 is a literal byte, 1 a copy of
//! earlier output. A copy is two bytes, `OOOOLLLL OOOOOOOO`: a 12-bit distance and the length less 3.
//! If `LLLL` is 15, a third byte adds to the length.

const MIN_LENGTH: usize = 3;
const LONG_LENGTH: usize = 18;
const MAX_LENGTH: usize = LONG_LENGTH + 255;
const MAX_DISTANCE: usize = 4095;
const HASH_BITS: u32 = 12;

pub fn max_compressed_size(size: usize) -> usize {
    size + size.div_ceil(8)
}

/// Compresses into `out`, which has [`max_compressed_size`] bytes, and gives the size.
pub fn compress(input: &[u8], out: &mut [u8]) -> usize {
    let mut last_seen = [0u32; 1 << HASH_BITS];
    let (mut read, mut written, mut control, mut item) = (0, 0, 0, 0);
    while read < input.len() {
        if item % 8 == 0 {
            control = written;
            out[control] = 0;
            written += 1;
        }
        let (mut distance, mut length) = (0, 0);
        if let Some(next) = input[read..].first_chunk() {
            let slot = u32::from_le_bytes(*next).wrapping_mul(0x9E37_79B1) >> (32 - HASH_BITS);
            let earlier = std::mem::replace(&mut last_seen[slot as usize], read as u32) as usize;
            distance = read - earlier;
            if (1..=MAX_DISTANCE).contains(&distance) {
                let pairs = input[earlier..].iter().zip(&input[read..]).take(MAX_LENGTH);
                length = pairs.take_while(|(earlier, next)| earlier == next).count();
            }
        }
        if length < MIN_LENGTH {
            out[written] = input[read];
            (read, written) = (read + 1, written + 1);
        } else {
            out[control] |= 1 << (item % 8);
            out[written] = (distance >> 8 << 4 | (length.min(LONG_LENGTH) - MIN_LENGTH)) as u8;
            out[written + 1] = distance as u8;
            (read, written) = (read + length, written + 2);
            if length >= LONG_LENGTH {
                out[written] = (length - LONG_LENGTH) as u8;
                written += 1;
            }
        }
        item += 1;
    }
    written
}

/// Decompresses into `out` and gives the size, or `None` for damaged or overlong input.
pub fn decompress(input: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut input = input.iter().copied();
    let mut written = 0usize;
    while let Some(control) = input.next() {
        for item in 0..8 {
            let Some(first) = input.next() else { break };
            if control >> item & 1 == 0 {
                *out.get_mut(written)? = first;
                written += 1;
                continue;
            }
            let distance = usize::from(first >> 4) << 8 | usize::from(input.next()?);
            let mut length = usize::from(first & 15) + MIN_LENGTH;
            if length == LONG_LENGTH {
                length += usize::from(input.next()?);
            }
            let (source, end) = (written.checked_sub(distance)?, written + length);
            if distance == 0 || end > out.len() {
                return None;
            }
            // A copy may overlap its own output; what is already repeated doubles with each pass.
            while written < end {
                let size = (written - source).min(end - written);
                out.copy_within(source..source + size, written);
                written += size;
            }
        }
    }
    Some(written)
}
