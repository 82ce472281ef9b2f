//! Passes over the objects of one resource, a page at a time and at a set pace.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ctrlmesh_control::label::{Goal, Pass, Progress, Stage};
use ctrlmesh_wire::group_resource::GroupResource;
use futures_util::{StreamExt, stream};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::discovery::{self, Scope};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Settings;
use crate::controller::{MANAGER, explain};

/// Between passes over a complete resource. They label what was written while the webhook did not answer.
const AUDIT_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const RETRY_DELAY: SignedDuration = SignedDuration::from_secs(5);
const MAX_PAGE: u32 = 500;
/// A page is kept to this many seconds of writes.
const PAGE_SECONDS: u32 = 10;
const CONCURRENT_WRITES: usize = 8;

pub struct Sweep {
    stage: Stage,
    state: State,
    written: u64,
    error: Option<String>,
}

enum State {
    Resting { until: Timestamp, last: Option<Pass> },
    Walking(Walk),
}

struct Walk {
    pass: Pass,
    /// `None` if the objects are out of reach: the resource has gone, or the manager may no longer label it.
    kind: Option<ApiResource>,
    next_page: Option<String>,
    /// The first object that could not be written.
    failure: Option<String>,
}

impl Sweep {
    /// A new leader looks at once, since there may have been none for a while.
    pub fn new(stage: Stage, is_seen_through: bool) -> Self {
        let until =
            if is_seen_through && stage.ripe_at().is_none() { after(AUDIT_INTERVAL) } else { Timestamp::MIN };
        Self { stage, state: State::Resting { until, last: None }, written: 0, error: None }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn progress(&self) -> Progress {
        let error = self.error.clone();
        match self.stage {
            Stage::Complete { since } => Progress { since: Some(since), written: 0, error },
            _ => Progress { since: None, written: self.written, error },
        }
    }

    /// The last pass, if it came to its end and no other has begun.
    pub fn finished(&self) -> Option<&Pass> {
        if let State::Resting { last, .. } = &self.state { last.as_ref() } else { None }
    }

    pub fn is_due(&self) -> bool {
        !matches!(self.state, State::Resting { until, .. } if until > Timestamp::now())
    }

    /// Sees to one page.
    pub async fn step(&mut self, client: &Client, resource: &GroupResource, settings: &Settings) {
        let resting = State::Resting { until: after(RETRY_DELAY), last: None };
        let state = std::mem::replace(&mut self.state, resting);
        let stepped = async {
            let mut walk = match state {
                State::Walking(walk) => walk,
                State::Resting { .. } => Walk::begin(client, resource, self.stage, settings).await?,
            };
            self.written += walk.page(client, settings.label_rate).await?;
            anyhow::Ok(walk)
        };
        match stepped.await {
            Ok(walk) if walk.next_page.is_some() => {
                self.error = walk.failure.clone().or(self.error.take());
                self.state = State::Walking(walk);
            }
            Ok(Walk { pass, failure, .. }) => {
                info!(%resource, seen = pass.seen, amiss = pass.amiss, failure, "passed over the labels");
                self.state = State::Resting { until: next_after(&pass, failure.is_some()), last: Some(pass) };
                self.error = failure;
            }
            Err(error) => {
                self.error = Some(format!("{error:#}"));
                warn!(%resource, error = self.error, "cannot pass over the labels; will retry");
            }
        }
    }
}

fn next_after(pass: &Pass, has_failed: bool) -> Timestamp {
    // An object that cannot be written must not keep the apiserver listing without end.
    let rest =
        Timestamp::now().duration_since(pass.began).saturating_mul(10).clamp(RETRY_DELAY, AUDIT_INTERVAL);
    match pass.stage.ripe_at() {
        _ if has_failed => after(rest),
        None => after(AUDIT_INTERVAL),
        Some(ripe) => ripe.max(after(SignedDuration::from_secs(1))),
    }
}

fn after(delay: SignedDuration) -> Timestamp {
    Timestamp::now().checked_add(delay).unwrap_or(Timestamp::MAX)
}

impl Walk {
    async fn begin(
        client: &Client,
        resource: &GroupResource,
        stage: Stage,
        settings: &Settings,
    ) -> Result<Self> {
        let pass = Pass { stage, began: Timestamp::now(), seen: 0, amiss: 0, version: 0 };
        let mut walk = Self { pass, kind: None, next_page: None, failure: None };
        if !settings.label_resources.contains(resource) {
            return Ok(walk);
        }
        let served = match discovery::group(client, &resource.group).await {
            Ok(group) => group.resources_by_stability(),
            Err(kube::Error::Discovery(_)) => Vec::new(),
            Err(error) => return Err(explain(error).context("cannot discover it")),
        };
        let found = served.into_iter().find(|(it, _)| it.plural == resource.plural);
        if stage.goal() == Goal::Labelled {
            let (_, capabilities) = found.as_ref().context("the cluster has no such resource")?;
            ensure!(capabilities.scope == Scope::Namespaced, "only a namespaced resource can be labelled");
        }
        walk.kind = found.filter(|(_, it)| it.scope == Scope::Namespaced).map(|(kind, _)| kind);
        Ok(walk)
    }

    /// Returns how many objects it has written.
    async fn page(&mut self, client: &Client, rate: u32) -> Result<u64> {
        let Some(kind) = &self.kind else { return Ok(0) };
        let params = ListParams {
            limit: Some(MAX_PAGE.min(rate * PAGE_SECONDS)),
            continue_token: self.next_page.take(),
            ..ListParams::default()
        };
        let page = match Api::<DynamicObject>::all_with(client.clone(), kind).list_metadata(&params).await {
            Ok(page) => page,
            // The list's version has been compacted. To go on from the present is as good, since right labels stay right.
            Err(kube::Error::Api(ref status))
                if let Some(token) = status.metadata.as_ref().and_then(|it| it.continue_.as_ref()) =>
            {
                self.next_page = Some(token.clone());
                return Ok(0);
            }
            Err(error) => return Err(explain(error).context("cannot list it")),
        };
        let version = page.metadata.resource_version.and_then(|it| it.parse().ok());
        self.pass.version = version.context("its resourceVersions are no numbers")?;
        self.pass.seen += page.items.len() as u64;
        self.next_page = page.metadata.continue_.filter(|token| !token.is_empty());

        let goal = self.pass.stage.goal();
        let patches = page.items.iter().filter_map(|object| {
            let namespace = object.namespace()?;
            goal.patch(&namespace, object.labels()).map(|patch| (namespace, object.name_any(), patch))
        });
        let paced = stream::iter(patches).then(async |patch| {
            sleep(Duration::from_secs(1) / rate).await;
            patch
        });
        let writes = paced.map(|(namespace, name, patch)| write(client, kind, namespace, name, patch));
        let results: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
        self.pass.amiss += results.len() as u64;
        let first = results.iter().find_map(|result| result.as_ref().err());
        self.failure = self.failure.take().or(first.map(|error| format!("{error:#}")));
        Ok(results.iter().flatten().count() as u64)
    }
}

async fn write(
    client: &Client,
    kind: &ApiResource,
    namespace: String,
    name: String,
    patch: Value,
) -> Result<()> {
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, kind);
    let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
    match api.patch_metadata(&name, &params, &Patch::Merge(patch)).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        Err(error) => Err(explain(error).context(format!("cannot write {namespace}/{name}"))),
    }
}
