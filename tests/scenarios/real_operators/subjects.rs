//! The operators under test, and the work that users give them.

use ctrlmesh_tests::operator::OperatorFramework;
use ctrlmesh_tests::sandbox::BIN;
use ctrlmesh_tests::{Client, Pod, Result, Value, eventually, json};
use tokio::process::Command;

use super::{items, text};

/// An operator, as its user installs and uses it.
pub trait OperatorUnderTest {
    /// The name of its Deployment, and of its root in `docs/operators.md`.
    const NAME: &str;
    /// The paths that list what it reconciles and what it makes.
    const LISTS: &[&str];

    /// The ServiceAccounts besides its own that it makes on its first start.
    const OTHER_ACCOUNTS: &[&str] = &[];

    /// Installs what it needs, and returns the rules of its ClusterRole.
    async fn install(admin: &Client) -> Result<Value>;

    /// Its program and arguments.
    fn command_line() -> Vec<String>;

    /// Its program, in a stand-in pod.
    fn command(pod: &Pod) -> Command;

    /// An application's manifests. Version 2 updates and grows version 1, and version 3 shrinks it.
    /// To remove the application, a user deletes the first manifest.
    fn application(metadata: Value, version: usize) -> Vec<Value>;

    /// Whether it has no more work to do on this object.
    fn is_settled(object: &Value) -> bool;
}

pub struct ControllerManager;

impl OperatorUnderTest for ControllerManager {
    const NAME: &str = "kube-controller-manager";
    const LISTS: &[&str] = &[
        "/apis/apps/v1/deployments",
        "/apis/apps/v1/replicasets",
        "/apis/apps/v1/statefulsets",
        "/apis/apps/v1/controllerrevisions",
        "/apis/batch/v1/jobs",
        "/api/v1/pods",
        "/api/v1/persistentvolumeclaims",
    ];
    const OTHER_ACCOUNTS: &[&str] =
        &["deployment-controller", "replicaset-controller", "job-controller", "statefulset-controller"];

    async fn install(admin: &Client) -> Result<Value> {
        let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:kube-controller-manager";
        Ok(eventually("the apiserver has made its roles", || admin.read(role)).await?["rules"].take())
    }

    fn command_line() -> Vec<String> {
        let words = [
            &format!("{BIN}/kube-controller-manager"),
            "--controllers=deployment,replicaset,job,statefulset",
            "--use-service-account-credentials",
            "--secure-port=0",
            // It exits when it cannot renew its lock in time, which a loaded machine can cause.
            "--leader-elect-lease-duration=40s",
            "--leader-elect-renew-deadline=30s",
        ];
        words.map(str::to_owned).into()
    }

    fn command(pod: &Pod) -> Command {
        let mut command = pod.command("kube-controller-manager");
        command.args(Self::command_line().into_iter().skip(1));
        command
    }

    fn application(metadata: Value, version: usize) -> Vec<Value> {
        let name = text(&metadata["name"]);
        let workload = |api_version: &str, kind: &str, suffix: &str, mut spec: Value| {
            let name = format!("{name}-{suffix}");
            let labels = json!({"workload": name});
            spec["template"]["metadata"]["labels"] = labels.clone();
            spec["template"]["spec"]["containers"] = json!([{"name": "main", "image": image(version)}]);
            if kind != "Job" {
                spec["selector"]["matchLabels"] = labels;
                spec["replicas"] = replicas(version).into();
            }
            let metadata = json!({"namespace": metadata["namespace"], "name": name});
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
        };
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let database = json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]});
        let job = json!({"completions": 2, "template": {"spec": {"restartPolicy": "Never"}}});
        vec![
            workload("apps/v1", "Deployment", "web", json!({"revisionHistoryLimit": 0})),
            workload("apps/v1", "StatefulSet", "db", database),
            workload("batch/v1", "Job", &format!("migrate-{version}"), job),
        ]
    }

    fn is_settled(object: &Value) -> bool {
        let (spec, status) = (&object["spec"], &object["status"]);
        let all_are = |counts: &[&str]| counts.iter().all(|count| status[count] == spec["replicas"]);
        match text(&object["kind"]) {
            "Deployment" | "StatefulSet" => {
                is_observed(object)
                    && all_are(&["replicas", "updatedReplicas", "availableReplicas"])
                    && status["currentRevision"] == status["updateRevision"]
            }
            // An empty one has no `availableReplicas`, and is yet to be deleted.
            "ReplicaSet" => is_observed(object) && all_are(&["replicas", "availableReplicas"]),
            "Job" => items(&status["conditions"]).any(|it| it["type"] == "Complete"),
            "Pod" => status["phase"] != "Pending" && object["metadata"]["finalizers"].is_null(),
            _ => true,
        }
    }
}

