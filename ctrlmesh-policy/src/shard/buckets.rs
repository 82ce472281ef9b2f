//! A set of the values of [`ctrlmesh_api::hash::bucket`].

use std::ops::{BitAnd, BitOr, Not};

use ctrlmesh_api::hash::BUCKETS;

/// A set of hash buckets, one bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HashBucketSet([u64; BUCKETS as usize / 64]);

impl HashBucketSet {
    pub const ALL: Self = Self([u64::MAX; _]);

    pub fn contains(self, bucket: u32) -> bool {
        self.0.get(bucket as usize / 64).is_some_and(|word| word & (1 << (bucket % 64)) != 0)
    }

    /// The set as little-endian bytes.
    pub fn bytes(self) -> impl Iterator<Item = u8> {
        self.0.into_iter().flat_map(u64::to_le_bytes)
    }

    /// The lowest bucket in the set.
    pub fn first(self) -> Option<u32> {
        (0..).zip(self.0).find(|(_, word)| *word != 0).map(|(index, word)| index * 64 + word.trailing_zeros())
    }
}

impl FromIterator<u32> for HashBucketSet {
    fn from_iter<I: IntoIterator<Item = u32>>(buckets: I) -> Self {
        let mut set = !Self::ALL;
        for bucket in buckets {
            if let Some(word) = set.0.get_mut(bucket as usize / 64) {
                *word |= 1 << (bucket % 64);
            }
        }
        set
    }
}

impl BitAnd for HashBucketSet {
    type Output = Self;

    fn bitand(mut self, other: Self) -> Self {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word &= other);
        self
    }
}

impl BitOr for HashBucketSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        !(!self & !other)
    }
}

impl Not for HashBucketSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(|word| !word))
    }
}
