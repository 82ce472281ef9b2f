//! `examples/multi-cluster` on a real node: the example operator drives its own cluster and three more.
//!
//! Needs: node, older-apiserver, ctrlmesh:dev, widget-operator:v1

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ctrlmesh_tests::sandbox::{self, CHECKOUT};
use ctrlmesh_tests::{
    AgentMode, Backend, Cluster, GATEWAY, Node, Result, Value, eventually, in_each_setup, json, progress,
};

in_each_setup!(one_operator_drives_three_members);

const HOME: &str = "widget-system";
/// A namespace of each shard, and that shard's pod.
const OWNERS: [(&str, &str); 2] = [("default", "widget-operator-0"), ("kube-system", "widget-operator-1")];
/// As in the example's policy.
const BURST: usize = 300;
const SAMPLES: usize = 60;

async fn one_operator_drives_three_members(mode: AgentMode, backend: Backend) -> Result<()> {
    Node::run(async |node| {
        let (east, west, south) = tokio::try_join!(Cluster::start(), Cluster::builder().older().start(), Cluster::start())?;
        let _gateway = node.cluster().gateway_to(&south).await?;
        node.install_chart_for(mode, backend).await?;
        node.let_pods_out().await?;
        let users = install(node, [&east, &west, &south]).await?;

        let all = [node.cluster(), &east, &west, &south];
        for (cluster, user) in all.into_iter().zip(&users) {
            for (namespace, pod) in OWNERS {
                assert_eq!(edit(cluster, namespace).await?.0, pod);
            }
            // Two pods that both saw a Widget would take turns to sign it.
            let writes = eventually("the writes are audited", || async {
                Some(cluster.audit("/widgets/timed/status")?).filter(|it| it.len() >= 2).context("not yet")
            });
            let writes = writes.await?;
            let is_theirs = |it: &Value| it["user"]["username"].as_str().is_some_and(|it| it.starts_with(user));
            assert!(writes.len() == 2 && writes.iter().all(is_theirs), "{user}: {writes:?}");
        }
        let versions = [("west", west.minor_version()), ("east", east.minor_version()), ("south", south.minor_version())];
        assert!(versions[0].1 < versions[1].1);
        for (name, minor) in versions {
            status_shows(node, &format!("{name} yes v1.{minor}.")).await?;
        }

        let before = latencies([node.cluster(), &west, &south]).await?;
        east.black_hole().await?;
        east.kill_apiserver()?;
        let after = latencies([node.cluster(), &west, &south]).await?;
        progress(format_args!("{mode:?}, {}: edit to status, median in home, west and south: {before:.1?}; with east stopped {after:.1?}", backend.flag()));
        // A wait on the dead cluster would add a timeout of seconds.
        assert!(before.iter().zip(&after).all(|(before, after)| *after < *before * 2 + Duration::from_millis(50)));
        status_shows(node, "east no ").await?;
        east.heal().await?;
        east.start_apiserver().await?;
        edit(&east, "default").await?;

        for (name, cluster) in [("east", &east), ("west", &west), ("south", &south)] {
            trip(node, name, cluster).await?;
        }
        edit(node.cluster(), "kube-system").await.map(drop)
    })
    .await
}

