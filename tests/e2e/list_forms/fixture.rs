//! A sharded pod among objects of its own and of others, and what it should see of them.

use anyhow::{Context, ensure};
use ctrlmesh_tests::{Backend, Cluster, Pod, Result, Value, json};

/// A resource whose objects the fixture has made.
pub struct Resource {
    /// Its path across all namespaces.
    pub path: String,
    pub is_custom: bool,
    /// Its version before the first of them was created, and after the last change.
    pub before: String,
    pub after: String,
}

pub struct ShardedListFixture {
    pub cluster: Cluster,
    pub pod: Pod,
    pub resources: Vec<Resource>,
    /// The shard's one namespace. The name of each object in it starts with this and a dot.
    mine: String,
}

impl ShardedListFixture {
    /// Makes a built-in and a custom resource's history. It starts with a foreign object, and ends
    /// with the only deletion in the shard. Each object has an annotation of `padding` bytes.
    pub async fn new(padding: usize) -> Result<Self> {
        let cluster = Cluster::shared().await?;
        let admin = cluster.admin().connect().await?;
        // Lists are sorted by namespace, so foreign objects come both first and last.
        let (early, mine) = (cluster.namespace("forms-a").await?, cluster.namespace("forms-m").await?);
        let late = cluster.namespace("forms-z").await?;
        let group = format!("{mine}.example.com");
        let widgets = admin.define(&group, "Widget", "Namespaced").await?;

        let mut resources = Vec::new();
        for (path, version, kind) in
            [("/api/v1/podtemplates".into(), "v1".into(), "PodTemplate"), (widgets, group + "/v1", "Widget")]
        {
            let before = version_of(&admin.read(&path).await?)?;
            let mut objects = Vec::new();
            for (index, namespace) in [&early, &early, &mine, &late, &mine, &mine, &late].iter().enumerate() {
                objects.push(admin.create(object(&version, kind, namespace, index, padding)).await?);
            }
            for object in &objects[2..4] {
                let metadata = &object["metadata"];
                let metadata = json!({"name": metadata["name"], "namespace": metadata["namespace"], "labels": {"a": "b"}});
                admin.apply(json!({"apiVersion": version, "kind": kind, "metadata": metadata})).await?;
            }
            admin.remove(&objects[1]).await?;
            admin.remove(&objects[5]).await?;
            let after = version_of(&admin.read(&path).await?)?;
            resources.push(Resource { path, is_custom: kind == "Widget", before, after });
        }
        let pod = cluster.pod(Backend::Auto).policy(policy(&mine)).start().await?;
        Ok(Self { cluster, pod, resources, mine })
    }

    /// Whether an item, a row or a Table of one row is the shard's. It goes by the name, since a
    /// row may have nothing else.
    pub fn owns(&self, entry: &Value) -> bool {
        let names = [&entry["metadata"]["name"], &entry["cells"][0], &entry["rows"][0]["cells"][0]];
        names.iter().filter_map(|name| name.as_str()).any(|name| name.split('.').next() == Some(&self.mine))
    }

    /// A direct list without what is foreign, and how many entries that leaves.
    pub fn own_part_of_list(&self, mut list: Value) -> Result<(Value, usize)> {
        list["metadata"].as_object_mut().context("no metadata")?.remove("remainingItemCount");
        let key = if list["kind"] == "Table" { "rows" } else { "items" };
        let entries = list[key].as_array_mut().context("no entries")?;
        entries.retain(|entry| self.owns(entry));
        let count = entries.len();
        Ok((list, count))
    }

    /// A direct watch without what is foreign. A Table's columns move to the first event that is left.
    pub fn own_part_of_watch(&self, mut events: Vec<Value>) -> Result<Vec<Value>> {
        ensure!(
            !self.owns(&events[0]["object"]),
            "the first event must be foreign, or columns need not move"
        );
        let columns = events[0]["object"].get("columnDefinitions").cloned();
        events.retain(|event| event["type"] == "BOOKMARK" || self.owns(&event["object"]));
        if let Some(columns) = columns {
            events[0]["object"]["columnDefinitions"] = columns;
        }
        Ok(events)
    }
}

fn version_of(list: &Value) -> Result<String> {
    Ok(list["metadata"]["resourceVersion"].as_str().context("no resourceVersion")?.to_owned())
}

fn object(version: &str, kind: &str, namespace: &str, index: usize, padding: usize) -> Value {
    let annotations = json!({"trap": "\"}],\\\n- metadata:\n\n\n", "padding": "x".repeat(padding)});
    let metadata =
        json!({"name": format!("{namespace}.{index}"), "namespace": namespace, "annotations": annotations});
    let mut object = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
    object["template"] = json!({"spec": {"containers": [{"name": "app", "image": "app"}]}});
    if kind == "Widget" {
        // A custom resource's keys are sorted, so this comes before the real metadata.
        object["inner"] = json!([{"metadata": {"name": "decoy", "namespace": "elsewhere"}}]);
    }
    object
}

fn policy(namespace: &str) -> String {
    ctrlmesh_tests::manifest::shard("forms", &[namespace]).to_string()
}
