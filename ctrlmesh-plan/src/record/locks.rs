//! A shadow's leader locks. They exist only in its agent's memory, so it always leads, and needs no right to them.

use std::collections::BTreeMap;

use ctrlmesh_policy::lock::{LockResource, MAX_LOCKS};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::manifest;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde_json::{Value, json};

use super::recording::UsedLock;

const MAX_LOCK_BYTES: usize = 64 << 10;
const JSON: &str = "application/json";

/// The locks that a shadow has asked for, with what it has written to them.
#[derive(Debug, Default)]
pub struct MemoryLocks {
    locks: BTreeMap<LockKey, MemoryLock>,
    version: u64,
}

/// A lock's resource, namespace and name.
type LockKey = (LockResource, String, String);

#[derive(Debug, Default)]
struct MemoryLock {
    content: Option<LockReply>,
    was_written: bool,
}

/// What a request for a lock is answered with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockReply {
    /// The status code.
    pub code: u16,
    /// The body's Content-Type.
    pub content_type: String,
    /// The lock.
    pub body: Vec<u8>,
}

impl MemoryLocks {
    /// Whether the object of `request` has been taken for a lock before.
    pub fn knows(&self, request: &RequestInfo) -> bool {
        self.locks.contains_key(&key(request))
    }

    /// Notes a write to a lock that stays with the apiserver, as kopf's peering object does.
    pub fn note_held(&mut self, request: &RequestInfo) {
        self.entry(request).was_written = true;
    }

    /// Answers `request` as the apiserver would, if the shadow were alone. A create has its name filled in.
    pub fn answer(
        &mut self,
        request: &RequestInfo,
        content_type: &str,
        body: &[u8],
    ) -> Result<LockReply, Refusal> {
        self.version += 1;
        let version = self.version;
        let lock = self.entry(request);
        let not_found = || Refusal::Relayed { code: 404, said: "it does not exist".to_owned() };
        let is_apply = content_type.contains("apply-patch");
        let code = match (request.verb, &lock.content) {
            (Verb::Get, Some(content)) => return Ok(LockReply { code: 200, ..content.clone() }),
            (Verb::Delete, _) => {
                return lock.content.take().map(|it| LockReply { code: 200, ..it }).ok_or_else(not_found);
            }
            (Verb::Create, Some(_)) => {
                return Err(Refusal::Relayed { code: 409, said: "it already exists".to_owned() });
            }
            (Verb::Update | Verb::Patch, Some(_)) => 200,
            (Verb::Create | Verb::Update, None) => 201,
            (Verb::Patch, None) if is_apply => 201,
            _ => return Err(not_found()),
        };
        let is_binary =
            matches!(Encoding::of_request(Some(content_type)), Some(Encoding::Protobuf | Encoding::Cbor));
        let reply = if is_binary && (request.verb != Verb::Patch || is_apply) {
            let content_type = content_type.replace("apply-patch+", "");
            LockReply { code, content_type, body: body.to_vec() }
        } else {
            let earlier = lock.content.as_ref().filter(|_| request.verb == Verb::Patch);
            let mut object = edited(earlier, body).map_err(Refusal::BadRequest)?;
            let metadata = json!({"name": request.name, "resourceVersion": version.to_string()});
            json_patch::merge(&mut object, &json!({"metadata": metadata}));
            if !request.namespace.is_empty() {
                json_patch::merge(&mut object, &json!({"metadata": {"namespace": request.namespace}}));
            }
            LockReply { code, content_type: JSON.to_owned(), body: object.to_string().into_bytes() }
        };
        if reply.body.len() > MAX_LOCK_BYTES {
            return Err(Refusal::BadRequest("a lock may have 64 KiB in a plan".to_owned()));
        }
        *lock = MemoryLock { content: Some(reply.clone()), was_written: true };
        Ok(reply)
    }

    pub(super) fn used(&self) -> Vec<UsedLock> {
        let used = self.locks.iter().map(|(key, lock)| {
            let (resource, namespace, name) = key.clone();
            UsedLock { resource, namespace, name, is_held: lock.was_written }
        });
        used.collect()
    }

    /// Past the limit, a lock that was only read is forgotten first.
    fn entry(&mut self, request: &RequestInfo) -> &mut MemoryLock {
        if self.locks.len() >= MAX_LOCKS && !self.knows(request) {
            let least =
                self.locks.iter().min_by_key(|(_, lock)| lock.was_written).map(|(key, _)| key.clone());
            least.and_then(|key| self.locks.remove(&key));
        }
        self.locks.entry(key(request)).or_default()
    }
}

fn key(request: &RequestInfo) -> LockKey {
    (LockResource::new(&request.group, &request.resource), request.namespace.clone(), request.name.clone())
}

/// `earlier` with the patch in `body`, or else the object in `body`. A lock has no lists, so all kinds of merge agree.
fn edited(earlier: Option<&LockReply>, body: &[u8]) -> Result<Value, String> {
    let mut object: Value = earlier.and_then(|it| serde_json::from_slice(&it.body).ok()).unwrap_or_default();
    let change = serde_json::from_slice(body)
        .or_else(|_| manifest::parse(body).map(|mut it| it.pop().unwrap_or_default()))?;
    if change.is_array() {
        let patch: json_patch::Patch = serde_json::from_value(change).map_err(|error| error.to_string())?;
        json_patch::patch(&mut object, &patch).map_err(|error| error.to_string())?;
    } else {
        json_patch::merge(&mut object, &change);
    }
    Ok(object)
}
