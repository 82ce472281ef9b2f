//! Drops or renames objects in a list or a watch as it streams past.
//!
//! A [`ReplyFilter`] takes a reply's body in chunks of any size. It finds where each object ends, reads its name and
//! namespace, asks a [`FilterCallback`] what to do, and copies the kept objects byte for byte. It buffers one object at most,
//! and only if that is split between chunks. What it cannot read is an error.
//!
//! Call [`negotiate()`] on the request first, so that the reply is one that can be filtered. `list` and `watch` have a
//! parser for each encoding, and all of them pass their objects to `object`.

mod buffer;
mod callback;
mod error;
mod list;
mod negotiate;
mod object;
mod parser;
mod reply;
mod watch;

pub use callback::{FilterAction, FilterCallback, ObjectDetails, ObjectRef};
pub use error::{FilterError, MAX_DEPTH, MAX_OBJECT_BYTES};
pub use negotiate::{NegotiatedFormat, negotiate};
pub use reply::{ReplyFilter, ReplyKind};
