//! The strategy `Consistent`, worked out from the documented rules and not by ctrlmesh.

/// Which of some number of shards has each bucket.
pub struct BucketOwners([u32; 256]);

impl BucketOwners {
    /// The buckets of this many `shards`.
    pub fn new(shards: u32) -> Self {
        let mut owners = [1; 256];
        for new in 2..=shards {
            for _ in 0..256 / new {
                let size = |shard: &u32| owners.iter().filter(|it| *it == shard).count();
                let largest = (1..new).rev().max_by_key(size);
                owners
                    .iter_mut()
                    .rfind(|it| Some(**it) == largest)
                    .into_iter()
                    .for_each(|owner| *owner = new);
            }
        }
        Self(owners)
    }

    /// The number of the shard that has `key`, which is a namespace or `namespace/name`. The first is 1.
    pub fn shard_of(&self, key: &str) -> u32 {
        let fnv =
            key.bytes().fold(2_166_136_261_u32, |sum, it| (sum ^ u32::from(it)).wrapping_mul(16_777_619));
        self.0[fnv as usize % self.0.len()]
    }
}
