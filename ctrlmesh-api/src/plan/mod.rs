//! Divides namespaces among shards.

/// How many values [`shard_hash`] has.
pub const HASHES: u32 = 32;

/// The value of the key [`crate::resource::keys::SHARD_HASH`] for a namespace: the sum of its bytes, modulo 32.
pub fn shard_hash(namespace: &str) -> u32 {
    namespace.bytes().fold(0, |sum, byte| (sum + u32::from(byte)) % HASHES)
}
