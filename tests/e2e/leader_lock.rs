//! Each shard has a leader lock of its own, and the operator never learns that it was renamed.

use anyhow::Context;
use ctrlmesh_tests::manifest::{
    PROTOBUF, config_map, file, protobuf_envelope, protobuf_field, resource, shard,
};
use ctrlmesh_tests::{Backend, Client, Cluster, Result, Value, json, on_each_backend};

on_each_backend!(every_kind_of_lock_is_renamed_for_every_verb);

/// The root of its path, its plural, its `apiVersion` and its kind.
const LOCKS: [(&str, &str, &str, &str); 3] = [
    ("/apis", "leases", "coordination.k8s.io/v1", "Lease"),
    ("/api", "configmaps", "v1", "ConfigMap"),
    ("/api", "endpoints", "v1", "Endpoints"),
];

/// Where client-go keeps the record of an election in a ConfigMap or Endpoints.
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";

fn policy(name: &str) -> String {
    shard_with(name, &["default"], json!({"leaderElectionName": "lock"})).to_string()
}

fn shard_with(name: &str, namespaces: &[&str], controller: Value) -> Value {
    let mut policy = shard(name, namespaces);
    policy["spec"]["controller"] = controller;
    policy["spec"]["fenceWrites"] = true.into();
    policy
}

async fn every_kind_of_lock_is_renamed_for_every_verb(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let east = cluster.pod(backend).policy(policy("east")).start().await?;
    let west = cluster.pod(backend).policy(policy("west")).start().await?;
    // Neither the pods' own namespace, nor one of their shards.
    let elsewhere = cluster.namespace("locks").await?;

    for (root, plural, api_version, kind) in LOCKS {
        let locks = format!("{root}/{api_version}/namespaces/{elsewhere}/{plural}");
        let metadata = json!({"name": "lock", "annotations": {LEADER: "{}"}});
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        let annotation =
            protobuf_field(12, &[protobuf_field(1, LEADER.as_bytes()), protobuf_field(2, b"{}")].concat());
        let in_protobuf = protobuf_field(1, &[protobuf_field(1, b"lock"), annotation].concat());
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

#[tokio::test]
async fn each_shard_leads_every_lock_that_is_listed_or_matches_a_pattern() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (here, there) = (cluster.namespace("locks").await?, cluster.namespace("locks").await?);
    let controller = json!({"locks": [{"name": "op.*"}, {"name": "extra", "namespace": here}]});
    let leases = |namespace: &str| format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");

    for name in ["east", "west"] {
        let policy = shard_with(name, &["default"], controller.clone()).to_string();
        let pod = cluster.pod(Backend::Auto).policy(policy).start().await?;
        let client = pod.client()?;
        for lock in ["op.a.00-of-01", "op.b.00-of-01", "extra"] {
            let lease = json!({"metadata": {"name": lock}, "spec": {"holderIdentity": name}});
            client.post(leases(&here)).json(&lease).send().await?.success()?;
            let path = format!("{}/{lock}", leases(&here));
            let renewed =
                client.put(&path).json(&client.read(&path).await?).send().await?.success()?.json()?;
            assert_eq!(
                (&renewed["metadata"]["name"], &renewed["spec"]["holderIdentity"]),
                (&json!(lock), &json!(name))
            );
        }
        client.post(leases(&there)).json(&json!({"metadata": {"name": "extra"}})).send().await?;
    }
    let stored = ["extra", "op.a.00-of-01", "op.b.00-of-01"]
        .map(|it| [format!("{it}---east"), format!("{it}---west")]);
    assert_eq!(cluster.admin().get(leases(&here)).send().await?.names()?, stored.concat());
    assert_eq!(cluster.admin().get(leases(&there)).send().await?.names()?, ["extra"]);
    Ok(())
}

#[tokio::test]
async fn a_managed_config_map_with_the_locks_name_is_an_ordinary_one() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (mine, theirs) = (cluster.namespace("mine").await?, cluster.namespace("theirs").await?);
    let east = shard_with("east", &[&mine], json!({"leaderElectionName": "op"}));
    let pod = cluster.pod(Backend::Auto).policy(east.to_string()).start().await?;
    let (admin, client) = (cluster.admin(), pod.client()?);
    let maps = |namespace: &str| format!("/api/v1/namespaces/{namespace}/configmaps");
    let patch = |namespace: &str, value: &str| {
        let request = client.request("PATCH", format!("{}/op", maps(namespace)));
        request.body("application/merge-patch+json", json!({"data": {"a": value}}).to_string()).send()
    };

    client.create(config_map(&mine, "op")).await?;
    patch(&mine, "written").await?.success()?;
    assert_eq!(admin.get(maps(&mine)).send().await?.names()?, ["op"]);
    // The operator's configuration, beside its pods, often has the lock's name too.
    for namespace in [theirs.as_str(), pod.namespace()] {
        let stored = admin.create(config_map(namespace, "op")).await?;
        assert_eq!(client.read(format!("{}/op", maps(namespace))).await?, stored);
    }
    assert_eq!(patch(&theirs, "fenced").await?.status, 403);

    for (writes, code) in [("Paused", 429), ("DryRun", 200)] {
        pod.set_policy(file(&[east.clone(), resource("CircuitBreaker", "hold", json!({"writes": writes}))]))
            .await?;
        assert_eq!(patch(&mine, writes).await?.status, code);
        assert_eq!(admin.read(format!("{}/op", maps(&mine))).await?["data"]["a"], "written");
    }
    assert_eq!(admin.get(maps(&mine)).send().await?.names()?, ["op"]);
    Ok(())
}

