//! What an operator has made of its users' namespaces, without what differs from one run to the next.

use std::time::Duration;

use anyhow::ensure;
use ctrlmesh_tests::{Client, Result, Value, eventually_within};

use super::subjects::OperatorUnderTest;
use super::{LONG_TIMEOUT, items, text};

/// Fields whose values depend on when, or in how many steps, an object was written.
const INCIDENTAL: [&str; 4] = ["resourceVersion", "managedFields", "generation", "observedGeneration"];

/// The objects, each as a line of JSON, in order.
#[derive(PartialEq, Eq)]
pub struct ObjectSnapshot(Vec<String>);

impl ObjectSnapshot {
    /// Waits until the operator has no more to do in `namespaces`.
    pub async fn settled<S: OperatorUnderTest>(admin: &Client, namespaces: &[String]) -> Result<Self> {
        let admin = admin.connect().await?;
        eventually_within(LONG_TIMEOUT, &format!("{} has done its work", S::NAME), || async {
            // The lists are not read at one moment, so only two readings that agree show a state.
            let first = Self::read::<S>(&admin, namespaces).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            let (first, second) = (first?, Self::read::<S>(&admin, namespaces).await?);
            first.ensure_same(&second).map(|()| second)
        })
        .await
    }

    /// Fails with the first few objects that only one of the two has.
    pub fn ensure_same(&self, other: &Self) -> Result<()> {
        let only_in = |one: &Self, other: &Self| {
            let count = |state: &Self, object| state.0.iter().filter(|it| *it == object).count();
            let surplus = one.0.iter().filter(|it| count(one, *it) > count(other, *it));
            surplus.take(3).cloned().collect::<Vec<_>>().join("\n")
        };
        ensure!(self == other, "expected:\n{}\nfound:\n{}", only_in(self, other), only_in(other, self));
        Ok(())
    }

    /// How many objects there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    async fn read<S: OperatorUnderTest>(admin: &Client, namespaces: &[String]) -> Result<Self> {
        let mut objects = Vec::new();
        for (path, namespace) in S::LISTS.iter().flat_map(|path| namespaces.iter().map(move |it| (path, it)))
        {
            let list = admin.read(format!("{path}?fieldSelector=metadata.namespace%3D{namespace}")).await?;
            for object in items(&list["items"]) {
                let mut object = object.clone();
                object["kind"] = text(&list["kind"]).trim_end_matches("List").into();
                let is_going = !object["metadata"]["deletionTimestamp"].is_null();
                ensure!(S::is_settled(&object) && !is_going, "there is work left on {object}");
                if object["metadata"]["generateName"].is_string() {
                    object["metadata"]["name"] = Value::Null;
                }
                remove_incidentals(&mut object);
                objects.push(object.to_string());
            }
        }
        objects.sort();
        Ok(Self(objects))
    }
}

fn remove_incidentals(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            let ends = ["Time", "Timestamp", "uid"];
            fields.retain(|key, _| {
                !INCIDENTAL.contains(&key.as_str()) && !ends.iter().any(|end| key.ends_with(end))
            });
            fields.values_mut().for_each(remove_incidentals);
            if let Some(Value::Array(conditions)) = fields.get_mut("conditions") {
                conditions.sort_by_key(|condition| condition["type"].to_string());
            }
        }
        Value::Array(values) => values.iter_mut().for_each(remove_incidentals),
        _ => {}
    }
}
