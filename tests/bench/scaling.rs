//! What ten times the objects, namespaces or rules do to the agent's CPU time for each unit of work.

use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;
use ctrlmesh_tests::{Client, Cluster, MockServer, Pod, json};

use crate::figures::{Measurements, MissedTargets, rounded};
use crate::replay::{self, RecordedReplies};
use crate::wire::Encoding;
use crate::{measured_pod, objects, policy};

/// How much dearer a unit may measure before that counts as worse than linear.
pub const NOISE: f64 = 1.25;
const ROUNDS: usize = 7;
const LIST: &str = "/api/v1/configmaps";
const OBJECT: &str = "/api/v1/namespaces/shop/configmaps/settings";

#[derive(Clone, Copy)]
struct LoadSize {
    objects: usize,
    /// The objects are spread over them, and the shard names half of them.
    namespaces: usize,
    rules: usize,
}

const BASE: LoadSize = LoadSize { objects: 20_000, namespaces: 1_000, rules: policy::RULES };

struct ScaledAgent {
    size: LoadSize,
    pod: Pod,
    client: Client,
    _server: MockServer,
}

pub async fn run(disk: &Path, targets: &mut MissedTargets) -> Result<()> {
    println!("| Ten times the | CPU for each | Before, µs | After, µs | Ratio |\n|---|---|---|---|---|");
    let cluster = Cluster::start().await?;
    let base = ScaledAgent::start(&cluster, BASE, disk).await?;
    for (what, size) in [
        (format!("{} objects", BASE.objects), LoadSize { objects: 10 * BASE.objects, ..BASE }),
        (format!("{} namespaces", BASE.namespaces), LoadSize { namespaces: 10 * BASE.namespaces, ..BASE }),
        (format!("{} rules", BASE.rules), LoadSize { rules: 10 * BASE.rules, ..BASE }),
    ] {
        let larger = ScaledAgent::start(&cluster, size, disk).await?;
        let by_request = size.rules != BASE.rules;
        let (mut before, mut after) = (Measurements::default(), Measurements::default());
        for _ in 0..ROUNDS {
            for (agent, sample) in [(&base, &mut before), (&larger, &mut after)] {
                sample.add(if by_request { agent.request().await? } else { agent.object().await? });
            }
        }
        let (unit, ratio) =
            (if by_request { "GET" } else { "object listed" }, after.median() / before.median());
        println!("| {what} | {unit} | {before} | {after} | {} |", rounded(ratio));
        targets.at_most(&format!("The ratio for ten times {what}"), ratio, NOISE);
    }
    Ok(())
}

impl ScaledAgent {
    async fn start(cluster: &Cluster, size: LoadSize, disk: &Path) -> Result<Self> {
        let namespace = |number: usize| format!("team-{:05}", number % size.namespaces);
        let object = |number| objects::settings(&namespace(number), &format!("settings-{number:06}"));
        let items: Vec<_> = (0..size.objects).map(object).collect();
        let list = json!({"apiVersion": "v1", "kind": "ConfigMapList", "metadata": {}, "items": items});
        let reply = |path: &str, body: String| ((path.to_owned(), Encoding::Json), Bytes::from(body));
        let replies =
            RecordedReplies::from([reply(LIST, list.to_string()), reply(OBJECT, object(0).to_string())]);
        let server = replay::start(cluster, replies).await?;

        let shard = policy::shard("namespace", (0..size.namespaces).step_by(2).map(namespace).collect());
        let pod = measured_pod::start_under(
            policy::with_rules(&shard, size.rules),
            cluster,
            server.address(),
            disk,
        )
        .await?;
        let client = pod.client()?.connect().await?;
        let kept = Encoding::Json.identities(&replay::capture(&client, LIST, Encoding::Json).await?)?.len();
        ensure!(kept == size.objects / 2, "the shard has {kept} of {} objects, not half", size.objects);
        Ok(Self { size, pod, client, _server: server })
    }

    /// The µs for each object of a filtered list.
    async fn object(&self) -> Result<f64> {
        let (seconds, _) =
            measured_pod::cost(&self.pod, replay::drain(&self.client, LIST, Encoding::Json)).await?;
        Ok(seconds * 1e6 / self.size.objects as f64)
    }

    /// The µs for a GET that one rule charges for.
    async fn request(&self) -> Result<f64> {
        const REQUESTS: usize = 2_000;
        let requests = async {
            for _ in 0..REQUESTS {
                replay::capture(&self.client, OBJECT, Encoding::Json).await?;
            }
            Ok(())
        };
        Ok(measured_pod::cost(&self.pod, requests).await?.0 * 1e6 / REQUESTS as f64)
    }
}