/// `east` has a token, `west` a client certificate and a DNS name, and `south` is behind the gateway. Returns how the
/// name of the operator's user starts in its own cluster and in those.
async fn install(node: &Node, members @ [east, west, _]: [&Cluster; 3]) -> Result<[String; 4]> {
    let definition: Value = serde_saphyr::from_str(&fs::read_to_string(format!(
        "{CHECKOUT}/examples/operator/deploy/crd.yaml"
    ))?)?;
    for cluster in members.into_iter().chain([node.cluster()]) {
        cluster.admin().create(definition.clone()).await?;
        eventually("Widgets are served", || async {
            cluster.admin().read("/apis/example.com/v1/widgets").await
        })
        .await?;
    }
    let ((token, account), identity) =
        (east.member_token().await?, west.client_certificate("west-operator")?);
    let [certificate, key] = [identity.certificate, identity.key].map(|it| BASE64_STANDARD.encode(it));
    let own_token = json!({"tokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token"});
    let files = json!({
        "east": east.kubeconfig("default", &format!("https://{}", east.address()), &json!({"token": token})),
        "west": west.kubeconfig("default", "https://api.member.test", &json!({"client-certificate-data": certificate, "client-key-data": key})),
        "south": node.cluster().kubeconfig("default", &format!("https://10.64.0.1{GATEWAY}/south/proxy"), &own_token),
    });
    let rights = "kubectl apply -f examples/operator/deploy/rbac.yaml -f examples/multi-cluster/policy.yaml
        kubectl create clusterrole proxy --dry-run=client -o json --verb='*' --resource=pods |
            sed 's|\"pods\"|\"clusters/proxy\"|; s|\"\"|\"cluster.karmada.io\"|' | kubectl create -f -
        kubectl create clusterrolebinding proxy --clusterrole=proxy --serviceaccount=widget-system:widget-operator";
    node.shell(rights).await?;
    let metadata = json!({"namespace": HOME, "name": "members"});
    node.admin()
        .create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files}))
        .await?;
    // The node has no DNS.
    let aliases = json!({"hostAliases": [{"ip": west.address().ip(), "hostnames": ["api.member.test"]}]});
    let patch = json!({"spec": {"template": {"spec": aliases}}});
    node.shell(&format!("kubectl patch --local -f examples/multi-cluster/operator.yaml -o yaml -p '{patch}' | kubectl apply -f -")).await?;
    node.ready_pods(HOME, "app=widget-operator", 2).await?;
    let own = format!("system:serviceaccount:{HOME}:widget-operator");
    Ok([own, account, "west-operator".to_owned(), "system:serviceaccount:default:member-".to_owned()])
}

fn widget(namespace: &str, name: &str) -> Value {
    let (metadata, spec) =
        (json!({"namespace": namespace, "name": name}), json!({"message": sandbox::unique("edit")}));
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec})
}

/// Changes a Widget, and returns which pod reconciled that and how long it took.
async fn edit(cluster: &Cluster, namespace: &str) -> Result<(Value, Duration)> {
    let (admin, start) = (cluster.admin().connect().await?, Instant::now());
    let metadata = admin.apply(widget(namespace, "timed")).await?["metadata"].take();
    let version = metadata["resourceVersion"].as_str().unwrap_or_default();
    let path =
        format!("/apis/example.com/v1/namespaces/{namespace}/widgets?watch=1&resourceVersion={version}");
    let mut watch = admin.get(path).stream().await?;
    loop {
        let mut widget = watch.event().await?.context("the watch has ended")?["object"].take();
        if widget["metadata"]["name"] == "timed"
            && widget["status"]["observedGeneration"] == metadata["generation"]
        {
            return Ok((widget["status"]["reconciledBy"].take(), start.elapsed()));
        }
    }
}

async fn latencies(clusters: [&Cluster; 3]) -> Result<[Duration; 3]> {
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..SAMPLES {
        for (cluster, samples) in clusters.iter().zip(&mut samples) {
            samples.push(edit(cluster, "default").await?.1);
        }
    }
    Ok(samples.map(|mut it| *it.select_nth_unstable(SAMPLES / 2).1))
}

/// The second shard has made one write there. Its breaker for this cluster takes the rest of a burst, whatever those of
/// the other clusters have taken, and the first shard goes on.
async fn trip(node: &Node, name: &str, cluster: &Cluster) -> Result<()> {
    let admin = cluster.admin().connect().await?;
    for number in 0..BURST + 10 {
        admin.create(widget("kube-system", &format!("flood-{number}"))).await?;
    }
    status_shows(node, &format!("members/updates@{name}")).await?;
    eventually("the apiserver has had one burst of writes", || async {
        let mut writes = cluster.audit("/namespaces/kube-system/widgets/")?;
        // Before a breaker opens, a dry run shows that the write would succeed.
        writes.retain(|it| it["verb"] == "update" && !it["requestURI"].to_string().contains("dryRun=All"));
        ensure!(writes.len() == BURST, "it has had {}", writes.len());
        Ok(())
    })
    .await?;
    edit(cluster, "default").await.map(drop)
}

async fn status_shows(node: &Node, expected: &str) -> Result<()> {
    eventually(&format!("`ctrlmesh status` shows {expected:?}"), || async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let shown = node.shell("ctrlmesh status -n widget-system | tr -s ' '").await?;
        ensure!(shown.contains(expected), "{shown}");
        Ok(())
    })
    .await
}
