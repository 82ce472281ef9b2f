//! Finds where the list ends in a streaming list.

use ctrlmesh_wire::filter::{Filter, Judge, Negotiated, Shape, Verdict};

/// The annotation on the bookmark that follows the last object. It is plain text in every encoding.
const MARK: &[u8] = b"k8s.io/initial-events-end";

/// Reads what the caller of a streaming list is sent.
pub struct InitialEvents(Option<Filter>);

impl InitialEvents {
    /// For a reply of this shape and `Content-Type`.
    pub fn new(shape: Shape, content_type: Option<&str>) -> Self {
        // With every object dropped, none can be mistaken for the bookmark because it quotes the mark.
        let judge: Judge = Box::new(|_| Verdict::Drop);
        Self(Filter::new(shape, content_type, &Negotiated::default(), judge).ok())
    }

    /// Whether they have ended with `chunk`. A stream that cannot be read never says so.
    pub fn end_with(&mut self, chunk: &[u8]) -> bool {
        let mut bookmarks = Vec::new();
        let _ = self.0.as_mut().map(|filter| filter.push(chunk, &mut bookmarks));
        memchr::memmem::find(&bookmarks, MARK).is_some()
    }
}
