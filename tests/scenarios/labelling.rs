//! The chart's `labelling` values let its manager label the resources that they name, and no others.
//!
//! Needs: node, ctrlmesh:dev

use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::manifest::{config_map, limit, resource};
use ctrlmesh_tests::{Node, Result, Value, json};

const HOME: &str = "operators";
const CONFIG: &str = "/apis/ctrlmesh.kusionstack.io/v1alpha1/namespaces/operators/shardingconfigs/east";

fn is_labelled_for(reason: &str, config: &Value) -> bool {
    let mut conditions = config["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Labelled" && it["reason"] == reason)
}

#[tokio::test]
async fn old_and_new_objects_are_labelled_once_the_values_allow_it() -> Result<()> {
    Node::run(async |node| {
        let admin = node.admin();
        node.install_chart(&["manager.replicas=1"]).await?;
        node.cluster().ensure_namespace(HOME).await?;
        let old = admin.create(config_map("default", "old")).await?;
        let selector = json!({"matchLabels": {"app": "operator"}});
        let spec = json!({"filter": "Labels", "selector": selector, "limits": [limit(&["configmaps"], &["default"])]});
        let mut config = resource("ShardingConfig", "east", spec);
        config["metadata"]["namespace"] = HOME.into();
        admin.create(config).await?;
        node.until("labelling is not allowed", CONFIG, |it| is_labelled_for("NotAllowed", it)).await?;

        node.install_chart(&["manager.replicas=1", "labelling.resources={configmaps}", "labelling.rate=20"]).await?;
        node.until("the labels are right", CONFIG, |it| is_labelled_for("AsExpected", it)).await?;
        for object in [admin.read_again(&old).await?, admin.create(config_map("default", "new")).await?] {
            assert_eq!(object["metadata"]["labels"][keys::NAMESPACE], "default", "{object}");
        }
        Ok(())
    })
    .await
}
