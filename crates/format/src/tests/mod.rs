//! Seeded tests against plain loops. `PGCN_SEEDS=N` runs each with N times as many seeds.

mod codecs;
mod columns;
mod damage;
mod golden;
mod kernels;
mod memory;
mod numerics;
mod oracle;
mod samples;

use fearless_simd::Level;

use crate::kernel::LEVEL_UNDER_TEST;

/// SplitMix64. The golden files depend on its output.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    /// A word of at most `width` bits, or any word for 64.
    pub fn word(&mut self, width: usize) -> i64 {
        self.bits().unbounded_shr(64 - width as u32) as i64
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// `len` flags, with none, few, half, most or all set.
    pub fn flags(&mut self, len: usize) -> Vec<bool> {
        let share = self.pick(&[0, 1, 8, 50, 200, 380, 400]);
        (0..len).map(|_| self.below(400) < share).collect()
    }
}

pub fn words_of_flags(flags: &[bool]) -> Vec<u64> {
    flags.chunks(64).map(|flags| flags.iter().rfold(0, |word, &flag| word << 1 | u64::from(flag))).collect()
}

/// Every SIMD level that this CPU has.
fn levels() -> Vec<Level> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let lower = [
        best.as_avx2().map(Level::Avx2),
        best.as_sse4_2().map(Level::Sse4_2),
        best.as_sse2().map(Level::Sse2),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let lower: [Option<Level>; 0] = [];
    [best].into_iter().chain(lower.into_iter().flatten()).collect()
}

/// Runs `test` with `count` seeds on each SIMD level. The output of a failure ends with both.
pub fn for_each_seed(count: u64, mut test: impl FnMut(&mut Random)) {
    let factor =
        std::env::var("PGCN_SEEDS").map_or(1, |factor| factor.parse().expect("PGCN_SEEDS is a number"));
    let mut seeds = 0..;
    for level in levels() {
        LEVEL_UNDER_TEST.set(level);
        for seed in seeds.by_ref().take((count * factor) as usize) {
            let outcome =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&mut Random::new(seed))));
            assert!(outcome.is_ok(), "failed with seed {seed} on {level:?}");
        }
    }
}
