//! Reads the name and namespace of one object or Table row, asks the callback, and turns its answer into edits.

use std::borrow::Cow;

use super::callback::{FilterAction, FilterCallback, ObjectDetails, ObjectRef};
use super::error::{FilterError, Result};
use crate::owner::OwnerRef;
use crate::scan::{ByteEdit, DocumentSyntax, protobuf, utf8};

/// An object's name and namespace.
pub struct ObjectName<'a> {
    name: Cow<'a, str>,
    namespace: Cow<'a, str>,
    /// Where the name's value starts. Unused in protobuf.
    name_at: usize,
    doc: &'a [u8],
    /// Where the metadata starts. Unused in protobuf.
    metadata_at: usize,
    read_details: fn(&[u8], usize) -> Result<ObjectDetails>,
}

impl<'a> ObjectName<'a> {
    /// Reads the object at `at`, as far as its name and namespace. `None` if it has no name.
    pub fn read<S: DocumentSyntax>(doc: &'a [u8], at: usize) -> Result<Option<Self>> {
        let Some(metadata) = S::find(doc, at, &["metadata"])? else { return Ok(None) };
        let (mut name, mut namespace) = (None, None);
        for member in S::members(doc, metadata)? {
            let member = member?;
            match &*member.key {
                b"name" => name = Some((S::string(doc, member.value)?, member.value)),
                b"namespace" => namespace = Some(S::string(doc, member.value)?),
                _ => {}
            }
            if name.is_some() && namespace.is_some() {
                break;
            }
        }
        let name = name.filter(|(name, _)| !name.is_empty());
        Ok(name.map(|(name, name_at)| Self {
            name,
            namespace: namespace.unwrap_or_default(),
            name_at,
            doc,
            metadata_at: metadata,
            read_details: details::<S>,
        }))
    }

    /// Reads a protobuf object.
    pub fn read_protobuf(object: &'a [u8]) -> Result<Self> {
        let text = |path: [u64; 2]| utf8(protobuf::get(object, &path)?.unwrap_or_default());
        Self::in_protobuf(object, text(protobuf::NAME)?, text(protobuf::NAMESPACE)?)
            .ok_or(FilterError::Unnamed)
    }

    /// Reads the first part of a protobuf object, if that is enough.
    pub fn peek_protobuf(start: &'a [u8]) -> Option<Self> {
        let metadata = protobuf::peek(start, &protobuf::NAME[..1])?;
        let text = |[_, number]: [u64; 2]| {
            let mut whole = protobuf::fields(metadata).map_while(|field| field.ok());
            utf8(whole.find(|field| field.header.number == number)?.payload).ok()
        };
        Self::in_protobuf(start, text(protobuf::NAME)?, text(protobuf::NAMESPACE)?)
    }

    fn in_protobuf(doc: &'a [u8], name: &'a str, namespace: &'a str) -> Option<Self> {
        (!name.is_empty()).then(|| Self {
            name: name.into(),
            namespace: namespace.into(),
            name_at: 0,
            doc,
            metadata_at: 0,
            read_details: protobuf_details,
        })
    }

    fn with<'b>(&'b self, details: Option<&'b ObjectDetails>) -> ObjectRef<'b> {
        ObjectRef { namespace: &self.namespace, name: &self.name, details }
    }
}

fn details<S: DocumentSyntax>(doc: &[u8], metadata: usize) -> Result<ObjectDetails> {
    let mut details = ObjectDetails::default();
    for member in S::members(doc, metadata)? {
        let member = member?;
        match &*member.key {
            _ if S::is_null(doc, member.value) => {}
            b"uid" => details.uid = S::string(doc, member.value)?.into(),
            b"ownerReferences" => details.owner = OwnerRef::read::<S>(doc, member.value)?,
            _ => {}
        }
    }
    Ok(details)
}

