//! Finds a column chunk's distinct words, if they are few enough to be worth a dictionary.

use hashbrown::HashMap;
use pgcolumnar_engine::cpu::word_bounds;
use pgcolumnar_format::memory;

use crate::error::Result;

const UNSEEN: u32 = u32::MAX;
/// Up to this range, or that of the count of words, they index an array.
const MOST_DIRECT_RANGE: usize = 1 << 16;
/// More take longer to hash than their pages take to compress.
const MOST_HASHED_ENTRIES: usize = 1 << 15;

pub struct Dictionary {
    pub entries: Vec<i64>,
    /// One for each word.
    pub codes: Vec<u32>,
}

impl Dictionary {
    /// `None` if it would have more than `most_entries`.
    pub fn of(words: &[i64], most_entries: usize) -> Result<Option<Self>> {
        let (least, most) = word_bounds(words);
        let (mut entries, mut codes) =
            (memory::with_capacity(most_entries)?, memory::filled(0, words.len())?);
        let mut add = |word: i64, limit: usize| {
            (entries.len() < limit).then(|| {
                entries.push(word);
                entries.len() as u32 - 1
            })
        };
        if most.abs_diff(least) < MOST_DIRECT_RANGE.max(words.len()) as u64 {
            let mut known = memory::filled(UNSEEN, most.abs_diff(least) as usize + 1)?;
            for (code, &word) in codes.iter_mut().zip(words) {
                let known = &mut known[(word - least) as usize];
                if *known == UNSEEN {
                    let Some(new) = add(word, most_entries) else { return Ok(None) };
                    *known = new;
                }
                *code = *known;
            }
        } else {
            let (mut known, mut previous) = (HashMap::new(), None);
            for (code, &word) in codes.iter_mut().zip(words) {
                *code = match previous {
                    Some((same, code)) if same == word => code,
                    _ => match known
                        .entry(word)
                        .or_insert_with(|| add(word, most_entries.min(MOST_HASHED_ENTRIES)))
                    {
                        Some(code) => *code,
                        None => return Ok(None),
                    },
                };
                previous = Some((word, *code));
            }
        }
        Ok(Some(Self { entries, codes }).filter(|dictionary| !dictionary.entries.is_empty()))
    }
}
