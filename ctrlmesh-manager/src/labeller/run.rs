//! The labeller's loop: it stores each resource's stage with the webhooks, then sweeps one page of each.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ctrlmesh_control::label::{
    CONFIGURATION, LabellingProgress, LabellingProgressByResource, LabellingStage, LabellingState,
};
use ctrlmesh_wire::group_resource::GroupResource;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{Api, Client};
use tokio::time::sleep;
use tracing::{info, warn};

use super::options::LabellerOptions;
use super::sweep::LabelSweep;
use crate::apiserver::{
    concise_error, injector_client_config, is_forbidden_or_not_found, post_params, webhook_configuration,
};
use crate::clock;

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Labels and unlabels the objects of the resources in `--label-resources`.
pub struct Labeller<'a> {
    client: Client,
    options: &'a LabellerOptions,
    /// One sweep for each resource in the stored state.
    sweeps: BTreeMap<GroupResource, LabelSweep>,
}

impl<'a> Labeller<'a> {
    /// Makes a labeller that has yet to read the stored state.
    pub fn new(client: Client, options: &'a LabellerOptions) -> Self {
        Self { client, options, sweeps: BTreeMap::new() }
    }

    /// Runs for ever. `is_wanted` says whether some ShardingConfig asks for a resource, and `report` takes
    /// the progress.
    pub async fn run(
        mut self,
        is_wanted: impl Fn(&GroupResource) -> bool,
        report: impl Fn(LabellingProgressByResource),
    ) -> Infallible {
        let allowed = &self.options.label_resources;
        if allowed.is_empty() {
            return std::future::pending().await;
        }
        loop {
            let wanted = allowed.iter().filter(|it| is_wanted(it)).cloned().collect();
            match self.store_state(&wanted).await {
                Ok(()) => report(self.for_each_resource(|it| {
                    self.sweeps.get(it).map(LabelSweep::progress).unwrap_or_default()
                })),
                Err(failure) => {
                    let error = format!("{failure:#}");
                    warn!(error, "cannot keep the labelling webhooks; will retry");
                    // Reporting an error makes agents stop filtering by label, which adds load. So a failure that
                    // may pass is not reported.
                    if is_forbidden_or_not_found(&failure) || failure.is::<MatchConditionsUnsupported>() {
                        report(self.for_each_resource(|_| LabellingProgress {
                            error: Some(error.clone()),
                            ..LabellingProgress::default()
                        }));
                    }
                    sleep(POLL_INTERVAL).await;
                    continue;
                }
            }
            let mut is_busy = false;
            for (resource, sweep) in self.sweeps.iter_mut().filter(|(_, sweep)| sweep.is_due()) {
                sweep.step(&self.client, resource, self.options).await;
                is_busy = true;
            }
            if !is_busy {
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    fn for_each_resource(
        &self,
        progress: impl Fn(&GroupResource) -> LabellingProgress,
    ) -> LabellingProgressByResource {
        self.options.label_resources.iter().map(|it| (it.clone(), Some(progress(it)))).collect()
    }

    /// Stores which resources are wanted and what the sweeps have found, with the webhooks that follow from that.
    /// A stage is acted on, or reported, only once it is stored.
    async fn store_state(&mut self, wanted: &BTreeSet<GroupResource>) -> Result<()> {
        let api = Api::<MutatingWebhookConfiguration>::all(self.client.clone());
        let stored = webhook_configuration(&self.client, CONFIGURATION).await?;
        let injector = injector_client_config(&self.client).await?;

        let now = clock::now();
        let mut state = LabellingState::read(&stored, now);
        state.want(wanted, now);
        for (resource, sweep) in &self.sweeps {
            sweep.finished().into_iter().for_each(|pass| state.finish(resource, pass));
        }
        if let Some(next) = state.write(&stored, &injector) {
            let replace = async |dry_run: bool| {
                let written = api
                    .replace(CONFIGURATION, &kube::api::PostParams { dry_run, ..post_params() }, &next)
                    .await;
                written.map_err(concise_error).with_context(|| format!("cannot write {CONFIGURATION}"))
            };
            // An apiserver that drops the conditions would need the manager for every write.
            let tried = replace(true).await?.webhooks.unwrap_or_default();
            ensure!(tried.iter().all(|it| it.match_conditions.is_some()), MatchConditionsUnsupported);
            replace(false).await?;
        }
        self.restart_sweeps(state.stages());
        Ok(())
    }

    /// Starts a new sweep for each resource whose stage has changed, and drops those that are done.
    fn restart_sweeps(&mut self, stages: &BTreeMap<GroupResource, LabellingStage>) {
        self.sweeps.retain(|resource, _| stages.contains_key(resource));
        for (resource, &stage) in stages {
            let before = self.sweeps.get(resource);
            if before.is_none_or(|sweep| sweep.stage() != stage) {
                info!(%resource, ?stage, "labelling");
                self.sweeps.insert(resource.clone(), LabelSweep::new(stage, before.is_some()));
            }
        }
    }
}

/// The error for an apiserver that drops a webhook's `matchConditions`.
#[derive(Debug)]
struct MatchConditionsUnsupported;

impl std::fmt::Display for MatchConditionsUnsupported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the apiserver has no matchConditions for webhooks; filter: Labels needs Kubernetes 1.28")
    }
}
