//! Reads a stripe's bytes through the host, checking and counting them.

use std::ops::Range;

use pgcolumnar_format::{self as format, ColumnBuffer, ColumnCursor, ColumnHead, SegmentSource};

use crate::error::Result;
use crate::host::Stripe;
use crate::statistics::ScanStatistics;

pub struct StripeSource<'a> {
    pub stripe: &'a mut dyn Stripe,
    pub statistics: &'a mut ScanStatistics,
}

/// One column of the stripe.
pub struct Segment<'a> {
    stripe: &'a mut dyn Stripe,
    bytes_read: &'a mut u64,
    column: usize,
    size: usize,
}

impl StripeSource<'_> {
    pub fn segment(&mut self, column: usize, head: &ColumnHead) -> Segment<'_> {
        Segment {
            stripe: self.stripe,
            bytes_read: &mut self.statistics.bytes_read,
            column,
            size: head.size(),
        }
    }

    /// Reads a head, and makes sure that it describes this stripe.
    pub fn head(&mut self, column: usize, head_size: usize, size: usize) -> Result<ColumnHead> {
        let mut bytes = Vec::new();
        let mut segment =
            Segment { stripe: self.stripe, bytes_read: &mut self.statistics.bytes_read, column, size };
        segment.append(0..head_size, &mut bytes)?;
        let head = ColumnHead::parse(&bytes)?;
        let (row_count, group_row_count) = (self.stripe.row_count(), self.stripe.group_row_count());
        if head.size() > size
            || head.row_count() != row_count
            || head.group_row_count().min(row_count) != group_row_count.min(row_count)
        {
            return Err(format::Error::Damaged("column head").into());
        }
        Ok(head)
    }

    /// Every value of a column, one by one.
    #[cold]
    pub fn decode(&mut self, column: usize, head: ColumnHead) -> Result<ColumnBuffer> {
        let (row_count, mut values) = (head.row_count(), ColumnBuffer::new(head.kind()));
        let (mut segment, mut cursor) = (self.segment(column, &head), ColumnCursor::new(head));
        (0..row_count).try_for_each(|position| values.push(cursor.value(position, &mut segment)?))?;
        Ok(values)
    }
}

impl Segment<'_> {
    pub fn append(&mut self, range: Range<usize>, into: &mut Vec<u8>) -> Result<()> {
        into.try_reserve(range.len().min(self.size))?;
        Ok(self.visit(range, &mut |part| into.extend_from_slice(part))?)
    }

    fn visit(
        &mut self,
        range: Range<usize>,
        visit: &mut dyn FnMut(&[u8]),
    ) -> std::result::Result<(), format::Error> {
        if range.end > self.size {
            return Err(format::Error::Damaged("column head"));
        }
        *self.bytes_read += range.len() as u64;
        self.stripe.read(self.column, range, visit);
        Ok(())
    }
}

impl SegmentSource for Segment<'_> {
    fn read(&mut self, offset: usize, mut into: &mut [u8]) -> std::result::Result<(), format::Error> {
        self.visit(offset..offset.saturating_add(into.len()), &mut |part| {
            into.split_off_mut(..part.len()).expect("the parts add up").copy_from_slice(part);
        })
    }
}
