//! Works out what a write would do, from the stored object and the apiserver's answer to a dry run.

use ctrlmesh_api::resource::keys;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde_json::Value;

use super::diff::changed_fields;
use super::recording::{RecordedWrite, RefusedBy, WriteKind, WriteRefusal, WrittenObjectKey};

const MAX_MESSAGE_BYTES: usize = 400;

/// A write, with what the apiserver has said of it.
pub struct DryRunResult<'a> {
    /// The write. A create has its object's name filled in, if it has one.
    pub request: &'a RequestInfo,
    /// The object as it is stored, or null if there is none. `None` if the operator may not read it.
    pub stored: Option<Value>,
    /// The status code of the dry run.
    pub code: u16,
    /// The body of the dry run's reply.
    pub reply: Value,
    /// The agent's own refusal of the write, if it has made one.
    pub refusal: Option<&'a Refusal>,
}

/// What a write would do.
#[derive(Debug, PartialEq, Eq)]
pub enum WriteEffects {
    /// It would do this to each of these objects. With none, it would change nothing.
    Known(Vec<RecordedWrite>),
    /// That cannot be told, for this reason.
    Unknown(String),
}

impl DryRunResult<'_> {
    /// Whether the object changed between the get and the dry run, so that the two cannot be compared.
    pub fn has_raced(&self) -> bool {
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        matches!(self.request.verb, Verb::Update | Verb::Patch)
            && self.code == 200
            && self.stored.as_ref().is_some_and(|stored| version(stored) != version(&self.reply))
    }

    /// What the write would do. `pod` is the shadow's name.
    pub fn effects(&self, pod: &str) -> WriteEffects {
        let message = self.reply["message"].as_str().unwrap_or_default();
        let is_create = self.kind() == WriteKind::Create;
        // An operator that looks after pods or Jobs sees the plan's own too.
        if self.stored.as_ref().is_some_and(|it| it["metadata"]["labels"][keys::PLAN].is_string()) {
            return WriteEffects::Known(Vec::new());
        }
        match self.code {
            200..300 => self.applied(pod),
            // A shadow never sees its own writes, so it updates what it has only "created", and repeats itself.
            404 if !is_create => WriteEffects::Known(Vec::new()),
            409 if !message.starts_with("Apply failed with") => WriteEffects::Known(Vec::new()),
            400 if message.contains("does not support dry run") => WriteEffects::Unknown(self.said()),
            // A PodDisruptionBudget refuses an eviction with a 429.
            429 if self.request.subresource != "eviction" => WriteEffects::Unknown(self.said()),
            400..500 if self.code != 401 => {
                let refusal = Some(WriteRefusal { by: RefusedBy::Apiserver, message: self.said() });
                WriteEffects::Known(vec![RecordedWrite { refusal, ..self.write(&self.request.name) }])
            }
            _ => WriteEffects::Unknown(self.said()),
        }
    }

    fn applied(&self, pod: &str) -> WriteEffects {
        let is_terminating = |object: &Value| !object["metadata"]["deletionTimestamp"].is_null();
        let (request, metadata) = (self.request, &self.reply["metadata"]);
        let writes = match (self.kind(), &self.stored) {
            (WriteKind::Delete, _) if request.verb == Verb::DeleteCollection => {
                let items =
                    self.reply["items"].as_array().into_iter().flatten().filter(|it| !is_terminating(it));
                items.filter_map(|it| it["metadata"]["name"].as_str()).map(|name| self.write(name)).collect()
            }
            (WriteKind::Delete, Some(stored)) if is_terminating(stored) => Vec::new(),
            (WriteKind::Delete, _) => vec![self.write(&request.name)],
            (WriteKind::Create, _) => {
                let generated = metadata["generateName"].as_str().filter(|_| request.name.is_empty());
                let name =
                    generated.map_or_else(|| request.name.clone(), |prefix| generated_name(prefix, metadata));
                let fields = changed_fields(&Value::Null, &self.reply, pod, self.is_secret());
                vec![RecordedWrite { fields, ..self.write(&name.replace(pod, super::diff::OWN_NAME)) }]
            }
            // A binding is answered with a Status, and not with its pod.
            (WriteKind::Change, _) if request.verb == Verb::Create => vec![self.write(&request.name)],
            (WriteKind::Change, None) => {
                return WriteEffects::Unknown("the operator may neither get nor list it".to_owned());
            }
            (WriteKind::Change, Some(_)) if self.has_raced() => {
                return WriteEffects::Unknown("it keeps being changed by someone else".to_owned());
            }
            (WriteKind::Change, Some(stored)) => {
                let fields = changed_fields(stored, &self.reply, pod, self.is_secret());
                let write = RecordedWrite {
                    fields,
                    pods: pods_of(request, &self.reply),
                    ..self.write(&request.name)
                };
                Vec::from_iter((!write.fields.is_empty()).then_some(write))
            }
        };
        WriteEffects::Known(writes)
    }

    fn kind(&self) -> WriteKind {
        match (self.request.verb, self.request.subresource.as_str()) {
            (Verb::Delete | Verb::DeleteCollection, _) | (Verb::Create, "eviction") => WriteKind::Delete,
            (Verb::Create, "") => WriteKind::Create,
            // An apply, and an update of some resources, creates what is missing.
            (_, "") if self.code == 201 => WriteKind::Create,
            _ => WriteKind::Change,
        }
    }

    fn write(&self, name: &str) -> RecordedWrite {
        let refusal = self.refusal.map(|refusal| {
            let by = match refusal {
                Refusal::NotPermitted { .. } | Refusal::OutsideShard(_) => RefusedBy::Fence,
                Refusal::Breaker { .. } | Refusal::Paused(_) => RefusedBy::Breaker,
                _ => RefusedBy::Agent,
            };
            WriteRefusal { by, message: shortened(&refusal.to_string()) }
        });
        let object = WrittenObjectKey::of(self.request, if name.is_empty() { "*" } else { name });
        RecordedWrite { object, kind: self.kind(), refusal, ..RecordedWrite::default() }
    }

    fn is_secret(&self) -> bool {
        self.request.is("", "secrets")
    }

    /// What the apiserver has answered. A message about a Secret may quote its values, so only the reason is kept.
    fn said(&self) -> String {
        let text = self.reply[if self.is_secret() { "reason" } else { "message" }].as_str();
        shortened(&format!("{} {}", self.code, text.unwrap_or_default()))
    }
}

/// What stands for a name that the apiserver generates. The children of two owners may have one `prefix`.
fn generated_name(prefix: &str, metadata: &Value) -> String {
    match metadata["ownerReferences"][0]["name"].as_str() {
        Some(owner) if prefix.strip_suffix('-') != Some(owner) => format!("{prefix}* (of {owner})"),
        _ => format!("{prefix}*"),
    }
}

fn shortened(message: &str) -> String {
    message.get(..message.floor_char_boundary(MAX_MESSAGE_BYTES)).unwrap_or_default().trim_end().to_owned()
}

/// How many pods Kubernetes replaces when the pod template of `object` changes.
fn pods_of(request: &RequestInfo, object: &Value) -> u64 {
    let spec = &object["spec"];
    if request.group != "apps" || spec["paused"] == true || spec["updateStrategy"]["type"] == "OnDelete" {
        return 0;
    }
    let pods = match request.resource.as_str() {
        "deployments" | "statefulsets" => &spec["replicas"],
        "daemonsets" => &object["status"]["desiredNumberScheduled"],
        _ => &Value::Null,
    };
    let held_back = spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or_default();
    pods.as_u64().unwrap_or_default().saturating_sub(held_back)
}
