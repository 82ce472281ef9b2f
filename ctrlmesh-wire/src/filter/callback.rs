//! What the filter asks its user about each object, and the answers that it takes.

use crate::owner::OwnerRef;

/// The object that a [`FilterCallback`] is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectRef<'a> {
    /// The object's namespace, which is empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// The object's name, which is never empty.
    pub name: &'a str,
    /// Set once the callback has answered [`FilterAction::ReadDetails`] for the object.
    pub details: Option<&'a ObjectDetails>,
}

/// What is known of an object only when all of it has arrived.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectDetails {
    /// The object's UID.
    pub uid: String,
    /// The [main](OwnerRef::main) one of its owners.
    pub owner: Option<OwnerRef>,
    /// Whether it is the object of a `DELETED` event.
    pub is_deleted: bool,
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
    /// The callback is asked again, with [`ObjectRef::details`]. If it answers this twice, the object is dropped.
    ReadDetails,
}

/// The function that says what to do with each object. It is called in the order of the reply, and once for each
/// unless it asks for details.
pub type FilterCallback = Box<dyn FnMut(ObjectRef<'_>) -> FilterAction + Send>;