fn protobuf_details(object: &[u8], _: usize) -> Result<ObjectDetails> {
    let uid = utf8(protobuf::get(object, &protobuf::UID)?.unwrap_or_default())?.to_owned();
    Ok(ObjectDetails { uid, owner: OwnerRef::read_protobuf(object)?, is_deleted: false })
}

/// Asks the callback once for each object, and turns its answer into edits. A method that returns no edits (`None`)
/// drops the object.
pub struct ObjectDecider {
    callback: FilterCallback,
    strip_objects: bool,
    /// The answer for an object whose end has not arrived.
    early: Option<FilterAction>,
    /// Whether the objects are those of a `DELETED` event.
    pub is_deleted: bool,
}

impl ObjectDecider {
    pub fn new(callback: FilterCallback, strip_objects: bool) -> Self {
        Self { callback, strip_objects, early: None, is_deleted: false }
    }

    /// What to do with the object. The callback is not asked again if it has already answered for the first bytes.
    pub fn action(&mut self, object_name: &ObjectName<'_>) -> Result<FilterAction> {
        let action = self.action_by_name(object_name);
        if action != FilterAction::ReadDetails {
            return Ok(action);
        }
        let details = (object_name.read_details)(object_name.doc, object_name.metadata_at)?;
        Ok((self.callback)(object_name.with(Some(&ObjectDetails { is_deleted: self.is_deleted, ..details }))))
    }

    fn action_by_name(&mut self, object_name: &ObjectName<'_>) -> FilterAction {
        self.early.take().unwrap_or_else(|| (self.callback)(object_name.with(None)))
    }

    /// Decides by an object's first bytes, if they name it, and returns whether it is dropped and so need not be
    /// buffered.
    pub fn drops_early(&mut self, object_name: Option<ObjectName<'_>>) -> bool {
        let Some(object_name) = object_name else { return false };
        self.early = Some(self.action_by_name(&object_name)).filter(|action| *action != FilterAction::Drop);
        self.early.is_none()
    }

    /// Decides on an object in `doc`.
    pub fn object<S: DocumentSyntax>(
        &mut self,
        doc: &[u8],
        object_name: &ObjectName<'_>,
    ) -> Result<Option<Vec<ByteEdit>>> {
        Ok(match self.action(object_name)? {
            FilterAction::Keep => Some(Vec::new()),
            FilterAction::Drop | FilterAction::ReadDetails => None,
            FilterAction::Rename(name) => Some(vec![S::set_string(doc, object_name.name_at, &name)?]),
        })
    }

    /// Decides on the Table row at `at`.
    pub fn row<S: DocumentSyntax>(&mut self, doc: &[u8], at: usize) -> Result<Option<Vec<ByteEdit>>> {
        let object = S::find(doc, at, &["object"])?.ok_or(FilterError::Unnamed)?;
        let object_name = ObjectName::read::<S>(doc, object)?.ok_or(FilterError::Unnamed)?;
        let mut edits = Vec::from_iter(self.strip::<S>(doc, object)?);
        match self.action(&object_name)? {
            FilterAction::Keep => {}
            FilterAction::Drop | FilterAction::ReadDetails => return Ok(None),
            FilterAction::Rename(name) => {
                if edits.is_empty() {
                    edits.push(S::set_string(doc, object_name.name_at, &name)?);
                }
                let cells =
                    S::find(doc, at, &["cells"])?.map_or(Ok(Vec::new()), |at| S::elements(doc, at))?;
                let is_name = |&cell: &usize| S::string(doc, cell).is_ok_and(|text| text == object_name.name);
                if let Some(cell) = cells.into_iter().find(is_name) {
                    edits.push(S::set_string(doc, cell, &name)?);
                }
            }
        }
        Ok(Some(edits))
    }

    /// Takes out a row's object, if the caller asked for rows without.
    pub fn strip<S: DocumentSyntax>(&self, doc: &[u8], object: usize) -> Result<Option<ByteEdit>> {
        Ok(self.strip_objects.then(|| S::set_null(doc, object)).transpose()?)
    }
}
