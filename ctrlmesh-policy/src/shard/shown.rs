//! Which objects a pod has been shown under `by: Object`.
//!
//! An object changes shard when it is adopted or orphaned. If the filter dropped it from then on, it would go stale in
//! the old shard's cache, and look deleted in the next list. So a pod is shown an object for as long as that exists.
//!
//! The record is a file of 65,536 rows, each of 16 little-endian entries of 64 bits. The low 16 bits of the FNV-1a hash
//! of an object's UID pick its row. Its entry has the other 48, then 15 that stand for the shard's buckets, and one
//! that says it has been deleted. A row that is full shows every object, which costs only work.

use std::hash::Hasher;

const ROWS: u64 = 1 << 16;
const ENTRY_BYTES: usize = 8;
const ROW_BYTES: usize = 16 * ENTRY_BYTES;
const DELETED: u64 = 1;
const DIVISION: u64 = (ROWS - 1) & !DELETED;

/// One row of the file.
pub type ShownRow = [u8; ROW_BYTES];

/// One object's place in the file.
#[derive(Clone, Copy, Debug)]
pub struct ShownEntry {
    row: u64,
    entry: u64,
}

/// What to do with an object, and what to remember of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShownVerdict {
    /// Whether the pod gets the object.
    pub is_shown: bool,
    /// An offset in the file, and the bytes to write there.
    pub write: Option<(u64, [u8; ENTRY_BYTES])>,
}

impl ShownEntry {
    /// The length of the file.
    pub const FILE_BYTES: u64 = ROWS * ROW_BYTES as u64;

    /// The entry of the object with this `uid`. `division` is from [`super::ShardView::object_division`], so that what
    /// a handover takes from a pod is no longer shown to it.
    pub fn new(uid: &str, division: u64) -> Self {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(uid.as_bytes());
        let hash = hasher.finish();
        // It is never zero, which is an entry that has not been used.
        let division = (division % (DIVISION >> 1) + 1) << 1;
        Self { row: hash % ROWS, entry: (hash & !(ROWS - 1)) | division }
    }

    /// Where the object's row begins.
    pub fn offset(self) -> u64 {
        self.row * ROW_BYTES as u64
    }

    /// Decides on an object that `is_seen` by the shard's rules, or is not. `is_deleted` is for its last event.
    pub fn decide(self, row: &ShownRow, is_seen: bool, is_deleted: bool) -> ShownVerdict {
        let entries = || (0..).zip(row.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let is_free = |entry: u64| entry & DIVISION != self.entry & DIVISION || entry & DELETED != 0;
        let Some((free, _)) = entries().filter(|(_, it)| is_free(*it)).min_by_key(|(_, it)| *it != 0) else {
            return ShownVerdict { is_shown: true, write: None };
        };
        // A deleted object's entry stays until its place is needed, since another watch may have yet to get the event.
        let (is_shown, index) = match entries().find(|(_, it)| it & !DELETED == self.entry) {
            Some((index, _)) => (true, is_deleted.then_some(index)),
            None => (is_seen, is_seen.then_some(free)),
        };
        let entry = (self.entry | u64::from(is_deleted)).to_le_bytes();
        ShownVerdict {
            is_shown,
            write: index.map(|it: u64| (self.offset() + it * ENTRY_BYTES as u64, entry)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Decides on object `number`, in a file in which all objects have one row.
    fn is_shown(row: &mut ShownRow, number: u64, division: u64, is_seen: bool, is_deleted: bool) -> bool {
        let entry = ShownEntry { row: 0, ..ShownEntry::new(&format!("{number}-uid"), division) };
        let verdict = entry.decide(row, is_seen, is_deleted);
        if let Some((offset, bytes)) = verdict.write {
            row[offset as usize..][..ENTRY_BYTES].copy_from_slice(&bytes);
        }
        verdict.is_shown
    }

    #[test]
    fn an_object_is_shown_up_to_its_deletion_on_every_watch_but_not_after_a_handover() {
        let row = &mut [0; ROW_BYTES];
        let steps = [(false, false), (true, false), (false, false), (false, true), (false, true)];
        let shown = steps.map(|(is_seen, is_deleted)| is_shown(row, 1, 7, is_seen, is_deleted));
        assert_eq!(shown, [false, true, true, true, true]);
        assert!(is_shown(row, 2, 7, true, false) && !is_shown(row, 2, 8, false, false));
    }

    #[test]
    fn deleted_objects_and_earlier_divisions_make_room_and_a_full_row_hides_nothing() {
        let row = &mut [0; ROW_BYTES];
        for number in 0..100 {
            assert!(is_shown(row, number, 7, true, false) && is_shown(row, number, 7, false, true));
        }
        for division in [7, 8] {
            assert!(!is_shown(row, 1000, division, false, false));
            assert!((100..120).all(|number| is_shown(row, number, division, true, false)));
            assert!(is_shown(row, 100, division, false, true));
            assert!((101..120).chain([1000]).all(|number| is_shown(row, number, division, false, false)));
        }
    }
}
