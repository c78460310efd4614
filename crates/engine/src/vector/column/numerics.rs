//! The forms in which a vector holds `numeric` values as words.

use pgcolumnar_format::numeric::{self, POWERS_OF_TEN};

use super::{BATCH_ROWS, Bitmap, Form, Vector};

/// In the form `Wide`, a high word counts this many digits more than a low one.
pub const LOW_DIGITS: u8 = 12;
pub const LOW_BASE: i64 = 10i64.pow(LOW_DIGITS as u32);

impl Vector {
    /// The scale of the words, for the forms `Decimal` and `Mixed`.
    #[inline]
    pub fn scale(&self) -> Option<u8> {
        if let Form::Decimal { scale } | Form::Mixed { scale } = self.form { Some(scale) } else { None }
    }

    /// Set for the forms `Mixed` and `Wide`. The decimals that a row does not display are zeros.
    #[inline]
    pub fn display_scales(&self) -> Option<&[u8; BATCH_ROWS]> {
        matches!(self.form, Form::Mixed { .. } | Form::Wide { .. }).then(|| self.scales.get())
    }

    /// For the form `Wide`, in which a row's digits are its word times [`LOW_BASE`] plus this, of any sign.
    #[inline]
    pub fn lows(&self) -> &[i64; BATCH_ROWS] {
        self.lows.get()
    }

    /// The high words, the low words and the display scales.
    pub fn start_wide(
        &mut self,
        scale: u8,
    ) -> (&mut [i64; BATCH_ROWS], &mut [i64; BATCH_ROWS], &mut [u8; BATCH_ROWS]) {
        self.start(Form::Wide { scale });
        (self.words.get_mut(), self.lows.get_mut(), self.scales.get_mut())
    }

    /// A row's digits at its display scale, and that scale.
    #[inline]
    pub fn decimal(&self, row: usize) -> (i128, u8) {
        let word = self.words()[row];
        let (digits, scale) = match self.form {
            Form::Decimal { scale } => return (word.into(), scale),
            Form::Mixed { scale } => (word.into(), scale),
            Form::Wide { scale } => {
                (i128::from(word) * i128::from(LOW_BASE) + i128::from(self.lows()[row]), scale)
            }
            _ => unreachable!("the vector has another form"),
        };
        let shown = self.scales.get()[row];
        match scale.saturating_sub(shown) {
            0 => (digits, shown),
            hidden => (POWERS_OF_TEN.get(usize::from(hidden)).map_or(0, |padding| digits / padding), shown),
        }
    }

    /// Turns the form `Decimal` into `Mixed`, for the caller to lower display scales.
    pub fn mix_scales(&mut self) -> &mut [u8; BATCH_ROWS] {
        if let Form::Decimal { scale } = self.form {
            self.form = Form::Mixed { scale };
            self.scales.get_mut().fill(scale);
        }
        self.scales.get_mut()
    }

    /// Turns `numeric` payloads into scaled words, if those of `rows` all fit.
    pub fn narrow_numerics(&mut self, rows: &Bitmap) {
        let rows = *rows - self.nulls;
        if self.form != Form::Bytes || rows.is_empty() {
            return;
        }
        for row in rows.iter() {
            let Some((word, scale)) = narrow_decimal(self.bytes(row)) else { return };
            (self.words.get_mut()[row], self.scales.get_mut()[row]) = (word, scale);
        }
        let (words, scales) = (self.words.get_mut(), self.scales.get());
        let (least, scale) = rows.bounds_of(scales);
        let align = |row: usize| {
            words[row] = words[row].checked_mul(word_power_of_ten(scale - scales[row])?)?;
            Some(())
        };
        if least == scale || rows.iter().try_for_each(align).is_some() {
            self.form = if least == scale { Form::Decimal { scale } } else { Form::Mixed { scale } };
            self.constant = false;
        }
    }
}

#[inline]
pub fn word_power_of_ten(exponent: u8) -> Option<i64> {
    (*numeric::POWERS_OF_TEN.get(usize::from(exponent))?).try_into().ok()
}

pub(super) fn narrow_decimal(payload: &[u8]) -> Option<(i64, u8)> {
    let (digits, scale) = numeric::parse(payload)?;
    Some((digits.try_into().ok()?, scale.try_into().ok()?))
}
