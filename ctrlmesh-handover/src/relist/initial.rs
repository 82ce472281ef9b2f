//! Finds where the list ends in a streaming list.

use ctrlmesh_wire::filter::{FilterAction, FilterCallback, NegotiatedFormat, ReplyFilter, ReplyKind};

/// The annotation on the bookmark that follows the last object. It is plain text in every encoding.
const MARK: &[u8] = b"k8s.io/initial-events-end";

/// Scans the reply to a streaming list for the bookmark that ends its initial events.
pub struct InitialEventsScanner(Option<ReplyFilter>);

impl InitialEventsScanner {
    /// A scanner for a reply of this shape and `Content-Type`.
    pub fn new(shape: ReplyKind, content_type: Option<&str>) -> Self {
        // With every object dropped, none can be mistaken for the bookmark because it quotes the annotation.
        let callback: FilterCallback = Box::new(|_| FilterAction::Drop);
        Self(ReplyFilter::new(shape, content_type, &NegotiatedFormat::default(), callback).ok())
    }

    /// Whether the initial events end in `chunk`. It is never true for a stream that cannot be parsed.
    pub fn end_with(&mut self, chunk: &[u8]) -> bool {
        let mut bookmarks = Vec::new();
        let _ = self.0.as_mut().map(|filter| filter.push(chunk, &mut bookmarks));
        memchr::memmem::find(&bookmarks, MARK).is_some()
    }
}
