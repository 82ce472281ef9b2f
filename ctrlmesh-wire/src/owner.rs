//! The owner reference that an object goes with.

use serde::Deserialize;

use crate::scan::{DocumentSyntax, Result, protobuf, utf8};

/// One entry of `metadata.ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerRef {
    /// The owner's API group and version, as `apps/v1`.
    pub api_version: String,
    /// The owner's kind.
    pub kind: String,
    /// The owner's name.
    pub name: String,
    /// Whether the owner is the object's controller.
    pub controller: Option<bool>,
}

impl OwnerRef {
    /// The controller among `owners`, or else the first of them: some frameworks never mark a controller.
    pub fn main(owners: impl IntoIterator<Item = Self>) -> Option<Self> {
        owners.into_iter().filter(|it| !it.name.is_empty()).min_by_key(|it| !it.is_controller())
    }

    /// Whether the owner is marked as the object's controller.
    pub fn is_controller(&self) -> bool {
        self.controller == Some(true)
    }

    /// The owner's API group, which is empty for the core group, and its version.
    pub fn group_and_version(&self) -> (&str, &str) {
        self.api_version.rsplit_once('/').unwrap_or(("", &self.api_version))
    }

    /// The [main](Self::main) owner in the array at `at`.
    pub(crate) fn read<S: DocumentSyntax>(doc: &[u8], at: usize) -> Result<Option<Self>> {
        const CBOR_TRUE: u8 = 0xf5;
        let read = |at: usize| {
            let mut owner = Self::default();
            for member in S::members(doc, at)? {
                let member = member?;
                let text = || S::string(doc, member.value).map(String::from);
                match &*member.key {
                    b"apiVersion" => owner.api_version = text()?,
                    b"kind" => owner.kind = text()?,
                    b"name" => owner.name = text()?,
                    b"controller" => {
                        owner.controller = Some(matches!(doc.get(member.value), Some(&(b't' | CBOR_TRUE))));
                    }
                    _ => {}
                }
            }
            Ok(owner)
        };
        S::elements(doc, at)?.into_iter().map(read).collect::<Result<Vec<_>>>().map(Self::main)
    }

    /// The [main](Self::main) owner of a protobuf object.
    pub(crate) fn read_protobuf(object: &[u8]) -> Result<Option<Self>> {
        const METADATA: u64 = 1;
        const OWNER_REFERENCES: u64 = 13;
        let read = |message: &[u8]| {
            let mut owner = Self::default();
            for field in protobuf::fields(message) {
                let field = field?;
                let text = || utf8(field.payload).map(String::from);
                match field.header.number {
                    1 => owner.kind = text()?,
                    3 => owner.name = text()?,
                    5 => owner.api_version = text()?,
                    6 => owner.controller = Some(field.is_true()),
                    _ => {}
                }
            }
            Ok(owner)
        };
        let mut owners = Vec::new();
        for field in protobuf::fields(protobuf::get(object, &[METADATA])?.unwrap_or_default()) {
            let field = field?;
            if field.header.number == OWNER_REFERENCES {
                owners.push(read(field.payload)?);
            }
        }
        Ok(Self::main(owners))
    }
}
