//! What a rule that counts cascades and creates adds to the requests that it does not cover.

use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;
use ctrlmesh_tests::{Client, Cluster, Pod, json};

use crate::figures::{Measurements, MissedTargets, rounded};
use crate::replay::{self, RecordedReplies};
use crate::wire::Encoding;
use crate::{measured_pod, objects, policy};

/// How much dearer a request may measure before that counts as a cost of the rule.
const NOISE: f64 = 1.1;
const ROUNDS: usize = 9;
const REQUESTS: usize = 2_000;
const MAPS: &str = "/api/v1/namespaces/shop/configmaps";
const MAP: &str = "/api/v1/namespaces/shop/configmaps/settings";
const STATUS: &str = "/apis/apps/v1/namespaces/shop/statefulsets/db/status";
const EVENT: &str = "/api/v1/namespaces/shop/events/noted";

pub async fn run(disk: &Path, targets: &mut MissedTargets) -> Result<()> {
    let cluster = Cluster::start().await?;
    let body = Bytes::from(objects::settings("shop", "settings").to_string());
    let reply = |path: &str| ((path.to_owned(), Encoding::Json), body.clone());
    let server =
        replay::start(&cluster, RecordedReplies::from([MAPS, MAP, STATUS, EVENT].map(reply))).await?;
    let rule = json!({
        "name": "careful", "bucket": {"burst": 20, "limit": 5, "interval": "1m"},
        "resourceRules": [
            {"verbs": ["delete"], "apiGroups": [""], "resources": ["pods", "persistentvolumeclaims"]},
            {"verbs": ["delete"], "apiGroups": ["apps"], "resources": ["statefulsets"]},
            {"verbs": ["create"], "apiGroups": [""], "resources": ["pods"]},
        ],
    });
    let mut agents = Vec::new();
    for rules in [json!([]), json!([rule])] {
        let policy = policy::resource("CircuitBreaker", json!({"rateLimitings": rules})).to_string();
        let pod = measured_pod::start_under(policy, &cluster, server.address(), disk).await?;
        agents.push((pod.client()?.connect().await?, pod));
    }

    println!("| Request | CPU with no rule, µs | With the rule, µs | Ratio |\n|---|---|---|---|");
    for (what, method, path) in [
        ("Get a ConfigMap", "GET", MAP),
        ("Create a ConfigMap", "POST", MAPS),
        ("Update a ConfigMap", "PUT", MAP),
        ("Update a StatefulSet's status", "PUT", STATUS),
        ("Delete an Event", "DELETE", EVENT),
    ] {
        let body = if matches!(method, "POST" | "PUT") { body.clone() } else { Bytes::new() };
        let mut samples = [Measurements::default(), Measurements::default()];
        for _ in 0..ROUNDS {
            for ((client, pod), sample) in agents.iter().zip(&mut samples) {
                sample.add(cost(pod, client, (method, path), &body).await?);
            }
        }
        let [without, with] = samples;
        let ratio = with.median() / without.median();
        println!("| {what} | {without} | {with} | {} |", rounded(ratio));
        targets.at_most(&format!("The ratio for {what:?} under a rule that does not cover it"), ratio, NOISE);
    }
    Ok(())
}

/// The µs of the agent's CPU for one request.
async fn cost(pod: &Pod, client: &Client, (method, path): (&str, &str), body: &Bytes) -> Result<f64> {
    let requests = async {
        for _ in 0..REQUESTS {
            let reply = client.request(method, path).body("application/json", body.clone()).send().await?;
            ensure!(reply.status.is_success(), "{reply:?}");
        }
        Ok(())
    };
    Ok(measured_pod::cost(pod, requests).await?.0 * 1e6 / REQUESTS as f64)
}
