//! A good version of the example operator reaches every shard, and a bad one only the first.
//!
//! Needs: node, prometheus, ctrlmesh:dev, widget-operator:v1, widget-operator:v2, widget-operator:v3

mod node_mode;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Context, ensure};
use ctrlmesh_tests::{Node, Result, Value, eventually, json, sandbox};

const HOME: &str = "widget-system";
const ROOT: &str = "/apis/ctrlmesh.kusionstack.io/v1alpha1/namespaces/widget-system/shardingconfigs/widgets";
/// The canary's, if there is one, and one in each other shard: their hashes are 28, 5 and 25.
const NAMESPACES: [&str; 3] = ["trial", "default", "kube-system"];
const WIDGETS: usize = 6;
const LAST_SHARD: &str = "widgets-2-normal";

#[tokio::test]
async fn a_stateful_set_with_a_canary() -> Result<()> {
    Node::run(async |node| {
        node.install_chart(&["manager.replicas=1"]).await?;
        let operator = Operator { node, kind: "statefulset" };
        let root = json!({"targetStatefulSet": "widget-operator", "canary": {"replicas": 1, "inNamespaces": ["trial"]}});
        operator.install(root, json!({"replicas": 5, "updateStrategy": {"type": "OnDelete"}})).await?;
        operator.a_good_version_reaches_every_shard().await?;
        operator.a_bad_version_is_stopped_in("widgets-0-canary", "trial").await?;

        // Kubernetes now replaces pods for v3 by itself, and gets v2 each time.
        operator.patch(json!({"updateStrategy": {"type": "RollingUpdate"}})).await?;
        node.kubectl(&["rollout", "status", "-n", HOME, "statefulset/widget-operator", "--timeout=8m"]).await?;
        operator.until_all_run("v2").await?;
        operator.assert_only_touched("trial").await
    })
    .await
}

#[tokio::test]
async fn a_deployment_with_none() -> Result<()> {
    Node::run(async |node| {
        node.install_chart(&["manager.replicas=1"]).await?;
        let operator = Operator { node, kind: "deployment" };
        operator.install(json!({"targetDeployment": "widget-operator"}), json!({"replicas": 4})).await?;
        operator.patch(json!({"paused": true})).await?;
        operator.a_good_version_reaches_every_shard().await?;

        // From here on Kubernetes replaces every pod for v3 by itself, as it does by default.
        operator.a_bad_version_is_stopped_in("widgets-1-normal", "default").await
    })
    .await
}

struct Operator<'a> {
    node: &'a Node,
    kind: &'static str,
}

