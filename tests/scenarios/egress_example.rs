//! `examples/egress` on a real node, with kubectl in curl's place and a host of the test's own as example.com.
//!
//! Needs: node, ctrlmesh:dev

use std::fs;

use anyhow::Context;
use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::sandbox::CHECKOUT;
use ctrlmesh_tests::{
    AgentMode, Backend, Node, OutsideHost, Result, TestAuthority, eventually, in_each_setup, json,
};

in_each_setup!(each_call_ends_as_the_example_says);

const NAMESPACE: &str = "callers";
const HOSTS: [&str; 2] = ["example.com", "example.org"];

async fn each_call_ends_as_the_example_says(mode: AgentMode, backend: Backend) -> Result<()> {
    Node::run(async |node| {
        let authority = TestAuthority::new()?;
        let host = OutsideHost::start(&authority.server(HOSTS)?).await?;
        node.install_chart_for(mode, backend).await?;
        node.client_namespace(NAMESPACE).await?;
        node.let_pods_out().await?;

        let example = fs::read(format!("{CHECKOUT}/examples/egress/egress.yaml"))?;
        let mut objects = ctrlmesh_wire::manifest::objects(&example).ok().context("the example is no YAML")?;
        let mut pod = objects.pop().context("it has no pod")?;
        pod["spec"] = Node::client_pod(NAMESPACE, "caller", "stay")["spec"].take();
        pod["spec"]["hostAliases"] = json!([{"ip": host.addresses().v4, "hostnames": HOSTS}]);
        pod["metadata"]["annotations"][keys::EGRESS_CA] = json!("/hosts/ca.crt");
        for (list, entry) in [
            ("/spec/volumes", json!({"name": "hosts", "configMap": {"name": "hosts"}})),
            ("/spec/containers/0/volumeMounts", json!({"name": "hosts", "mountPath": "/hosts"})),
        ] {
            pod.pointer_mut(list).and_then(|it| it.as_array_mut()).context(list)?.push(entry);
        }
        let ca = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hosts"}, "data": {"ca.crt": authority.pem()}});
        for mut object in objects.into_iter().chain([ca, pod]) {
            object["metadata"]["namespace"] = json!(NAMESPACE);
            eventually("it is admitted", || async { node.admin().create(object.clone()).await }).await?;
        }
        node.ready_pod(NAMESPACE, "caller").await?;

        for (server, call, expected) in [
            ("example.com", "get --raw /fine", "GET /fine"),
            ("example.com", "get --raw /broken", "ServiceUnavailable"),
            ("example.com", "delete --raw /", "Forbidden"),
            ("example.org", "get --raw /", "tls: access denied"),
        ] {
            let inner = format!("kubectl --server=https://{server} --token=none {call}");
            let said = node.shell(&format!("kubectl exec -n {NAMESPACE} caller -- {inner} 2>&1 || true")).await?;
            assert!(said.contains(expected), "{inner}: {said}");
        }
        let requests = host.take_requests();
        assert!(requests.iter().all(|it| it.starts_with("GET /") && !it.contains("broken")), "{requests:?}");
        Ok(())
    })
    .await
}
