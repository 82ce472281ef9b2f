//! The format of the state file, `breakers.state`.
//!
//! The file is a row of 256-byte records, which the manual and the error messages call slots: a header, and then for
//! each rule its 2,048 object records, if it is `perObject`, and its own. Every record has its own checksum, and none
//! straddles a page. So a charge is one write in place, which a dying process either makes or does not.
//!
//! Numbers are little-endian, and times are nanoseconds since 1970. A digest is 64-bit FNV-1a over some values, each
//! followed by a zero byte. The last 8 bytes of a record are the digest of its index (8 bytes) and its first 248 bytes.
//!
//! | Record | Fields, with their sizes in bytes |
//! |---|---|
//! | Header | `ctrlmesh-breaker` 16, format version (1) 4, number of records 8, digest of the kernel's boot id 8, time of that boot 8 |
//! | Free | 0 |
//! | Rule | 1, digest of the resource's and the rule's names (for another cluster, of that digest and its name) 8, *breaker*, burst 4, limit 4, interval 8, whether `Audit` 1, whether it has been reset 1, digest of the last reset value 8, length of that cluster's name 1, the name, tokens of the backlog 4, the time at which they lapse 8 |
//! | Object | 2, digest of the label 8, *breaker*, length of the label 1, its first 180 bytes (`deployments.apps shop/web`) |
//! | *breaker* | tokens × interval 16, the time of that level 8, state (0 closed, 1 open, 2 opened by damage) 1, the time of opening 8 |

mod boot;
mod record;
mod whole_file;

pub use boot::MachineBoot;
pub use record::StateFileRecord;
pub use whole_file::{StateFileError, StateFileLayout};