pub struct Kopf;

impl OperatorUnderTest for Kopf {
    const NAME: &str = "site-operator";
    const LISTS: &[&str] = &["/apis/example.com/v1/sites", "/api/v1/configmaps", "/api/v1/pods"];

    async fn install(admin: &Client) -> Result<Value> {
        admin.define("example.com", "Site", "Namespaced").await?;
        admin.define("kopf.dev", "ClusterKopfPeering", "Cluster").await?;
        // In kopf's own definition, the peers are in a `status` that is no subresource.
        let definition =
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusterkopfpeerings.kopf.dev";
        let mut versions = admin.read(definition).await?["spec"]["versions"].take();
        versions[0]["subresources"] = json!({});
        admin.merge(definition, json!({"spec": {"versions": versions}})).await?;
        let peering = json!({"apiVersion": "kopf.dev/v1", "kind": "ClusterKopfPeering", "metadata": {"name": "default"}});
        admin.create(peering).await?;
        Ok(json!([
            rule("kopf.dev", "clusterkopfpeerings", "list watch get patch"),
            rule("apiextensions.k8s.io", "customresourcedefinitions", "list watch"),
            rule("", "namespaces", "list watch"),
            rule("", "events", "create"),
            rule("example.com", "sites sites/status", "list watch patch"),
            rule("", "configmaps pods", "list watch create patch delete"),
        ]))
    }

    fn command_line() -> Vec<String> {
        OperatorFramework::Kopf.command_line()
    }

    fn command(pod: &Pod) -> Command {
        OperatorFramework::Kopf.command(pod)
    }

    fn application(metadata: Value, version: usize) -> Vec<Value> {
        let page = |number| (format!("page-{number}"), json!(format!("version {version}")));
        let spec = json!({"pages": Value::from_iter((0..replicas(version)).map(page))});
        vec![json!({"apiVersion": "example.com/v1", "kind": "Site", "metadata": metadata, "spec": spec})]
    }

    fn is_settled(object: &Value) -> bool {
        match text(&object["kind"]) {
            "Site" => is_observed(object),
            "Pod" => false,
            _ => true,
        }
    }
}

pub struct JavaOperatorSdk;

impl OperatorUnderTest for JavaOperatorSdk {
    const NAME: &str = "database-operator";
    const LISTS: &[&str] =
        &["/apis/example.com/v1/databases", "/apis/apps/v1/statefulsets", "/api/v1/configmaps"];

    async fn install(admin: &Client) -> Result<Value> {
        admin.define("example.com", "Database", "Namespaced").await?;
        let all = "get list watch create update patch delete";
        Ok(json!([
            rule("coordination.k8s.io", "leases", "get create update patch"),
            rule("example.com", "databases databases/status", "get list watch update patch"),
            rule("apps", "statefulsets", all),
            rule("", "configmaps", all),
        ]))
    }

    fn command_line() -> Vec<String> {
        OperatorFramework::JavaOperatorSdk.command_line()
    }

    fn command(pod: &Pod) -> Command {
        OperatorFramework::JavaOperatorSdk.command(pod)
    }

    fn application(metadata: Value, version: usize) -> Vec<Value> {
        let mut spec = json!({"image": image(version), "replicas": replicas(version)});
        if version < 3 {
            spec["settings"] = json!({"version": version.to_string()});
        }
        vec![json!({"apiVersion": "example.com/v1", "kind": "Database", "metadata": metadata, "spec": spec})]
    }

    fn is_settled(object: &Value) -> bool {
        object["kind"] != "Database" || is_observed(object)
    }
}

fn image(version: usize) -> String {
    format!("application:{version}")
}

fn replicas(version: usize) -> usize {
    match version {
        1 => 2,
        2 => 3,
        _ => 1,
    }
}

fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"] == object["metadata"]["generation"]
}

/// A rule of a ClusterRole, from lists of words.
pub fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let list = |words: &str| Value::from_iter(words.split(' '));
    json!({"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)})
}
