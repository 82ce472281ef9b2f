//! The labeller's part of the command line.

use ctrlmesh_control::label::LabellingProgressByResource;
use ctrlmesh_wire::group_resource::GroupResource;

/// What the manager may label, and how fast.
#[derive(Clone, Debug, clap::Args)]
pub struct LabellerOptions {
    /// The resources that a ShardingConfig with `filter: Labels` may have labelled, as in pods,deployments.apps
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "no_webhooks")]
    pub label_resources: Vec<GroupResource>,
    /// How many existing objects to label in a second
    #[arg(long, value_name = "COUNT", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub label_rate: u32,
}

impl LabellerOptions {
    /// Returns the progress to assume until the stored state has been read: unknown, for each resource.
    pub fn unknown_progress(&self) -> LabellingProgressByResource {
        self.label_resources.iter().map(|resource| (resource.clone(), None)).collect()
    }
}
