//! The structured log. No header, query or body is ever a field of it.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The target of the access log.
pub const ACCESS: &str = "access";

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum Format {
    /// One JSON object a line.
    #[default]
    Json,
    /// For people.
    Text,
}

pub fn init(level: Level, format: Format, access_log: bool) {
    // Libraries stay quiet at every level: their debug output can hold headers, and so tokens.
    let ours =
        Targets::new().with_target("ctrlmesh", level).with_target(ACCESS, access_log.then_some(Level::INFO));
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let log = match format {
        Format::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
        Format::Text => log.boxed(),
    };
    tracing_subscriber::registry().with(log).with(ours).init();
}
