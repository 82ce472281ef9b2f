//! Compares an object as it is stored with what a write would make of it, field by field.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What stands for the shadow's own name in a value, since each shadow has another.
pub(crate) const OWN_NAME: &str = "<pod>";

/// The fields past this many are compared as one.
pub(super) const MAX_FIELDS: usize = 512;
/// A longer value is shown by its size.
const MAX_SHOWN_BYTES: usize = 120;
/// The apiserver sets these itself, or they are the object's identity.
const IGNORED_METADATA: [&str; 9] = [
    "creationTimestamp",
    "generateName",
    "generation",
    "managedFields",
    "name",
    "namespace",
    "resourceVersion",
    "selfLink",
    "uid",
];
/// The fields by which the entries of a list may be told apart, in the order in which they are tried.
const LIST_KEYS: [&str; 6] = ["name", "type", "mountPath", "containerPort", "port", "key"];
/// The apiserver gives each new pod a token volume of this name and five random characters.
const TOKEN_VOLUME: &str = "kube-api-access-";

/// One field that a write would change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Where it is, as `spec.containers[db].image`.
    pub path: String,
    /// What is shown of its stored value, if it has one.
    pub before: Option<String>,
    /// Its new value, if it has one.
    pub after: Option<FieldValue>,
    /// Where a text that is too long to show first differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    /// A digest of the writer of the whole status that it is a part of, if it is.
    #[serde(skip)]
    pub status_writer: Option<u64>,
}

/// A field's value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldValue {
    /// What is shown of it.
    pub shown: String,
    /// A hash of all of it, by which shadows are compared. It is never shown.
    pub digest: u64,
}

/// The state of one comparison.
struct ObjectDiff<'a> {
    /// Text that differs between shadows for no reason of the operator's, each with what replaces it.
    incidental: Vec<(&'a str, &'a str)>,
    is_secret: bool,
    fields: Vec<FieldChange>,
}

/// The fields in which `after` differs from `before`, which is null for a new object. `pod` is the shadow's name.
pub(super) fn changed_fields(before: &Value, after: &Value, pod: &str, is_secret: bool) -> Vec<FieldChange> {
    let mut incidental = vec![(pod, OWN_NAME)];
    if before.is_null() {
        let metadata = &after["metadata"];
        incidental.extend(metadata["uid"].as_str().map(|uid| (uid, "<uid>")));
        let generated = metadata["name"].as_str().filter(|_| metadata["generateName"].is_string());
        incidental.extend(generated.map(|name| (name, "<name>")));
        let volumes = after["spec"]["volumes"].as_array().into_iter().flatten();
        let tokens = volumes.filter_map(|it| it["name"].as_str()).filter(|it| it.starts_with(TOKEN_VOLUME));
        incidental.extend(tokens.map(|name| (name, "kube-api-access-*")));
    }
    incidental.retain(|(text, _)| !text.is_empty());
    let mut diff = ObjectDiff { incidental, is_secret, fields: Vec::new() };
    diff.compare("", before, after);
    let mut fields = diff.fields;
    fields.sort_by(|a, b| a.path.cmp(&b.path));
    if fields.len() > MAX_FIELDS {
        let rest = fields.split_off(MAX_FIELDS);
        let values: Vec<_> =
            rest.iter().map(|it| (&it.path, it.after.as_ref().map(|it| it.digest))).collect();
        let after = Some(FieldValue { shown: rest.len().to_string(), digest: digest(&values) });
        fields.push(FieldChange {
            path: "~ more fields".to_owned(),
            before: None,
            after,
            excerpt: None,
            status_writer: None,
        });
    }
    fields
}

/// A hash that is the same in every pod.
pub(super) fn digest(value: &impl Hash) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

