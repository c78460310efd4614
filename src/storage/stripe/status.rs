//! The part of a stripe that maintenance changes: whether it is frozen, and its mask of dead rows.
//!
//! Both only ever advance, and the mask is written first. So read the status, then the mask.

use pgcolumnar_format::RowMask;

use super::layout::{Status, mask_page_count};
use super::{Stripe, first_page};
use crate::storage::change::{Change, Patch};
use crate::storage::page::{Access, BODY_OFFSET, BODY_SIZE, Page, PageImage, PageKind};
use crate::storage::space::{self, Extent};
use crate::storage::table::Table;

impl Status {
    pub fn is_frozen(self) -> bool {
        self.is_frozen != 0
    }

    pub fn has_mask(self) -> bool {
        self.mask_block != 0
    }
}

impl Stripe {
    pub fn status(&self, table: Table) -> Status {
        *first_page(table, self.address, Access::Read).view()
    }

    pub(super) fn mask_extent(&self, status: Status) -> Option<Extent> {
        let start = status.mask_block.get();
        status.has_mask().then(|| start..start.saturating_add(mask_page_count(self.row_count())))
    }

    fn mask_page(&self, table: Table, block: u32, access: Access) -> Page {
        Page::open(table, block, PageKind::RowMask.owned_by(self.address.id), access)
    }

    pub fn mask(&self, table: Table, status: Status) -> Option<RowMask> {
        let mut bytes = Vec::new();
        for block in self.mask_extent(status)? {
            bytes.extend_from_slice(self.mask_page(table, block, Access::Read).body());
        }
        Some(RowMask::from_bytes(&bytes, self.row_count()))
    }

    pub fn is_masked(&self, table: Table, status: Status, position: usize) -> bool {
        self.mask_extent(status).is_some_and(|extent| {
            let block = extent.start.saturating_add((position / 8 / BODY_SIZE) as u32);
            self.mask_page(table, block, Access::Read).body()[position / 8 % BODY_SIZE] >> (position % 8) & 1
                != 0
        })
    }

    /// Records that the rows in `dead`, which includes the present mask, are dead to all.
    pub fn settle(&self, table: Table, dead: &RowMask, is_frozen: bool) {
        let old = self.status(table);
        let mut status =
            Status { is_frozen: is_frozen.into(), masked_row_count: (dead.count() as u32).into(), ..old };
        if status == old {
            return;
        }
        if status.masked_row_count != old.masked_row_count {
            if !old.has_mask() {
                status.mask_block =
                    space::allocate_contiguous(table, mask_page_count(self.row_count())).into();
            }
            for (block, bytes) in (status.mask_block.get()..).zip(dead.to_bytes().chunks(BODY_SIZE)) {
                if old.has_mask() {
                    let mut page = self.mask_page(table, block, Access::Write);
                    let mut patch = Patch::of(&page);
                    patch.put(BODY_OFFSET, bytes);
                    patch.finish().apply_to(&mut page);
                } else {
                    let image = PageImage::new(PageKind::RowMask.owned_by(self.address.id), bytes);
                    Change::replace(image).apply_to(&mut Page::claim(table, block));
                }
            }
        }
        let mut page = first_page(table, self.address, Access::Write);
        Patch::to(&page, &status).apply_to(&mut page);
    }
}
