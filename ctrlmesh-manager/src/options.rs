//! The manager's command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use ctrlmesh_api::resource::GoDuration;
use ctrlmesh_pod::inject::InjectionSettings;
use ctrlmesh_pod::installation::ADMIN_PORT;
use http::Uri;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::labeller::LabellerOptions;
use crate::webhook::{MAX_RENEWAL_PERIOD, WebhookServerConfig};

/// Injects ctrlmesh into pods, plans shards and keeps status, in all namespaces.
///
/// It uses its pod's ServiceAccount, or KUBECONFIG.
#[derive(Debug, Parser)]
#[command(name = "ctrlmesh-manager", version)]
pub struct ManagerOptions {
    /// The manager's own namespace, where its replicas elect a leader
    #[arg(long, env = "POD_NAMESPACE", value_parser = parse_namespace)]
    pub namespace: String,
    /// Run only the controllers: inject no pod and validate no resource
    #[arg(long)]
    pub no_webhooks: bool,
    /// How pods are injected: the chart's `injection` values, with `image`, as JSON
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = |text: &str| serde_json::from_str::<InjectionSettings>(text))]
    pub injection: InjectionSettings,
    /// Where to serve the webhooks
    #[arg(long, value_name = "PORT", default_value_t = 9443)]
    pub webhook_port: u16,
    /// Serve tls.crt and tls.key from here, as cert-manager provides them, and make no certificate
    #[arg(long, value_name = "DIR")]
    pub certificate_dir: Option<PathBuf>,
    /// How often to replace the certificate that the manager makes itself
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = parse_renewal)]
    pub certificate_renewal: GoDuration,
    /// Where to send the queries of rollouts' metrics, such as http://prometheus.monitoring:9090
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub prometheus_url: Option<Uri>,
    #[command(flatten)]
    pub labelling: LabellerOptions,
    /// Where to serve /readyz, /healthz and /metrics
    #[arg(long, value_name = "PORT", default_value_t = ADMIN_PORT)]
    pub admin_port: u16,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// How the log is written
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LogFormat {
    /// One JSON object a line
    Json,
    /// For people
    Text,
}

impl ManagerOptions {
    /// Returns the options that the webhook server needs.
    pub fn webhook_server(&self) -> WebhookServerConfig {
        WebhookServerConfig {
            port: self.webhook_port,
            namespace: self.namespace.clone(),
            injection: self.injection.clone(),
            certificate_dir: self.certificate_dir.clone(),
            certificate_renewal: self.certificate_renewal.get(),
        }
    }

    /// Sends the log to standard error, at the level and in the format that were asked for.
    pub fn start_logging(&self) {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        // A library's debug output can hold a token.
        lines
            .with_filter(Targets::new().with_target("ctrlmesh", self.log_level))
            .with_subscriber(tracing_subscriber::registry())
            .init();
    }
}

fn parse_renewal(text: &str) -> Result<GoDuration, String> {
    let period = text.parse::<GoDuration>().map_err(|error| error.to_string())?;
    // A shorter one could pass before a replica has looked at the Secret again.
    let is_in_range = period.get().as_secs() >= 15 && period.get() <= MAX_RENEWAL_PERIOD;
    if is_in_range { Ok(period) } else { Err(format!("use 15s to {}h", MAX_RENEWAL_PERIOD.as_secs() / 3600)) }
}

fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let is_plain =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && !text.contains(['@', '?']);
    text.parse()
        .ok()
        .filter(is_plain)
        .ok_or("write http://HOST:PORT or https://HOST:PORT, with no user or query")
}

fn parse_namespace(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if is_plain && (1..=63).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err("a namespace's name is 1 to 63 lower-case letters, digits and '-'")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_cannot_work_are_rejected() {
        let parses = |args: &str| {
            let args = format!("ctrlmesh-manager --namespace system {args}");
            ManagerOptions::try_parse_from(args.split_whitespace()).is_ok()
        };
        for (good, bad) in [
            ("--certificate-renewal 15s", "--certificate-renewal 14s"),
            ("--certificate-renewal 4320h", "--certificate-renewal 4321h"),
            ("--prometheus-url https://p.example", "--prometheus-url https://user:secret@p.example"),
            ("--prometheus-url http://p.example:9090", "--prometheus-url p.example:9090"),
            ("--label-rate 1", "--label-rate 0"),
            ("--label-resources pods", "--label-resources pods --no-webhooks"),
            (r#"--injection {"image":"a"}"#, r#"--injection {"imag":"a"}"#),
        ] {
            assert!(parses(good) && !parses(bad), "{good}, but not {bad}");
        }
    }
}