impl ObjectDiff<'_> {
    fn compare(&mut self, path: &str, before: &Value, after: &Value) {
        if before == after {
            return;
        }
        let both = |test: fn(&Value) -> bool| [before, after].into_iter().all(|it| it.is_null() || test(it));
        let keys: BTreeSet<_> =
            [before, after].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
        if both(Value::is_object) && (!keys.is_empty() || path.is_empty()) {
            for key in keys.into_iter().filter(|key| !is_ignored(path, key)) {
                self.compare(&member_path(path, key), &before[key], &after[key]);
            }
        } else if both(|it| it.as_array().is_some_and(|items| items.iter().all(Value::is_object))) {
            let [before, after] = [before, after].map(|it| it.as_array().map_or(&[][..], Vec::as_slice));
            self.compare_lists(path, before, after);
        } else {
            self.add(path, before, after);
        }
    }

    fn compare_lists(&mut self, path: &str, before: &[Value], after: &[Value]) {
        let by_key =
            LIST_KEYS.into_iter().find_map(|key| entry_names(before, key).zip(entry_names(after, key)));
        let by_index = |list: &[Value]| (0..list.len()).map(|index| index.to_string()).collect();
        let (old_names, new_names) = by_key.unwrap_or_else(|| (by_index(before), by_index(after)));
        let old: BTreeMap<_, _> = old_names.iter().zip(before).collect();
        let new: BTreeMap<_, _> = new_names.iter().zip(after).collect();
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let [before, after] =
                [&old, &new].map(|entries| entries.get(name).copied().unwrap_or(&Value::Null));
            self.compare(&format!("{path}[{name}]"), before, after);
        }
        // A new order of a pod's variables or containers restarts it too.
        let [old_order, new_order] = [&old_names, &new_names].map(|names| {
            Value::from_iter(names.iter().filter(|it| old.contains_key(it) && new.contains_key(it)).cloned())
        });
        if old_order != new_order {
            self.add(&format!("{path} (order)"), &old_order, &new_order);
        }
    }

    fn add(&mut self, path: &str, before: &Value, after: &Value) {
        // An annotation may hold a whole Secret, as the one of `kubectl apply` does.
        let is_public =
            ["type", "immutable", "metadata.labels", "metadata.ownerReferences", "metadata.finalizers"];
        let is_below = |field: &&str| {
            path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let is_hidden = self.is_secret && !is_public.iter().any(is_below);
        let [old, new] = [before, after].map(|it| self.text(it));
        let show = |text: &str| if is_hidden { "(hidden)".to_owned() } else { shown(text) };
        let quoted = |text: String, other: &Value, own: &Value| match own.is_string()
            && !other.is_string()
            && !other.is_null()
        {
            true => format!("{text:?}"),
            false => text,
        };
        let excerpt = old
            .as_deref()
            .zip(new.as_deref())
            .filter(|_| !is_hidden)
            .and_then(|(old, new)| excerpt(old, new));
        self.fields.push(FieldChange {
            path: self.replace_incidental(path),
            before: old.map(|text| quoted(show(&text), after, before)),
            after: new.map(|text| FieldValue {
                shown: quoted(show(&text), before, after),
                digest: digest(&(&text, after.is_string())),
            }),
            excerpt,
            status_writer: None,
        });
    }

    fn text(&self, value: &Value) -> Option<String> {
        match value {
            Value::Null => None,
            Value::String(text) => Some(self.replace_incidental(text)),
            other => Some(self.replace_incidental(&other.to_string())),
        }
    }

    fn replace_incidental(&self, text: &str) -> String {
        self.incidental.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
    }
}

fn is_ignored(parent: &str, key: &str) -> bool {
    match parent {
        "" => matches!(key, "apiVersion" | "kind"),
        "metadata" => IGNORED_METADATA.contains(&key),
        _ => false,
    }
}

fn member_path(parent: &str, key: &str) -> String {
    let is_plain = !key.is_empty() && key.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    match (is_plain, parent) {
        (true, "") => key.to_owned(),
        (true, _) => format!("{parent}.{key}"),
        (false, _) => format!("{parent}[{key:?}]"),
    }
}

/// Each entry's value of `key`, if every entry has one of its own.
fn entry_names(list: &[Value], key: &str) -> Option<Vec<String>> {
    let name = |entry: &Value| match &entry[key] {
        Value::String(name) => Some(name.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    let names: Vec<_> = list.iter().map(name).collect::<Option<_>>()?;
    (BTreeSet::from_iter(&names).len() == names.len()).then_some(names)
}

fn is_short(text: &str) -> bool {
    text.len() <= MAX_SHOWN_BYTES && !text.contains('\n')
}

fn shown(text: &str) -> String {
    match text.lines().count() {
        0 => "\"\"".to_owned(),
        _ if is_short(text) => text.to_owned(),
        1 if text.len() <= MAX_SHOWN_BYTES => format!("{text:?}"),
        1 => format!("{} bytes", text.len()),
        lines => format!("{lines} lines"),
    }
}

/// The first line in which two texts differ, from a little before the difference.
fn excerpt(old: &str, new: &str) -> Option<String> {
    if is_short(old) && is_short(new) {
        return None;
    }
    let same = old.floor_char_boundary(old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count());
    let common = old.get(..same)?;
    let line_start = common.rfind('\n').map_or(0, |at| at + 1);
    let start = line_start.max(old.floor_char_boundary(same.saturating_sub(MAX_SHOWN_BYTES / 4)));
    let [old, new] = [old, new].map(|text| {
        let line = text.get(start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
        line.get(..line.floor_char_boundary(MAX_SHOWN_BYTES / 2)).unwrap_or_default()
    });
    Some(format!("line {}: {old:?} → {new:?}", common.matches('\n').count() + 1))
}