/// The story.
impl Operator<'_> {
    /// The rollout is added to an operator that is running already.
    async fn install(&self, mut root: Value, mut spec: Value) -> Result<()> {
        let rights = "kubectl apply -f examples/operator/deploy/crd.yaml -f examples/operator/deploy/rbac.yaml
            kubectl wait --for condition=Established crd/widgets.example.com
            kubectl create clusterrole deleter --verb=delete --resource=widgets.example.com
            kubectl create clusterrolebinding deleter --clusterrole=deleter --serviceaccount=widget-system:widget-operator
            kubectl create namespace trial";
        self.node.shell(rights).await?;
        root["prefix"] = json!("widgets");
        root["resourceSelector"] = json!(ctrlmesh_api::root::migration::every_resource());
        root["auto"] = json!({"shardingSize": 2, "everyShardReplicas": 2});
        let config = json!({
            "apiVersion": "ctrlmesh.kusionstack.io/v1alpha1", "kind": "ShardingConfig",
            "metadata": {"namespace": HOME, "name": "widgets"},
            "spec": {"controller": {"leaderElectionName": "widget-operator-lock"}, "root": root},
        });
        self.node.admin().create(config).await?;
        spec["template"] = json!({"metadata": {"labels": {"ctrlmesh.kusionstack.io/enable-proxy": "true"}}});
        let (kind, patch) = (self.kind, json!({"spec": spec}));
        let manifest =
            format!("kubectl patch --local -f examples/operator/deploy/{kind}.yaml -o yaml -p '{patch}'");
        self.node.shell(&format!("{manifest} | kubectl apply -f -")).await?;
        for (namespace, number) in
            NAMESPACES.into_iter().flat_map(|it| (0..WIDGETS).map(move |number| (it, number)))
        {
            let metadata = json!({"namespace": namespace, "name": format!("widget-{number}")});
            let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {"message": "hi"}});
            self.node.admin().create(widget).await?;
        }
        let analysis = json!({"checkIntervalSeconds": 10, "checkFailedTimes": 2, "checkPassedTimes": 1});
        self.node
            .ready_pods(HOME, "app=widget-operator", spec["replicas"].as_u64().unwrap_or_default() as usize)
            .await?;
        self.node.admin().merge(ROOT, json!({"spec": {"root": {"rollout": {"analysis": analysis}}}})).await?;
        self.watch().await.map(drop)
    }

    async fn a_good_version_reaches_every_shard(&self) -> Result<()> {
        let (before, start) = (self.roles().await?, Instant::now());
        self.release("v2", "operator").await?;
        println!("{}", self.watch().await?);
        println!("{}: v2 reached every shard in {:.0?}", self.kind, start.elapsed());
        self.until_all_run("v2").await?;
        let path = "/apis/example.com/v1/widgets";
        let is_echoed =
            |list: &Value| items(list).filter(|it| it["status"]["echo"] == "HI").count() == 3 * WIDGETS;
        self.node.until("v2 has reconciled every Widget", path, is_echoed).await?;

        let deleted: Vec<_> = self.audited("delete", "pods", "ctrlmesh-manager")?;
        let order: Vec<_> =
            deleted.iter().filter_map(|it| before.get(it["objectRef"]["name"].as_str()?)).collect();
        assert!(order.is_sorted(), "shard by shard, followers before leaders: {order:?}");
        assert_eq!(
            order.iter().collect::<BTreeSet<_>>().len(),
            before.len(),
            "each pod is replaced: {order:?}"
        );
        Ok(())
    }

    async fn a_bad_version_is_stopped_in(&self, shard: &str, namespace: &str) -> Result<()> {
        // Its container has another name, so a pod of v2 needs more than its image put back.
        self.release("v3", "renamed").await?;
        if self.kind == "deployment" {
            self.patch(json!({"paused": false})).await?;
            self.node
                .kubectl(&["rollout", "status", "-n", HOME, "deployment/widget-operator", "--timeout=8m"])
                .await?;
        }
        let has_begun = |root: &Value| {
            root["status"]["rollout"]["newRevision"].is_string()
                && root["status"]["rollout"]["phase"] != "Pending"
        };
        self.node.until("the rollout of v3 has begun", ROOT, has_begun).await?;
        // Both, so that a pod which was made while the template said v3 has to lead.
        for (pod, _) in self.roles().await?.iter().filter(|(_, (it, _))| it == LAST_SHARD) {
            self.node.kubectl(&["delete", "pod", "-n", HOME, pod, "--wait=false"]).await?;
        }

        let shown = self.watch().await.err().context("v3 was not rolled back")?.to_string();
        println!("{shown}");
        let blames = |text: String| {
            text.contains("deleteRate is ") && text.contains(&format!("{shard}, over its max of 3"))
        };
        let events = self
            .node
            .admin()
            .read(format!("/api/v1/namespaces/{HOME}/events?fieldSelector=reason=RolloutFailed"))
            .await?;
        let events: Vec<_> =
            items(&events).map(|it| (it["type"].as_str(), blames(it["message"].to_string()))).collect();
        assert_eq!(events, [(Some("Warning"), true)]);
        self.until_all_run("v2").await?;

        let time = |event: &Value| event["requestReceivedTimestamp"].as_str().unwrap_or_default().to_owned();
        let paused = self
            .audited("create", "circuitbreakers", "ctrlmesh-manager")?
            .first()
            .map(time)
            .context("no pause")?;
        let deleted =
            self.audited("delete", "pods", "ctrlmesh-manager")?.last().map(time).context("no rollback")?;
        let harmed =
            self.audited("delete", "widgets", "widget-operator")?.first().map(time).context("no harm")?;
        println!(
            "{}: v3's first delete at {harmed}, paused at {paused}, its last pod deleted at {deleted}",
            self.kind
        );
        assert!(harmed < paused && paused < deleted);
        self.assert_only_touched(namespace).await
    }

    /// Each other namespace has all its Widgets, and an operator that reconciles a new edit.
    async fn assert_only_touched(&self, touched: &str) -> Result<()> {
        let deletes = self.audited("delete", "widgets", "widget-operator")?;
        let namespaces: BTreeSet<_> =
            deletes.iter().filter_map(|it| it["objectRef"]["namespace"].as_str()).collect();
        assert_eq!(namespaces, [touched].into());
        for namespace in NAMESPACES.into_iter().filter(|it| *it != touched) {
            let (path, message) = (
                format!("/apis/example.com/v1/namespaces/{namespace}/widgets"),
                sandbox::unique("edit").to_uppercase(),
            );
            self.node
                .admin()
                .merge(format!("{path}/widget-0"), json!({"spec": {"message": message}}))
                .await?;
            let is_echoed = |list: &Value| items(list).any(|it| it["status"]["echo"] == message);
            assert_eq!(
                items(&self.node.until("the edit is reconciled", &path, is_echoed).await?).count(),
                WIDGETS
            );
        }
        Ok(())
    }
}

