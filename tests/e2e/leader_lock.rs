//! Each shard has a leader lock of its own, and the operator never learns that it was renamed.

use anyhow::Context;
use ctrlmesh_tests::manifest::{PROTOBUF, protobuf_envelope, protobuf_field, shard};
use ctrlmesh_tests::{Backend, Client, Cluster, Result, json, on_each_backend};

on_each_backend!(every_kind_of_lock_is_renamed_for_every_verb);

/// The root of its path, its plural, its `apiVersion` and its kind.
const LOCKS: [(&str, &str, &str, &str); 3] = [
    ("/apis", "leases", "coordination.k8s.io/v1", "Lease"),
    ("/api", "configmaps", "v1", "ConfigMap"),
    ("/api", "endpoints", "v1", "Endpoints"),
];

fn policy(name: &str) -> String {
    let mut policy = shard(name, &["default"]);
    policy["spec"]["controller"] = json!({"leaderElectionName": "lock"});
    policy["spec"]["fenceWrites"] = true.into();
    policy.to_string()
}

async fn every_kind_of_lock_is_renamed_for_every_verb(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let east = cluster.pod(backend).policy(policy("east")).start().await?;
    let west = cluster.pod(backend).policy(policy("west")).start().await?;
    // Neither the pods' own namespace, nor one of their shards.
    let elsewhere = cluster.namespace("locks").await?;

    for (root, plural, api_version, kind) in LOCKS {
        let locks = format!("{root}/{api_version}/namespaces/{elsewhere}/{plural}");
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "lock"}});
        let in_protobuf = protobuf_field(1, &protobuf_field(1, b"lock"));
        let in_protobuf = [protobuf_envelope(api_version, kind, in_protobuf.len()), in_protobuf].concat();

        let created = east.client()?.post(&locks).json(&object).send().await?.success()?;
        assert_eq!(created.json()?["metadata"]["name"], "lock");
        west.client()?.post(&locks).body(PROTOBUF, in_protobuf).send().await?.success()?;
        assert_eq!(cluster.admin().get(&locks).send().await?.names()?, ["lock---east", "lock---west"]);

        use_and_release(&east.client()?.connect().await?, &locks, &object.to_string()).await?;
        assert_eq!(cluster.admin().get(&locks).send().await?.names()?, ["lock---west"]);
    }
    Ok(())
}

async fn use_and_release(client: &Client, locks: &str, object: &str) -> Result<()> {
    let (lock, by_name) = (format!("{locks}/lock"), format!("{locks}?fieldSelector=metadata.name%3Dlock"));
    assert_eq!(client.get(&by_name).send().await?.names()?, ["lock"]);
    let mut watch = client.get(format!("{by_name}&watch=1")).stream().await?;
    assert_eq!(watch.event().await?.context("it ended")?["object"]["metadata"]["name"], "lock");

    let mut replies = Vec::new();
    for encoding in ["application/json", PROTOBUF] {
        let held = client.get(&lock).header("accept", encoding).send().await?;
        let update =
            client.request("PUT", &lock).header("accept", encoding).body(encoding, held.body.clone());
        replies.extend([held, update.send().await?]);
    }
    for (kind, patch) in [
        ("merge-patch+json", object),
        ("strategic-merge-patch+json", object),
        ("apply-patch+yaml", object),
        ("json-patch+json", r#"[{"op": "test", "path": "/metadata/name", "value": "lock"}]"#),
    ] {
        let request = client.request("PATCH", format!("{lock}?fieldManager=test"));
        replies.push(request.body(&format!("application/{kind}"), patch.to_owned()).send().await?);
    }
    for reply in replies {
        assert!(
            reply.status == 200 && reply.text().contains("lock") && !reply.text().contains("---"),
            "{reply:?}"
        );
    }
    client.delete(&lock).send().await?.success().map(drop)
}

#[tokio::test]
async fn a_lock_that_rbac_grants_by_its_old_name_is_reported_with_the_missing_rule() -> Result<()> {
    let rules = json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["lock"], "verbs": ["*"]}]);
    let pod = Cluster::shared().await?.pod(Backend::Auto).policy(policy("east")).rbac(rules).start().await?;
    let rule = r#"{apiGroups: ["coordination.k8s.io"], resources: [leases], resourceNames: [lock---east], verbs: [get, update, patch]}"#;

    for accept in ["application/json", PROTOBUF] {
        let request = pod.client()?.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/lock");
        let status = request.header("accept", accept).send().await?.json()?;
        let message = status["message"].as_str().context("no message")?;
        assert_eq!(status["code"], 403);
        assert!(message.contains(rule) && message.contains(&pod.user()), "{message}");
    }
    assert_eq!(pod.agent().logged("the leader lock is forbidden").await?["missing_rule"], rule);
    Ok(())
}

#[tokio::test]
async fn a_body_that_must_be_read_is_held_to_the_apiservers_limit() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).policy(policy("east")).start().await?;
    let maps = format!("/api/v1/namespaces/{}/configmaps", pod.namespace());
    let object = r#"{"metadata": {"name": "lock"}}"#;
    let padded = |length: usize| format!("{object}{}", " ".repeat(length - object.len()));

    let over = pod.client()?.post(&maps).body("application/json", padded((3 << 20) + 1)).send().await?;
    assert!(over.status == 413 && over.text().contains("ctrlmesh"), "{over:?}");
    let under = padded((3 << 20) - "---east".len() - 1);
    pod.client()?.post(&maps).body("application/json", under).send().await?.success().map(drop)
}
