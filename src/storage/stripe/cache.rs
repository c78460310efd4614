//! The stripes that this backend has opened, with the blocks that it has decoded of them.
//!
//! They take at most `pgcolumnar.column_cache_size`, not counting the one that is being read.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use hashbrown::HashMap;

use super::Stripe;
use crate::api::options;
use crate::storage::directory::StripeAddress;
use crate::storage::table::Table;

thread_local! {
    static STRIPES: RefCell<HashMap<u64, Rc<Stripe>>> = RefCell::default();
    static TOTAL_BYTES: Cell<usize> = const { Cell::new(0) };
    static CLOCK: Cell<u64> = const { Cell::new(0) };
}

impl Stripe {
    #[inline]
    pub fn open(table: Table, address: StripeAddress) -> Rc<Self> {
        let cached = STRIPES.with_borrow(|stripes| stripes.get(&address.id).cloned());
        let stripe = cached.unwrap_or_else(|| Self::admit(table, address));
        stripe.last_use.set(CLOCK.replace(CLOCK.get() + 1));
        stripe
    }

    #[cold]
    fn admit(table: Table, address: StripeAddress) -> Rc<Self> {
        let stripe = Rc::new(Self::load(table, address));
        STRIPES.with_borrow_mut(|stripes| stripes.insert(address.id, stripe.clone()));
        stripe.account((size_of::<Self>() + size_of_val(stripe.columns.as_slice())) as isize);
        stripe
    }

    pub(super) fn account(&self, growth: isize) {
        let before = self.cached_bytes.replace(self.cached_bytes.get().saturating_add_signed(growth));
        TOTAL_BYTES.set(TOTAL_BYTES.get() - before + self.cached_bytes.get());
        if growth > 0 && TOTAL_BYTES.get() > options::column_cache_bytes() {
            evict(self.address.id);
        }
    }

    /// Drops the decoded blocks. The column heads are small and spare the next look-up a read.
    pub fn trim(&self) {
        let Ok(mut cursors) = self.cursors.try_borrow_mut() else { return };
        let mut freed = 0;
        for cursor in cursors.iter_mut().flatten() {
            let before = cursor.size_bytes();
            cursor.trim();
            freed += before.saturating_sub(cursor.size_bytes());
        }
        self.account(-(freed as isize));
    }
}

impl Drop for Stripe {
    fn drop(&mut self) {
        TOTAL_BYTES.set(TOTAL_BYTES.get() - self.cached_bytes.get());
    }
}

/// Frees an eighth more than it must, so that sorting the stripes by age is rare.
fn evict(spared_id: u64) {
    let is_over = || TOTAL_BYTES.get() > options::column_cache_bytes() / 8 * 7;
    let mut others: Vec<_> = STRIPES.with_borrow(|stripes| stripes.values().cloned().collect());
    others.retain(|stripe| stripe.address.id != spared_id);
    others.sort_unstable_by_key(|stripe| stripe.last_use.get());
    others.iter().take_while(|_| is_over()).for_each(|stripe| stripe.trim());
    for stripe in others.into_iter().take_while(|_| is_over()) {
        STRIPES.with_borrow_mut(|stripes| stripes.remove(&stripe.address.id));
    }
}
