//! The fake apiserver's objects, and what each verb does to them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::request::{RecordedRequest, full_name};
use crate::clock;

/// The stored objects and their history.
#[derive(Default)]
pub struct ObjectStore {
    /// The objects by resource and full name.
    objects: BTreeMap<(String, String), Value>,
    /// Each change, as its resource and its watch event. The first has `resourceVersion` 1.
    history: Vec<(String, Value)>,
    /// The field manager that applied each webhook, by the webhook's name.
    webhook_owners: BTreeMap<String, String>,
    /// Whether an update loses its webhooks' `matchConditions`.
    pub drops_match_conditions: bool,
}

/// Returns the `Status` of a request that failed with `code`.
pub fn failure(code: u16) -> Value {
    let reason = match code {
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        _ => "InternalError",
    };
    json!({"status": "Failure", "code": code, "reason": reason, "message": reason})
}

impl ObjectStore {
    /// Returns an object, if it exists.
    pub fn get(&self, resource: &str, name: &str) -> Option<&Value> {
        self.objects.get(&(resource.to_owned(), name.to_owned()))
    }

    /// Returns the full names of the objects of `resource`.
    pub fn names(&self, resource: &str) -> Vec<String> {
        self.objects.keys().filter(|(it, _)| it == resource).map(|(_, name)| name.clone()).collect()
    }

    /// Stores `object` under a new `resourceVersion`, with the metadata that an apiserver adds.
    pub fn save(&mut self, resource: &str, mut object: Value) -> Value {
        let text = |key: &str| object["metadata"][key].as_str().unwrap_or_default();
        let (name, version) = (full_name(text("namespace"), text("name")), self.history.len() + 1);
        let old = self.get(resource, &name).cloned().unwrap_or_default();
        let has_new_spec = old.is_null() || old["spec"] != object["spec"];
        let generation = old["metadata"]["generation"].as_u64().unwrap_or(0) + u64::from(has_new_spec);
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.insert("resourceVersion".into(), json!(version.to_string()));
        metadata.insert("generation".into(), json!(generation));
        metadata.entry("uid").or_insert(json!(format!("uid-{version}")));
        metadata.entry("creationTimestamp").or_insert(json!(Time(clock::now())));
        let kind = if old.is_null() { "ADDED" } else { "MODIFIED" };
        self.history.push((resource.to_owned(), json!({"type": kind, "object": object})));
        self.objects.insert((resource.to_owned(), name), object.clone());
        object
    }

    /// Deletes an object, and returns it if it existed.
    pub fn remove(&mut self, resource: &str, name: &str) -> Option<Value> {
        let mut object = self.objects.remove(&(resource.to_owned(), name.to_owned()))?;
        object["metadata"]["resourceVersion"] = json!((self.history.len() + 1).to_string());
        self.history.push((resource.to_owned(), json!({"type": "DELETED", "object": object})));
        Some(object)
    }

    /// Returns the events that a watch has yet to see, one a line.
    pub fn events(&self, request: &RecordedRequest) -> String {
        let unseen = self.history.iter().skip(request.query["resourceVersion"].parse().unwrap());
        let selected =
            unseen.filter(|(it, event)| *it == request.resource && request.selects(&event["object"]));
        selected.map(|(_, event)| event.to_string() + "\n").collect()
    }

    /// Carries out `request`. The error is a `Status`.
    pub fn handle(&mut self, request: &RecordedRequest) -> Result<Value, Value> {
        let (resource, name) = (&request.resource, request.full_name());
        let stored = self.get(resource, &name).cloned();
        let object = match (request.verb, stored.clone()) {
            ("list", _) => return Ok(self.list(request)),
            ("create" | "apply", None) => {
                let mut object = request.body.clone();
                object["metadata"]["namespace"] = json!(Some(&request.namespace).filter(|it| !it.is_empty()));
                object
            }
            ("create", Some(_)) => return Err(failure(409)),
            (_, None) => return Err(failure(404)),
            ("get", Some(stored)) => return Ok(stored),
            ("delete", Some(stored)) => {
                check_preconditions(&request.body["preconditions"], &stored)?;
                return Ok(self.remove(resource, &name).unwrap());
            }
            ("update", Some(_)) => self.updated(request),
            (_, Some(stored)) => self.patched(request, stored),
        };
        if let Some(stored) = stored {
            check_preconditions(&object["metadata"], &stored)?;
        }
        Ok(if request.is_dry_run() { object } else { self.save(resource, object) })
    }

    /// The `continue` token is the full name of the last object of the page before.
    fn list(&self, request: &RecordedRequest) -> Value {
        let limit = request.query.get("limit").map_or(usize::MAX, |it| it.parse().unwrap());
        let mut selected = self.objects.iter().filter(|((resource, name), object)| {
            *resource == request.resource
                && Some(name) > request.query.get("continue")
                && request.selects(object)
        });
        let page: Vec<_> = selected.by_ref().take(limit).collect();
        let token = selected.next().and(page.last()).map(|((_, name), _)| name);
        let items: Vec<_> = page.iter().map(|(_, object)| object).collect();
        let metadata = json!({"resourceVersion": self.history.len().to_string(), "continue": token});
        json!({"apiVersion": "v1", "kind": "List", "metadata": metadata, "items": items})
    }

    fn updated(&self, request: &RecordedRequest) -> Value {
        let mut object = request.body.clone();
        if self.drops_match_conditions {
            let webhooks = object["webhooks"].as_array_mut().into_iter().flatten();
            webhooks.for_each(|it| json_patch::merge(it, &json!({"matchConditions": null})));
        }
        object
    }

    /// Of the lists that Kubernetes merges by key, only `webhooks` is merged here.
    fn patched(&mut self, request: &RecordedRequest, mut object: Value) -> Value {
        let items = |it: &Value| it["webhooks"].as_array().cloned().unwrap_or_default();
        let name = |webhook: &Value| webhook["name"].as_str().unwrap().to_owned();
        let (mut patch, mut webhooks) = (request.body.clone(), items(&object));
        if request.content_type.contains("json-patch") {
            let operations: json_patch::Patch = serde_json::from_value(patch).unwrap();
            json_patch::patch(&mut object, &operations).unwrap();
            return object;
        }
        if request.content_type.contains("strategic") {
            for update in items(&patch) {
                json_patch::merge(webhooks.iter_mut().find(|it| name(it) == name(&update)).unwrap(), &update);
            }
            patch["webhooks"] = json!(webhooks);
        } else if request.verb == "apply" && request.resource == "mutatingwebhookconfigurations" {
            let manager = &request.query["fieldManager"];
            webhooks.retain(|it| self.webhook_owners.get(&name(it)) != Some(manager));
            self.webhook_owners.extend(items(&patch).iter().map(|it| (name(it), manager.clone())));
            patch["webhooks"] = json!([webhooks, items(&patch)].concat());
        }
        json_patch::merge(&mut object, &patch);
        object
    }
}

/// Fails with a conflict if `expected` has a UID or `resourceVersion` that `stored` does not have.
fn check_preconditions(expected: &Value, stored: &Value) -> Result<(), Value> {
    let holds = |key: &str| expected[key].is_null() || expected[key] == stored["metadata"][key];
    if holds("uid") && holds("resourceVersion") { Ok(()) } else { Err(failure(409)) }
}
