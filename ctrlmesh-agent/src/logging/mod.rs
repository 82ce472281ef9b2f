//! The structured log. No query or body is ever a field of it, nor any header but `Audit-ID`.

pub mod verbosity;

use std::cell::RefCell;
use std::fmt;

use serde_json::json;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

pub use self::verbosity::ACCESS;
use self::verbosity::{Verbosity, VerbosityFilter};

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum LogFormat {
    /// One JSON object a line.
    #[default]
    Json,
    /// For people.
    Text,
}

/// Sends the agent's log to standard error.
pub fn init(level: Level, format: LogFormat, access_log: bool) {
    let ours = VerbosityFilter::new(Verbosity { level, access_log });
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let log = match format {
        LogFormat::Json => {
            log.json().flatten_event(true).map_event_format(|it| WithPodName(it, format)).boxed()
        }
        LogFormat::Text => log.map_event_format(|it| WithPodName(it, format)).boxed(),
    };
    tracing_subscriber::registry().with(log).with(ours).init();
}

thread_local! {
    static POD: RefCell<Option<(String, String)>> = const { RefCell::new(None) };
}

/// Names a pod in each line that this thread logs during `work`.
///
/// A span would do the same. But the registry keeps a few bytes for ever for each span and thread that it has had at
/// once, and those would keep a page each from being returned.
pub fn with_pod<T>(namespace: &str, pod: &str, work: impl FnOnce() -> T) -> T {
    let outer = POD.replace(Some((namespace.to_owned(), pod.to_owned())));
    let done = work();
    POD.set(outer);
    done
}

/// A log format that adds to each line the pod that [`with_pod`] has named.
struct WithPodName<F>(F, LogFormat);

impl<S, N, F> FormatEvent<S, N> for WithPodName<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let Ok(Some((namespace, pod))) = POD.try_with(|pod| pod.borrow().clone()) else {
            return self.0.format_event(context, out, event);
        };
        let mut line = String::new();
        self.0.format_event(context, Writer::new(&mut line), event)?;
        match (self.1, line.strip_suffix("}\n")) {
            (LogFormat::Json, Some(open)) => {
                writeln!(
                    out,
                    "{open},\"span\":{}}}",
                    json!({"namespace": namespace, "pod": pod, "name": "pod"})
                )
            }
            _ => writeln!(out, "{} pod={namespace}/{pod}", line.trim_end()),
        }
    }
}
