//! Counting characters. Nothing here validates, so damaged text gives odd counts but no failure.

/// How bytes make characters. `bytea` counts as single bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    SingleByte,
}

impl Encoding {
    #[inline]
    pub(super) fn starts_character(self, byte: u8) -> bool {
        self == Self::SingleByte || byte as i8 >= -0x40
    }

    #[inline]
    pub(super) fn length(self, text: &[u8]) -> usize {
        if self.is_bytewise(text) {
            text.len()
        } else {
            // Counted in bytes, a block needs no widening.
            let starts = |block: &[u8]| {
                usize::from(block.iter().map(|&byte| u8::from(byte as i8 >= -0x40)).sum::<u8>())
            };
            let (blocks, rest) = text.as_chunks::<16>();
            blocks.iter().map(|block| starts(block)).sum::<usize>() + starts(rest)
        }
    }

    /// The size of the first `count` characters, if there are that many.
    #[inline]
    pub(super) fn checked_offset(self, text: &[u8], count: usize) -> Option<usize> {
        if self.is_bytewise(text.get(..count)?) {
            return Some(count);
        }
        let starts = text.iter().enumerate().filter(|&(_, &byte)| self.starts_character(byte));
        starts.map(|(offset, _)| offset).chain([text.len()]).nth(count)
    }

    /// The size of the first `count` characters, or of all.
    #[inline]
    pub(super) fn offset(self, text: &[u8], count: usize) -> usize {
        self.checked_offset(text, count).unwrap_or(text.len())
    }

    /// Where the last `count` characters start, or 0.
    #[inline]
    pub(super) fn offset_from_end(self, text: &[u8], count: usize) -> usize {
        let Some(skipped) = count.checked_sub(1) else { return text.len() };
        let mut starts = text.iter().enumerate().rev().filter(|&(_, &byte)| self.starts_character(byte));
        starts.nth(skipped).map_or(0, |(offset, _)| offset)
    }

    pub(super) fn characters(self, text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
        text.chunk_by(move |_, &next| !self.starts_character(next))
    }

    #[inline]
    fn is_bytewise(self, text: &[u8]) -> bool {
        self == Self::SingleByte || text.is_ascii()
    }
}
