//! The hash by which rules, objects and UIDs are known in stored state.

use std::hash::Hasher;

/// 64-bit FNV-1a of `parts`, each followed by a zero byte. It is stored, so it must never change.
pub(super) fn digest(parts: &[&[u8]]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    for part in parts {
        hasher.write(part);
        hasher.write(&[0]);
    }
    hasher.finish()
}