/// What it is told with.
impl Operator<'_> {
    async fn patch(&self, spec: Value) -> Result<()> {
        self.node.admin().merge(self.path(), json!({"spec": spec})).await.map(drop)
    }

    fn path(&self) -> String {
        format!("/apis/apps/v1/namespaces/{HOME}/{}s/widget-operator", self.kind)
    }

    async fn release(&self, version: &str, container: &str) -> Result<()> {
        let mut containers =
            self.node.admin().read(self.path()).await?["spec"]["template"]["spec"]["containers"].take();
        containers[0]["image"] = json!(format!("widget-operator:{version}"));
        containers[0]["name"] = json!(container);
        self.patch(json!({"template": {"spec": {"containers": containers}}})).await
    }

    /// Fails if the rollout is rolled back.
    async fn watch(&self) -> Result<String> {
        self.node.shell("ctrlmesh rollout status -n widget-system --watch --timeout 9m").await
    }

    /// Each pod's shard, and whether it leads.
    async fn roles(&self) -> Result<BTreeMap<String, (String, bool)>> {
        let status: Value =
            serde_json::from_str(&self.node.shell("ctrlmesh status -n widget-system -o json").await?)?;
        let role = |it: &Value| {
            Some((it["pod"].as_str()?.into(), (it["shard"].as_str()?.into(), it["leader"] == true)))
        };
        Ok(status["pods"].as_array().into_iter().flatten().filter_map(role).collect())
    }

    async fn until_all_run(&self, version: &str) -> Result<()> {
        let replicas =
            self.node.admin().read(self.path()).await?["spec"]["replicas"].as_u64().unwrap_or_default();
        eventually(&format!("every pod runs {version}"), || async {
            for pod in self.node.ready_pods(HOME, "app=widget-operator", replicas as usize).await? {
                let containers = &pod["spec"]["containers"];
                let mut own =
                    containers.as_array().into_iter().flatten().filter(|it| it["name"] != "ctrlmesh-proxy");
                ensure!(own.all(|it| it["image"] == format!("widget-operator:{version}")), "{containers}");
            }
            Ok(())
        })
        .await
    }

    /// What the ServiceAccount `account` has done, in order.
    fn audited(&self, verb: &str, resource: &str, account: &str) -> Result<Vec<Value>> {
        let mut events = self.node.cluster().audit(resource)?;
        events.retain(|it| {
            it["verb"] == verb
                && it["objectRef"]["resource"] == resource
                && it["user"]["username"].as_str().is_some_and(|user| user.ends_with(&format!(":{account}")))
        });
        Ok(events)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list["items"].as_array().into_iter().flatten()
}
