//! What the leader does for `filter: Labels`: it keeps the labelling webhooks, and walks through the objects.
//!
//! The decisions are in [`ctrlmesh_control::label`]. Between any two pages it reads the ledger again, so a change
//! of mind never waits for a long backfill.

mod sweep;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ctrlmesh_control::label::{CONFIGURATION, Labelling, Ledger, Progress, Stage};
use ctrlmesh_wire::group_resource::GroupResource;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use tokio::time::sleep;
use tracing::{info, warn};

use self::sweep::Sweep;
use crate::controller::{explain, is_denied, post};

/// The MutatingWebhookConfiguration that shows how the apiserver reaches the manager, and what it trusts.
const INJECTOR: &str = "ctrlmesh";
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// What the manager may label, and how fast.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The resources that a ShardingConfig with `filter: Labels` may have labelled, as in pods,deployments.apps
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "no_webhooks")]
    pub label_resources: Vec<GroupResource>,
    /// How many existing objects to label in a second
    #[arg(long, value_name = "COUNT", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub label_rate: u32,
}

pub struct Labeller<'a> {
    client: Client,
    settings: &'a Settings,
    /// One for each resource in the stored ledger.
    sweeps: BTreeMap<GroupResource, Sweep>,
}

impl Settings {
    /// What is known before the ledger has been read.
    pub fn unknown(&self) -> Labelling {
        self.label_resources.iter().map(|resource| (resource.clone(), None)).collect()
    }
}

impl<'a> Labeller<'a> {
    pub fn new(client: Client, settings: &'a Settings) -> Self {
        Self { client, settings, sweeps: BTreeMap::new() }
    }

    /// `is_wanted` says whether some ShardingConfig asks for a resource, and `report` takes the progress.
    pub async fn run(
        mut self,
        is_wanted: impl Fn(&GroupResource) -> bool,
        report: impl Fn(Labelling),
    ) -> Infallible {
        let allowed = &self.settings.label_resources;
        if allowed.is_empty() {
            return std::future::pending().await;
        }
        loop {
            let wanted = allowed.iter().filter(|it| is_wanted(it)).cloned().collect();
            match self.keep_ledger(&wanted).await {
                Ok(()) => {
                    report(self.each(|it| self.sweeps.get(it).map(Sweep::progress).unwrap_or_default()))
                }
                Err(failure) => {
                    let error = format!("{failure:#}");
                    warn!(error, "cannot keep the labelling webhooks; will retry");
                    // An apiserver that is merely in trouble is not helped by agents that stop narrowing.
                    if is_denied(&failure) || failure.is::<Unsupported>() {
                        report(self.each(|_| Progress { error: Some(error.clone()), ..Progress::default() }));
                    }
                    sleep(POLL_INTERVAL).await;
                    continue;
                }
            }
            let mut is_busy = false;
            for (resource, sweep) in self.sweeps.iter_mut().filter(|(_, sweep)| sweep.is_due()) {
                sweep.step(&self.client, resource, self.settings).await;
                is_busy = true;
            }
            if !is_busy {
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    fn each(&self, progress: impl Fn(&GroupResource) -> Progress) -> Labelling {
        self.settings.label_resources.iter().map(|it| (it.clone(), Some(progress(it)))).collect()
    }

    /// Stores what is wanted and what the sweeps have found. Only what is stored is acted on, or reported.
    async fn keep_ledger(&mut self, wanted: &BTreeSet<GroupResource>) -> Result<()> {
        let api = Api::<MutatingWebhookConfiguration>::all(self.client.clone());
        let get = async |name: &str| {
            let what = || format!("cannot read MutatingWebhookConfiguration {name}, which the chart makes");
            api.get(name).await.map_err(explain).with_context(what)
        };
        let (stored, injector) = (get(CONFIGURATION).await?, get(INJECTOR).await?);
        let injector =
            injector.webhooks.into_iter().flatten().next().context("the injector has no webhook")?;

        let now = Timestamp::now();
        let mut ledger = Ledger::read(&stored, now);
        ledger.want(wanted, now);
        for (resource, sweep) in &self.sweeps {
            sweep.finished().into_iter().for_each(|pass| ledger.finish(resource, pass));
        }
        if let Some(next) = ledger.write(&stored, &injector.client_config) {
            let replace = async |dry_run: bool| {
                let written =
                    api.replace(CONFIGURATION, &kube::api::PostParams { dry_run, ..post() }, &next).await;
                written.map_err(explain).with_context(|| format!("cannot write {CONFIGURATION}"))
            };
            // An apiserver that drops the conditions would need the manager for every write.
            let tried = replace(true).await?.webhooks.unwrap_or_default();
            ensure!(tried.iter().all(|it| it.match_conditions.is_some()), Unsupported);
            replace(false).await?;
        }
        self.adopt(ledger.stages());
        Ok(())
    }

    fn adopt(&mut self, stages: &BTreeMap<GroupResource, Stage>) {
        self.sweeps.retain(|resource, _| stages.contains_key(resource));
        for (resource, &stage) in stages {
            let before = self.sweeps.get(resource);
            if before.is_none_or(|sweep| sweep.stage() != stage) {
                info!(%resource, ?stage, "labelling");
                self.sweeps.insert(resource.clone(), Sweep::new(stage, before.is_some()));
            }
        }
    }
}

#[derive(Debug)]
struct Unsupported;

impl std::fmt::Display for Unsupported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the apiserver has no matchConditions for webhooks; filter: Labels needs Kubernetes 1.28")
    }
}