#[tokio::test]
async fn a_config_map_lock_that_an_unsharded_leader_left_is_not_a_shards() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let elsewhere = cluster.namespace("locks").await?;
    let pod = cluster.pod(Backend::Auto).policy(policy("east")).start().await?;
    let mut lock = config_map(&elsewhere, "lock");
    lock["metadata"]["annotations"] = json!({LEADER: "{}"});
    cluster.admin().create(lock.clone()).await?;

    let path = format!("/api/v1/namespaces/{elsewhere}/configmaps/lock");
    assert_eq!(pod.client()?.get(&path).send().await?.status, 404);
    let taken = pod.client()?.create(lock).await?;
    pod.agent().restart().await?;
    assert_eq!(pod.client()?.read(&path).await?, taken);
    Ok(())
}

#[tokio::test]
async fn each_shard_has_a_leader_for_life() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let home = cluster.namespace("operator").await?;
    let start = |name| {
        let policy = shard_with(name, &["default"], json!({"locks": [{"name": "op-lock"}]}));
        cluster.pod(Backend::Auto).namespace(&home).policy(policy.to_string()).start()
    };
    let (leader, follower, west) = tokio::try_join!(start("east"), start("east"), start("west"))?;
    let maps = format!("/api/v1/namespaces/{home}/configmaps");
    let take = async |pod: &ctrlmesh_tests::Pod| {
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.name()});
        let lock = json!({"metadata": {"name": "op-lock", "ownerReferences": [owner]}});
        anyhow::Ok(pod.client()?.post(&maps).json(&lock).send().await?.status.as_u16())
    };

    assert_eq!([take(&leader).await?, take(&follower).await?, take(&west).await?], [201, 409, 201]);
    assert_eq!(cluster.admin().get(&maps).send().await?.names()?, ["op-lock---east", "op-lock---west"]);
    let lock = format!("{maps}/op-lock");
    assert_eq!(
        follower.client()?.read(&lock).await?["metadata"]["ownerReferences"][0]["name"],
        leader.name()
    );
    // A follower removes the lock itself when the leader's node is gone.
    follower.client()?.delete(&lock).send().await?.success()?;
    assert_eq!([take(&follower).await?, take(&west).await?], [201, 409]);
    Ok(())
}

#[tokio::test]
async fn kopf_sees_only_the_peers_of_its_shard_and_those_outside_the_mesh() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let admin = cluster.admin();
    let peerings = admin.define("kopf.dev", "ClusterKopfPeering", "Cluster").await?;
    admin.create(json!({"apiVersion": "kopf.dev/v1", "kind": "ClusterKopfPeering", "metadata": {"name": "default"}})).await?;
    // The role that kopf's manual gives.
    let rules =
        json!([{"apiGroups": ["kopf.dev"], "resources": ["*"], "verbs": ["list", "watch", "patch", "get"]}]);
    let start = |name, resource: &str| {
        let policy =
            shard_with(name, &["default"], json!({"locks": [{"name": "default", "resource": resource}]}));
        cluster.pod(Backend::Auto).rbac(rules.clone()).policy(policy.to_string()).start()
    };
    let (east, west) = tokio::try_join!(
        start("east", "clusterkopfpeerings"),
        start("west", "clusterkopfpeerings.kopf.dev")
    )?;
    let (east, west) = (east.client()?, west.client()?);
    let peers = |object: &Value| {
        object["status"].as_object().into_iter().flatten().map(|(id, _)| id.clone()).collect::<Vec<_>>()
    };
    let keep_alive = async |client: &Client, id: &str| {
        let patch = json!({"status": {id: {"priority": 0, "lifetime": 60}}});
        client.merge(format!("{peerings}/default/status"), patch).await.map(|it| peers(&it))
    };

    assert_eq!(keep_alive(&east, "east-0").await?, ["east-0"]);
    assert_eq!(keep_alive(&west, "west-0").await?, ["west-0"]);
    let list = east.read(&peerings).await?;
    assert_eq!(peers(&list["items"][0]), ["east-0"]);

    let version = list["metadata"]["resourceVersion"].as_str().context("no version")?;
    let mut watch = east.get(format!("{peerings}?watch=true&resourceVersion={version}")).stream().await?;
    keep_alive(&east, "east-1").await?;
    assert_eq!(keep_alive(&admin, "laptop").await?, ["east-0", "east-1", "laptop", "west-0"]);
    for expected in [&["east-0", "east-1"][..], &["east-0", "east-1", "laptop"]] {
        assert_eq!(peers(&watch.event().await?.context("the watch ended")?["object"]), expected);
    }
    Ok(())
}
