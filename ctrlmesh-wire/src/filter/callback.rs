//! What the filter asks its user about each object, and the answers that it takes.

/// The object that a [`FilterCallback`] is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectRef<'a> {
    /// The object's namespace, which is empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// The object's name, which is never empty.
    pub name: &'a str,
}

/// What the filter does with one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterAction {
    /// The client gets the object unchanged.
    Keep,
    /// The client never sees the object.
    Drop,
    /// The client gets the object with this `metadata.name`.
    Rename(String),
}

/// The function that says what to do with each object. It is called once for each, in the order of the reply.
pub type FilterCallback = Box<dyn FnMut(ObjectRef<'_>) -> FilterAction + Send>;
