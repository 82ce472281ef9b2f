//! Every kind of write to every kind of object, from its owner and from another shard: the agents, `ctrlmesh explain`
//! and the table in the documentation must agree.

use std::fs;
use std::path::Path;

use ctrlmesh_tests::RunCommand;
use tokio::process::Command;

use super::*;

/// One object that belongs to the shard `a`.
struct Row {
    object: Value,
    /// As `ctrlmesh explain` takes it.
    resource: String,
    collection: String,
    /// Which shards see it, then which may create it, update it, write its status and delete it.
    expected: [&'static str; 5],
}

const WRITES: [&str; 4] = ["create", "patch", "status", "delete"];

#[tokio::test]
async fn the_agents_and_explain_agree_with_the_table() -> Result<()> {
    let op = Operator::create().await?;
    let group = format!("{}.example.com", op.mine);
    let kinds = [
        ("Widget", Some(&op.mine), ["a", "a", "a", "a", "a"]),
        ("Gadget", Some(&op.mine), ["ab", "a", "a", "a", "a"]),
        ("Monitor", Some(&op.mine), ["ab", "ab", "ab", "a", ""]),
        ("Child", Some(&op.mine), ["ab", "ab", "ab", "a", "a"]),
        ("Scratch", Some(&op.mine), ["ab", "ab", "ab", "ab", "ab"]),
        ("Gadget", Some(&op.home), ["ab", "ab", "ab", "a", ""]),
        ("Tenant", None, ["a", "a", "a", "a", "a"]),
        ("Issuer", None, ["ab", "a", "a", "a", "a"]),
        ("Profile", None, ["ab", "ab", "ab", "a", ""]),
    ];
    let mut rows = Vec::new();
    for (kind, namespace, expected) in kinds {
        op.admin.define(&group, kind, if namespace.is_some() { "Namespaced" } else { "Cluster" }).await?;
        let mut metadata = json!({"namespace": namespace, "name": op.mine});
        if kind == "Child" {
            metadata["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}]);
        }
        let plural = format!("{}s", kind.to_lowercase());
        let scope = namespace.map(|it| format!("namespaces/{it}/")).unwrap_or_default();
        rows.push(Row {
            object: json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata}),
            collection: format!("/apis/{group}/v1/{scope}{plural}"),
            resource: format!("{plural}.{group}"),
            expected,
        });
    }
    rows.push(Row {
        object: json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": op.spare()}}),
        collection: "/api/v1/namespaces".to_owned(),
        resource: "namespaces".to_owned(),
        expected: ["ab", "a", "a", "a", "a"],
    });

    let shared = json!([
        {"resources": ["monitors", "childs", "issuers"]},
        {"resources": ["scratchs"], "allow": ["Delete", "Status"]},
    ]);
    let policy = op.policy(&["widgets", "monitors", "tenants", "issuers"], &shared);
    let (a, b) = tokio::try_join!(op.pod(0, &policy).start(), op.pod(1, &policy).start())?;
    let file = sandbox::scratch("policy")?.join("policy.yaml");
    fs::write(&file, policy)?;

    // The owner goes last, so that what the other shard is refused is still there to be done.
    let shards = [("b", b.client()?), ("a", a.client()?)];
    for row in &rows {
        for (write, expected) in WRITES.iter().zip(&row.expected[1..]) {
            let explained = row.explain(&file, write).await?;
            for (shard, client) in &shards {
                let cell = format!("{write} {} by {shard}", row.collection);
                let passes = row.try_write(&op.admin, client, shard, write).await?;
                assert_eq!(passes, expected.contains(shard), "{cell}");
                assert_eq!(row.is_allowed_by(&explained[*shard]), passes, "{cell}: {explained}");
            }
            if *write == "create" {
                row.check_sight(&shards, &explained).await?;
            }
        }
    }
    Ok(())
}

impl Row {
    fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// What `ctrlmesh explain` says, by the shard's name.
    async fn explain(&self, policy: &Path, write: &str) -> Result<Value> {
        let (verb, subresource) = if write == "status" { ("patch", "/status") } else { (write, "") };
        let mut command = Command::new("ctrlmesh");
        command.args(["explain", "-o", "json", "-f"]).arg(policy);
        command.args([verb, &format!("{}{subresource}", self.resource), self.name()]);
        command.args(self.object["metadata"]["namespace"].as_str().map(|it| format!("--namespace={it}")));
        let answer: Value = serde_json::from_str(&command.run().await?)?;
        let shards = answer["shards"].as_array().into_iter().flatten();
        Ok(shards.map(|it| (it["name"].as_str().unwrap_or_default(), it.clone())).collect())
    }

    fn is_allowed_by(&self, explained: &Value) -> bool {
        let is_child = self.object["metadata"]["ownerReferences"].is_array();
        assert!(
            ["allowed", "allowedIfChild", "refused"].iter().any(|it| explained["write"] == *it),
            "{explained}"
        );
        explained["write"] == "allowed" || explained["write"] == "allowedIfChild" && is_child
    }

    async fn check_sight(&self, shards: &[(&str, Client)], explained: &Value) -> Result<()> {
        for (shard, client) in shards {
            let sees = client.get(&self.collection).send().await?.names()?.iter().any(|it| it == self.name());
            assert_eq!(sees, self.expected[0].contains(shard), "list {} by {shard}", self.collection);
            assert_eq!(explained[*shard]["holds"], if sees { "all" } else { "none" }, "{explained}");
        }
        Ok(())
    }

    /// Makes a write that would change something. Returns whether it passed, having checked that the stored object
    /// changed only if so.
    async fn try_write(&self, admin: &Client, client: &Client, shard: &str, write: &str) -> Result<bool> {
        let path = format!("{}/{}", self.collection, self.name());
        if write == "create" {
            admin.delete(&path).send().await?;
        } else {
            admin.post(&self.collection).json(&self.object).send().await?;
        }
        let before = admin.get(&path).send().await?.json()?;
        let patch = |path: &str, body: Value| {
            client.request("PATCH", path).body("application/merge-patch+json", body.to_string())
        };
        let condition = json!({"type": format!("SeenBy{shard}"), "status": "True"});
        let request = match write {
            "create" => client.post(&self.collection).json(&self.object),
            "patch" => patch(&path, json!({"metadata": {"labels": {"writer": shard}}})),
            "status" => patch(&format!("{path}/status"), json!({"status": {"conditions": [condition]}})),
            _ => client.delete(&path),
        };
        let reply = request.send().await?;
        assert!(reply.status.is_success() || reply.status == 403, "{reply:?}");
        assert_eq!(admin.get(&path).send().await?.json()? != before, reply.status.is_success(), "{reply:?}");
        Ok(reply.status.is_success())
    }
}
