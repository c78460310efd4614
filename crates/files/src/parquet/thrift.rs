//! Thrift's compact protocol, as far as it takes to read page headers and to vet a footer.

use crate::types::MOST_NESTING;

const TRUE: u8 = 1;
const FALSE: u8 = 2;
pub const LIST: u8 = 9;
pub const STRUCT: u8 = 12;

/// Each method gives `None` at the end of the bytes, and for bytes that make no sense.
pub struct Reader<'a> {
    pub rest: &'a [u8],
    /// Of all the lists so far.
    pub element_count: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, element_count: 0 }
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    #[inline]
    pub fn unsigned(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    pub fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A 32-bit integer that is not negative.
    pub fn size(&mut self) -> Option<usize> {
        i32::try_from(self.signed()?).ok()?.try_into().ok()
    }

    pub fn binary(&mut self) -> Option<&'a [u8]> {
        let length = self.unsigned()?.try_into().ok()?;
        self.take(length)
    }

    pub fn is_true(kind: u8) -> bool {
        kind == TRUE
    }

    /// Calls `read` with the id and the kind of each field of a struct. It must consume the field.
    #[inline]
    pub fn fields(&mut self, mut read: impl FnMut(&mut Self, i64, u8) -> Option<()>) -> Option<()> {
        let mut id = 0_i64;
        loop {
            let head = self.byte()?;
            if head & 15 == 0 {
                return Some(());
            }
            id = if head >> 4 == 0 { self.signed()? } else { id.checked_add((head >> 4).into())? };
            read(self, id, head & 15)?;
        }
    }

    /// The length of a list, and the kind of its elements.
    pub fn list(&mut self) -> Option<(usize, u8)> {
        let head = self.byte()?;
        let length = if head >> 4 == 15 { self.unsigned()?.try_into().ok()? } else { usize::from(head >> 4) };
        self.element_count = self.element_count.checked_add(length)?;
        Some((length, head & 15))
    }

    #[inline]
    pub fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            TRUE | FALSE => Some(()),
            3 => self.byte().map(drop),
            4..=6 => self.unsigned().map(drop),
            7 => self.take(8).map(drop),
            8 => self.binary().map(drop),
            13 => self.take(16).map(drop),
            _ => self.skip_container(kind, depth + 1),
        }
    }

    fn skip_container(&mut self, kind: u8, depth: usize) -> Option<()> {
        let skip_element = |reader: &mut Self, kind: u8| {
            reader.skip(if matches!(kind, TRUE | FALSE) { 3 } else { kind }, depth)
        };
        match kind {
            _ if depth > MOST_NESTING => None,
            LIST | 10 => {
                let (length, kind) = self.list()?;
                (0..length).try_for_each(|_| skip_element(self, kind))
            }
            11 => {
                let length = self.unsigned()?;
                let kinds = if length == 0 { 0 } else { self.byte()? };
                (0..length).try_for_each(|_| {
                    skip_element(self, kinds >> 4).and_then(|()| skip_element(self, kinds & 15))
                })
            }
            STRUCT => self.fields(|reader, _, kind| reader.skip(kind, depth)),
            _ => None,
        }
    }
}
