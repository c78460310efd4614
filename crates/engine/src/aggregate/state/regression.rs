//! The sums behind `corr`, the covariances and the `regr_` aggregates, with PostgreSQL's arithmetic.

use super::float::{Moment, check};
use super::{Groups, Rows, RunReader, RunWriter, grow};
use crate::error::Result;
use crate::plan::Statistic;
use crate::vector::Vector;

#[derive(Clone, Copy, Default)]
struct Sums {
    y: Moment,
    x: Moment,
    /// The sum of the products of the distances from the two means.
    joint_spread: f64,
}

#[derive(Default)]
pub struct Regression {
    sums: Vec<Sums>,
}

impl Sums {
    fn add(&mut self, y: f64, x: f64) -> Result<()> {
        let old = *self;
        let count = old.x.count + 1.0;
        self.y = Moment { count, sum: old.y.sum + y, ..old.y };
        self.x = Moment { count, sum: old.x.sum + x, ..old.x };
        if old.x.count == 0.0 {
            for (moment, _) in
                [(&mut self.y, y), (&mut self.x, x)].into_iter().filter(|pair| !pair.1.is_finite())
            {
                (moment.spread, self.joint_spread) = (f64::NAN, f64::NAN);
            }
            return Ok(());
        }
        let (y_distance, x_distance) = (y * count - self.y.sum, x * count - self.x.sum);
        let scale = 1.0 / (count * old.x.count);
        self.y.spread += y_distance * y_distance * scale;
        self.x.spread += x_distance * x_distance * scale;
        self.joint_spread += x_distance * y_distance * scale;
        if (self.y.sum + self.y.spread + self.x.sum + self.x.spread + self.joint_spread).is_finite() {
            return Ok(());
        }
        let is_infinite = |moment: Moment| moment.sum.is_infinite() || moment.spread.is_infinite();
        let is_y_bounded = !old.y.sum.is_infinite() && !y.is_infinite();
        let is_x_bounded = !old.x.sum.is_infinite() && !x.is_infinite();
        check(
            is_infinite(self.y) && is_y_bounded
                || is_infinite(self.x) && is_x_bounded
                || self.joint_spread.is_infinite() && is_y_bounded && is_x_bounded,
        )?;
        for spread in [&mut self.y.spread, &mut self.x.spread, &mut self.joint_spread] {
            if spread.is_infinite() {
                *spread = f64::NAN;
            }
        }
        Ok(())
    }

    fn combined(self, other: Self) -> Result<Self> {
        if self.x.count == 0.0 || other.x.count == 0.0 {
            return Ok(if self.x.count == 0.0 { other } else { self });
        }
        let (y, x) = (self.y.combined(other.y)?, self.x.combined(other.x)?);
        let gain = self.x.count
            * other.x.count
            * (self.x.mean() - other.x.mean())
            * (self.y.mean() - other.y.mean());
        let joint_spread = self.joint_spread + other.joint_spread + gain / x.count;
        check(joint_spread.is_infinite() && self.joint_spread.is_finite() && other.joint_spread.is_finite())?;
        Ok(Self { y, x, joint_spread })
    }
}

impl Regression {
    pub const GROUP_BYTES: usize = size_of::<Sums>();

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        grow(&mut self.sums, group_count, Sums::default())
    }

    /// The argument is a [`crate::expr::Function::Pair`] of Y and X.
    pub fn update(&mut self, rows: Rows<'_>, pairs: &Vector) -> Result<()> {
        let mut decoded = Vector::default();
        let pairs = pairs.as_bytes(&rows.bitmap(), &mut decoded)?;
        rows.try_for_each(|group, row| {
            let &[y, x] = pairs.bytes(row).as_chunks().0 else { unreachable!("a pair is two words") };
            self.sums[group].add(f64::from_ne_bytes(y), f64::from_ne_bytes(x))
        })
    }

    pub fn export(&self, writer: &mut RunWriter<'_>) -> Result<()> {
        Moment::export(writer, &self.sums, |sums| sums.y)?;
        Moment::export(writer, &self.sums, |sums| sums.x)?;
        writer.words_by(&self.sums, |sums| sums.joint_spread.to_bits() as i64)
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) -> Result<()> {
        let (y, x, joint_spreads) = (Moment::import(reader), Moment::import(reader), reader.words());
        Rows::all(groups).try_for_each(|group, row| {
            let joint_spread = f64::from_bits(joint_spreads[row] as u64);
            self.sums[group] = self.sums[group].combined(Sums { y: y(row), x: x(row), joint_spread })?;
            Ok(())
        })
    }

    pub fn get(&self, group: usize, statistic: Statistic) -> Option<f64> {
        use Statistic::*;
        let Sums { y, x, joint_spread } = Some(self.sums[group]).filter(|sums| sums.x.count > 0.0)?;
        Some(match statistic {
            MeanX => x.mean(),
            MeanY => y.mean(),
            SpreadX => x.spread,
            SpreadY => y.spread,
            JointSpread => joint_spread,
            PopulationCovariance => joint_spread / x.count,
            SampleCovariance => (x.count > 1.0).then(|| joint_spread / (x.count - 1.0))?,
            _ if x.spread == 0.0 => return None,
            Slope => joint_spread / x.spread,
            Intercept => (y.sum - x.sum * joint_spread / x.spread) / x.count,
            Determination if y.spread == 0.0 => 1.0,
            Determination => joint_spread * joint_spread / (x.spread * y.spread),
            Correlation => (y.spread != 0.0).then(|| joint_spread / (x.spread * y.spread).sqrt())?,
        })
    }
}
