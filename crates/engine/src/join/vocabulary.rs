//! Numbers strings densely.

use std::hash::{BuildHasher, Hasher};

use hashbrown::HashTable;

use crate::vector::{Entries, EvalError};

pub fn hash_string(string: &[u8]) -> u64 {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    hasher.write(string);
    hasher.finish()
}

#[derive(Default)]
pub struct Vocabulary {
    pub entries: Entries,
    numbers: HashTable<u32>,
}

impl Vocabulary {
    #[inline]
    pub fn find(&self, string: &[u8]) -> Option<u32> {
        self.numbers.find(hash_string(string), |&number| self.entries.get(number as usize) == string).copied()
    }

    pub fn find_or_add(&mut self, string: &[u8]) -> Result<u32, EvalError> {
        if let Some(number) = self.find(string) {
            return Ok(number);
        }
        let number = self.append(string)?;
        let rehash = |&number: &u32| hash_string(self.entries.get(number as usize));
        self.numbers.try_reserve(1, rehash).map_err(|_| EvalError::OutOfMemory)?;
        self.numbers.insert_unique(hash_string(string), number, rehash);
        Ok(number)
    }

    /// Gives a string a new number, under which it will not be found.
    pub fn append(&mut self, string: &[u8]) -> Result<u32, EvalError> {
        self.entries.offsets.try_reserve(1)?;
        self.entries.push(string)?;
        Ok(self.entries.len() as u32 - 1)
    }

    pub fn size_bytes(&self) -> usize {
        self.entries.size_bytes() + self.numbers.allocation_size()
    }
}
