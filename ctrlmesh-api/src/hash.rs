//! The keys that are computed from the names of a namespace and an object. None of them depends on the number of shards.

use ctrlmesh_wire::selector::{LabelRequirement, Labels};

use crate::resource::keys;

/// How many values [`shard_hash`] has.
pub const HASHES: u32 = 32;
/// How many values [`bucket`] has.
pub const BUCKETS: u32 = 256;

/// The value of the key [`keys::SHARD_HASH`] for a namespace: the sum of its bytes, modulo 32.
pub fn shard_hash(namespace: &str) -> u32 {
    namespace.bytes().fold(0, |sum, byte| (sum + u32::from(byte)) % HASHES)
}

/// The value of the key [`keys::BUCKET`] for a namespace: its 32-bit FNV-1a hash, modulo 256.
pub fn bucket(namespace: &str) -> u32 {
    bucket_of(namespace.bytes())
}

/// The value of the key [`keys::OBJECT_BUCKET`]: the [`bucket`] of `namespace/name`, or of a cluster-scoped `name`.
pub fn object_bucket(namespace: &str, name: &str) -> u32 {
    let separator = (!namespace.is_empty()).then_some(b'/');
    bucket_of(namespace.bytes().chain(separator).chain(name.bytes()))
}

fn bucket_of(bytes: impl Iterator<Item = u8>) -> u32 {
    const OFFSET_BASIS: u32 = 0x811c_9dc5;
    const PRIME: u32 = 0x0100_0193;
    bytes.fold(OFFSET_BASIS, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(PRIME)) % BUCKETS
}

/// The values that a shard's selector can test: a namespace's name and its two hashes, and an object's bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ComputedKeys<'a> {
    /// The namespace's name, or [`ComputedKeys::UNLISTED`].
    pub namespace: &'a str,
    /// The namespace's [`shard_hash`].
    pub hash: u32,
    /// The namespace's [`bucket`].
    pub bucket: u32,
    /// The [`object_bucket`]. `None` stands for whichever object meets a requirement on it.
    pub object_bucket: Option<u32>,
}

impl<'a> ComputedKeys<'a> {
    /// Stands for any namespace that no selector lists by name. It is not a valid label value, so no selector can list
    /// it.
    pub const UNLISTED: &'static str = "(any other)";

    /// The keys of the namespace with this name.
    pub fn of(namespace: &'a str) -> Self {
        Self { namespace, hash: shard_hash(namespace), bucket: bucket(namespace), object_bucket: None }
    }

    /// Every case that selectors on a namespace can tell apart, if they name no other namespaces than `listed`.
    pub fn cases(listed: impl IntoIterator<Item = &'a str>) -> impl Iterator<Item = Self> {
        let with = |hash| {
            (0..BUCKETS).map(move |bucket| Self {
                namespace: Self::UNLISTED,
                hash,
                bucket,
                object_bucket: None,
            })
        };
        listed.into_iter().map(Self::of).chain((0..HASHES).flat_map(with))
    }

    /// Whether `requirement` holds. `None` if it is about a real label, or about an object and there is none.
    pub fn meets(&self, requirement: &LabelRequirement) -> Option<bool> {
        let value = match requirement.key.as_str() {
            keys::NAMESPACE => self.namespace,
            keys::SHARD_HASH => &self.hash.to_string(),
            keys::BUCKET => &self.bucket.to_string(),
            keys::OBJECT_BUCKET => &self.object_bucket?.to_string(),
            keys::CONTROL => "true",
            _ => return None,
        };
        Some(requirement.holds(Some(value)))
    }
}

/// The labels that objects get under `filter: Labels`. The namespace label is never selected on: it shows whether the
/// other two were copied from an object in another namespace.
pub const LABEL_KEYS: [&str; 3] = [keys::NAMESPACE, keys::SHARD_HASH, keys::BUCKET];

/// The [`LABEL_KEYS`], with their values for an object in `namespace`.
pub fn namespace_labels(namespace: &str) -> Labels {
    let values = [namespace.to_owned(), shard_hash(namespace).to_string(), bucket(namespace).to_string()];
    LABEL_KEYS.map(str::to_owned).into_iter().zip(values).collect()
}
