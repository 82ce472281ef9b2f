//! `ctrlmesh explain`: prints what the policy in some files would do with one request.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Error, Result, bail};
use clap::{Args, ValueHint};
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::keys;
use ctrlmesh_inspect::explain::{
    ExplainResult, OutboundCallToExplain, PodGroupExplanation, RequestToExplain, ShardExplanation,
    ShardVisibility, explain, explain_outbound,
};
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::cluster::HOME;
use ctrlmesh_wire::selector::Labels;

use crate::output::{self, GOOD, OutputFormat, STRONG, WARNING};
use crate::{files, values};

/// Show which shard owns a request, which rule applies to it and why, and which faults strike it
///
/// This reads only the files: it needs no cluster, and does not know how full a bucket is.
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh explain -f policy.yaml delete pods -n shop
  ctrlmesh explain -f policies/ patch deploy/status web -n shop
  ctrlmesh explain -f policy.yaml list caches.example.com --pod db-0 --pod-labels app=db
  ctrlmesh explain -f policy.yaml delete pods -n shop --cluster east
  ctrlmesh explain -f policy.yaml create pods -n shop --controller ReplicaSet/web-7f --controller Deployment/web
  ctrlmesh explain -f policy.yaml POST https://lb.example.com/pools/web/drain")]
pub struct ExplainCommand {
    /// A policy file, or a folder of them; - is standard input. May be repeated
    #[arg(short, long, required = true, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    filename: Vec<PathBuf>,
    /// get, list, watch, create, update, patch, delete or deletecollection; with a URL, an HTTP method
    verb: String,
    /// As for kubectl: pods, pods/status or deploy/web; a custom resource as PLURAL.GROUP. Or the URL of an outside host
    resource: String,
    /// The object's name
    name: Option<String>,
    /// The object's namespace [default: all for a list or watch, else none]
    #[arg(short, long, value_parser = values::namespace)]
    namespace: Option<String>,
    /// The object's controller, for a root with by: Object. Repeat it for that one's controller, and so on
    #[arg(long, value_name = "KIND.GROUP/NAME")]
    controller: Vec<String>,
    /// The cluster that the request is for, as the policy names it
    #[arg(long, value_name = "NAME", default_value = HOME)]
    cluster: String,
    /// Answer for the operator's pod of this name, and not for every pod that the policy selects
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// Answer for a pod with these labels
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = values::labels)]
    pod_labels: Option<Labels>,
    /// Answer for a pod of this namespace [default: the policy's]
    #[arg(long, value_name = "NAMESPACE", value_parser = values::namespace)]
    pod_namespace: Option<String>,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
}

impl ExplainCommand {
    pub fn run(self) -> Result<ExitCode> {
        let is_outbound = self.resource.contains("://");
        let answer = if is_outbound { self.outbound() } else { self.request() }?;
        match self.output {
            OutputFormat::Json => output::print_json(&answer)?,
            OutputFormat::Text => output::print(&render(&answer, is_outbound))?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn request(&self) -> Result<ExplainResult> {
        let question = RequestToExplain::parse(
            &self.verb,
            &self.resource,
            self.name.as_deref(),
            self.namespace.as_deref(),
        );
        let question =
            question.and_then(|it| self.controller.iter().try_fold(it, |it, next| it.controlled_by(next)));
        let question = question.and_then(|it| it.in_cluster(&self.cluster)).map_err(Error::msg)?;
        let resources = files::resources(&self.filename)?;
        Ok(explain(&resources, &question, self.pod(&resources)?.as_ref())?)
    }

    fn outbound(&self) -> Result<ExplainResult> {
        if self.name.is_some()
            || self.namespace.is_some()
            || !self.controller.is_empty()
            || self.cluster != HOME
        {
            bail!("a call to a URL has no object, namespace or cluster; give only METHOD URL");
        }
        let question = OutboundCallToExplain::parse(&self.verb, &self.resource).map_err(Error::msg)?;
        let resources = files::resources(&self.filename)?;
        Ok(explain_outbound(&resources, &question, self.pod(&resources)?.as_ref())?)
    }

    fn pod(&self, resources: &PolicyResources) -> Result<Option<PodIdentity>> {
        if self.pod.is_none() && self.pod_labels.is_none() && self.pod_namespace.is_none() {
            return Ok(None);
        }
        let namespace = match (&self.pod_namespace, Vec::from_iter(resources.namespaces()).as_slice()) {
            (Some(given), _) => given.clone(),
            (None, []) => String::new(),
            (None, [only]) => (*only).to_owned(),
            (None, several) => {
                bail!("the policy is for {}; pick one with --pod-namespace", several.join(", "))
            }
        };
        let mut labels = self.pod_labels.clone().unwrap_or_default();
        if let Some(name) = &self.pod {
            labels.entry(keys::POD_NAME.to_owned()).or_insert_with(|| name.clone());
        }
        Ok(Some(PodIdentity { name: self.pod.clone().unwrap_or_default(), namespace, labels }))
    }
}

fn render(answer: &ExplainResult, is_outbound: bool) -> String {
    let mut lines = vec![format!("{STRONG}{}{STRONG:#}", answer.request)];
    lines.extend(answer.notes.iter().map(|note| format!("  {note}")));

    lines.extend((!is_outbound).then(|| format!("\n{STRONG}Shards{STRONG:#}")));
    let held = answer.shards.iter().filter(|it| it.holds != ShardVisibility::None).count();
    if answer.shards.is_empty() {
        lines.extend((!is_outbound).then(|| "  the policy has none".to_owned()));
    } else if held == 0 {
        lines.push(format!("  {WARNING}no shard owns it{WARNING:#}"));
    }
    lines.extend(answer.shards.iter().map(|it| shard(it, held == 1)));

    if answer.pod_groups.is_empty() {
        lines.push(format!("\n{STRONG}Rules{STRONG:#}\n  no CircuitBreaker rule applies"));
    }
    lines.extend(answer.pod_groups.iter().flat_map(pod_group));
    lines.join("\n") + "\n"
}

fn shard(ShardExplanation { holds, name, pods, effect, .. }: &ShardExplanation, is_alone: bool) -> String {
    let verdict = match holds {
        ShardVisibility::All if is_alone => "owns it",
        ShardVisibility::All => "sees it",
        ShardVisibility::Some => "sees a part",
        ShardVisibility::None => return format!("  {name} does not see it: {effect}"),
    };
    let pods = if pods.is_empty() { "every pod" } else { pods };
    format!("  {GOOD}{name} {verdict}{GOOD:#}: {effect}\n    pods: {pods}")
}

fn pod_group(PodGroupExplanation { pods, explanation, faults }: &PodGroupExplanation) -> Vec<String> {
    let mut lines = vec![format!("\n{STRONG}Rules for {pods}{STRONG:#}")];
    lines.extend(explanation.notes.iter().map(|note| format!("  {note}")));
    lines.extend(
        faults.iter().map(|it| format!("  {WARNING}{} strikes{WARNING:#}: it {}", it.fault, it.effect)),
    );
    for it in &explanation.rules {
        let rule = format!("{}/{}", it.breaker, it.rule);
        lines.push(if it.applies {
            format!("  {GOOD}{rule} applies{GOOD:#}: it {}", it.effect)
        } else {
            format!("  {rule} does not apply")
        });
        lines.push(format!("    why: {}", it.why));
    }
    lines
}
