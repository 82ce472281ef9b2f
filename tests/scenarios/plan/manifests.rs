//! A plan of a whole release, as Helm prints one: new settings, new rights, and an operator that is random and calls out.

use ctrlmesh_tests::{Node, Result, Value, json};

use super::{
    HOME, assert_no_real_write, echo, items, plan, run, script_operator, text, until_all_is_removed,
};

const OPERATOR: &str = r#"
    kubectl get deployments
    echo shadow > /data/written
    kubectl set image deployment/db "main=$IMAGE"
    kubectl create configmap "scratch-$RANDOM" --from-literal="nonce=$RANDOM"
    kubectl patch secret login -p "{\"stringData\": {\"password\": \"$PASSWORD\", \"salt\": \"$RANDOM\"}}"
    if [ -n "$CALL" ]; then
      kubectl patch deployment db -p '{"spec": {"replicas": -1}}' || true
      busybox nc -w 1 "$CALL" 10250 || true
    fi
    stay"#;

#[tokio::test]
async fn a_release_is_planned_as_it_comes() -> Result<()> {
    Node::run(async |node| {
        node.client_namespace(HOME).await?;
        node.install_chart(&["manager.replicas=1"]).await?;
        let today = release(json!({"IMAGE": "db:8.0", "PASSWORD": "old-password", "CALL": ""}), "get");
        node.shell(&format!("{} | kubectl apply -n {HOME} -f -", echo(&today))).await?;
        node.kubectl(&[
            "create",
            "secret",
            "generic",
            "login",
            "-n",
            HOME,
            "--from-literal=password=old-password",
        ])
        .await?;
        let mut db = script_operator("db", "stay");
        db["spec"]["replicas"] = 3.into();
        db["spec"]["template"]["spec"] =
            json!({"nodeSelector": {"no": "where"}, "containers": [{"name": "main", "image": "db:8.0"}]});
        node.admin().create(db).await?;
        let planning =
            |release: &[Value]| format!("{} | ctrlmesh plan deployment/operator -f -", echo(release));

        let same = plan(node, &planning(&today), 0).await?;
        assert!(same["leftOut"] == 2 && same["notes"].to_string().contains("volumes data"), "{same:#}");

        let next = release(json!({"IMAGE": "db:8.4", "PASSWORD": "new-password", "CALL": ""}), "get");
        let changed = run(node, &format!("{} -o markdown", planning(&next))).await?;
        let lines = [
            "restarts 3 pods",
            "containers[main].image: db:8.0 → db:8.4",
            "data.password: (hidden) → (hidden)",
            "2 to change",
        ];
        assert!(changed.code == 3 && lines.iter().all(|it| changed.stdout.contains(it)), "{changed:?}");
        assert!(
            !["-password", "bmV3LXBh", "data.salt:", "scratch"].iter().any(|it| changed.stdout.contains(it)),
            "{changed:?}"
        );

        // The outside host is the kubelet, which takes a connection.
        let host = node.admin().read(format!("/api/v1/nodes/{}", Node::NAME)).await?["status"]["addresses"]
            [0]["address"]
            .take();
        let called = format!("{}:10250", text(&host));
        let calling = release(json!({"IMAGE": "db:8.0", "PASSWORD": "old-password", "CALL": host}), "list");
        let unsure = plan(node, &planning(&calling), 1).await?;
        let reasons: Vec<_> = items(&unsure["uncertainties"]).map(|it| text(&it["reason"])).collect();
        assert!(
            reasons[0].contains(&format!("{called} were refused"))
                && reasons[1].contains("Role/operator in the files differs"),
            "{reasons:?}"
        );
        assert_eq!(unsure["changes"][0]["refusals"][0]["by"], "apiserver");

        let allowed = plan(node, &format!("{} --allow-host {}", planning(&calling), text(&host)), 1).await?;
        assert_eq!(allowed["outsideCalls"], json!({called: false}));
        assert_eq!(
            items(&allowed["uncertainties"]).map(|it| &it["cause"]).collect::<Vec<_>>(),
            ["notApplied"]
        );

        let settings = node.admin().read(format!("/api/v1/namespaces/{HOME}/configmaps/settings")).await?;
        assert_eq!(settings["data"]["IMAGE"], "db:8.0");
        assert_no_real_write(node)?;
        until_all_is_removed(node).await
    })
    .await
}

/// The operator with its `settings`, and a Role with one `verb`. Its claim does not exist, so a pod that mounted it would never start.
fn release(settings: Value, verb: &str) -> Vec<Value> {
    let mut operator = script_operator("operator", OPERATOR);
    let spec = &mut operator["spec"]["template"]["spec"];
    spec["volumes"] =
        json!([spec["volumes"][0], {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let container = &mut spec["containers"][0];
    container["volumeMounts"] = json!([container["volumeMounts"][0], {"name": "data", "mountPath": "/data"}]);
    container["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]);
    vec![
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": settings}),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "operator"}, "rules": rules}),
        operator,
    ]
}
