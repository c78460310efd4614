//! Segments of numerics that are integers once scaled by one power of ten.

use super::Segment;
use crate::buffer::ColumnBuffer;
use crate::encoding::Encoding;
use crate::error::Result;
use crate::layout::{self, GroupRecord, Header};
use crate::memory;
use crate::numeric::{self, POWERS_OF_TEN};
use crate::wire;

pub struct Decimals {
    /// Each row times `10^scale`; 0 for NULL.
    values: Vec<i128>,
    display_scales: Vec<u16>,
    scale: u16,
    is_wide: bool,
    has_mixed_scales: bool,
}

impl Decimals {
    /// `None` unless every value can be given back byte for byte.
    pub fn of(buffer: &ColumnBuffer) -> Result<Option<Self>> {
        let (mut values, mut display_scales) =
            (memory::with_capacity(buffer.len())?, memory::with_capacity(buffer.len())?);
        let (mut least_scale, mut scale) = (u16::MAX, 0);
        for row in 0..buffer.len() {
            let mut parsed = (0, 0);
            if !buffer.is_null(row) {
                let Some(decimal) = numeric::parse_canonical(buffer.row_bytes(row)) else { return Ok(None) };
                (parsed, least_scale, scale) = (decimal, least_scale.min(decimal.1), scale.max(decimal.1));
            }
            values.push(parsed.0);
            display_scales.push(parsed.1);
        }
        if usize::from(scale) >= POWERS_OF_TEN.len() {
            return Ok(None);
        }
        let has_mixed_scales = least_scale < scale;
        if has_mixed_scales {
            for (value, display_scale) in values.iter_mut().zip(&display_scales) {
                let Some(scaled) = value.checked_mul(POWERS_OF_TEN[usize::from(scale - display_scale)])
                else {
                    return Ok(None);
                };
                *value = scaled;
            }
        }
        let is_wide = values.iter().any(|&value| i64::try_from(value).is_err());
        Ok(Some(Self { values, display_scales, scale, is_wide, has_mixed_scales }))
    }

    pub fn write(mut self, segment: &mut Segment<'_>) -> Result<()> {
        segment.header.representation = layout::DECIMAL;
        segment.header.scale = self.scale.into();
        segment.header.flags |= if self.is_wide { Header::WIDE } else { 0 };
        segment.header.flags |= if self.has_mixed_scales { Header::MIXED_SCALES } else { 0 };
        segment.encodings = segment.encodings.with(Encoding::Decimal);
        for group in segment.groups()? {
            let (values, scales) =
                (&mut self.values[group.rows.clone()], &mut self.display_scales[group.rows.clone()]);
            let mut record = GroupRecord::default();
            if let Some(sum) = values.iter().try_fold(0i128, |sum, &value| sum.checked_add(value)) {
                (record.sum, record.flags) = (sum.into(), GroupRecord::HAS_SUM);
            }
            group.fill_nulls(values);
            group.fill_nulls(scales);
            let (min, max) = values
                .iter()
                .fold((i128::MAX, i128::MIN), |(min, max), &value| (min.min(value), max.max(value)));
            if self.is_wide {
                wire::put_bytes(&mut segment.bounds, [min, max].map(i128::to_le_bytes).as_flattened())?;
                record.min_size = 16;
            } else {
                (record.low, record.high) = ((min as i64).into(), (max as i64).into());
            }
            let is_constant = min == max && !self.is_wide && !self.has_mixed_scales;
            segment.push_chunk(&group, record, is_constant, |encoder| {
                encoder.write(&memory::collect(values.iter().map(|&value| value as i64))?)?;
                if self.is_wide {
                    encoder.write(&memory::collect(values.iter().map(|&value| (value >> 64) as i64))?)?;
                }
                if self.has_mixed_scales {
                    encoder.write(&memory::collect(scales.iter().map(|&scale| scale.into()))?)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
