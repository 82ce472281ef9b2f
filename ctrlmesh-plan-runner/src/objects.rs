//! Creates, keeps and deletes the objects of one plan. They are untyped, so that newer fields of a pod survive.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ctrlmesh_plan::shadow::{INJECTION_PROOF, PlanIdentity, deadline_patch, owner_job};
use futures_util::future::join_all;
use kube::Client;
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::Value;

use crate::error::{readable_error, status_code};

/// How often the owner's deadline is moved.
const RENEW_INTERVAL: Duration = Duration::from_secs(10);

/// The objects of one plan.
pub struct PlanObjects {
    client: Client,
    namespace: String,
    pub identity: PlanIdentity,
    started: Instant,
    pods: Vec<String>,
}

impl PlanObjects {
    /// Creates the Job that will own them.
    pub async fn start(client: &Client, namespace: &str, workload: &str) -> Result<Self> {
        let (client, namespace, identity) = (client.clone(), namespace.to_owned(), PlanIdentity::default());
        let mut objects = Self { client, namespace, identity, started: Instant::now(), pods: Vec::new() };
        let job = objects.create(&owner_job(workload)).await?;
        let [name, uid] =
            ["name", "uid"].map(|it| job["metadata"][it].as_str().unwrap_or_default().to_owned());
        objects.identity = PlanIdentity { name, uid };
        Ok(objects)
    }

    /// Creates a Job, a Pod, a ConfigMap or a Secret.
    pub async fn create(&mut self, object: &Value) -> Result<Value> {
        let kind = object["kind"].as_str().unwrap_or_default();
        if kind == "Pod" {
            self.pods.extend(object["metadata"]["name"].as_str().map(str::to_owned));
        }
        let request = self.collection(kind).create(&PostParams::default(), object.to_string().into())?;
        match self.client.request(request).await.map_err(readable_error) {
            Err(error) if error.to_string().contains(&format!("Not found: {INJECTION_PROOF:?}")) => {
                bail!(
                    "no shadow was started, because nothing injects the agent in namespace {}; install ctrlmesh's chart",
                    self.namespace
                )
            }
            created => created
                .with_context(|| format!("cannot create the plan's {kind} in namespace {}", self.namespace)),
        }
    }

    /// The pod `name`, or null if it has gone.
    pub async fn pod(&self, name: &str) -> Result<Value> {
        match self
            .client
            .request(self.collection("Pod").get(name, &GetParams::default())?)
            .await
            .map_err(readable_error)
        {
            Err(error) if status_code(&error) == Some(404) => Ok(Value::Null),
            read => read.with_context(|| format!("cannot read pod {name}")),
        }
    }

    /// Returns a future that keeps the objects for as long as it runs. It ends only if it may not.
    pub fn keep_alive(&self) -> impl Future<Output = anyhow::Error> + use<> {
        let (client, jobs, name, started) =
            (self.client.clone(), self.collection("Job"), self.identity.name.clone(), self.started);
        async move {
            loop {
                tokio::time::sleep(RENEW_INTERVAL).await;
                let renew = async {
                    let request = jobs.patch(
                        &name,
                        &PatchParams::default(),
                        &Patch::Merge(deadline_patch(started.elapsed())),
                    )?;
                    client.request::<Value>(request).await.map_err(readable_error)
                };
                // Any other failure may pass before the deadline does.
                if let Err(error) = renew.await
                    && matches!(status_code(&error), Some(403 | 404))
                {
                    return error.context(format!("cannot keep Job {name}, which owns the shadows"));
                }
            }
        }
    }

    /// Deletes the pods at once. Whatever this fails to delete goes with the Job.
    pub async fn delete_pods(&mut self) {
        let pods = std::mem::take(&mut self.pods);
        join_all(pods.iter().map(|pod| self.delete("Pod", pod))).await;
    }

    /// Deletes everything. If that fails, the Job's deadline does it.
    pub async fn delete_all(mut self) {
        self.delete_pods().await;
        self.delete("Job", &self.identity.name).await;
    }

    async fn delete(&self, kind: &str, name: &str) {
        if let Ok(request) = self.collection(kind).delete(name, &DeleteParams::background()) {
            let _ = self.client.request::<Value>(request).await;
        }
    }

    fn collection(&self, kind: &str) -> Request {
        let group = if kind == "Job" { "apis/batch" } else { "api" };
        Request::new(format!("/{group}/v1/namespaces/{}/{}s", self.namespace, kind.to_lowercase()))
    }
}
