//! Decides which lines are logged: those that the flags ask for, and for a while more about one pod.
//!
//! Each pod is served by a thread of its own, so a raised verbosity belongs to a thread. While no thread has one, a line
//! that is not logged costs what it would with a fixed level.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, Subscriber, warn};
use tracing_core::callsite::rebuild_interest_cache;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

/// The target of the access log.
pub const ACCESS: &str = "access";

/// What is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verbosity {
    pub level: Level,
    pub access_log: bool,
}

impl Verbosity {
    const MOST: Self = Self { level: Level::DEBUG, access_log: true };

    fn includes(self, line: &Metadata<'_>) -> bool {
        match line.target() {
            ACCESS => self.access_log,
            // Libraries stay quiet at every level: their debug output can hold headers, and so tokens.
            target => target.starts_with("ctrlmesh") && *line.level() <= self.level,
        }
    }
}

static CONFIGURED: OnceLock<Verbosity> = OnceLock::new();
/// How many threads have a [`RaisedVerbosity`].
static RAISED_THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static RAISED: RefCell<Option<RaisedVerbosity>> = const { RefCell::new(None) };
}

struct RaisedVerbosity {
    verbosity: Verbosity,
    until: Instant,
    _expiry: AbortOnDropHandle<()>,
}

impl Drop for RaisedVerbosity {
    fn drop(&mut self) {
        RAISED_THREADS.fetch_sub(1, SeqCst);
        rebuild_interest_cache();
    }
}

/// What the flags ask for.
pub fn configured() -> Verbosity {
    CONFIGURED.get().copied().unwrap_or(Verbosity { level: Level::INFO, access_log: false })
}

/// What this thread logs and, if that has been raised, for how much longer.
pub fn current() -> (Verbosity, Option<Duration>) {
    let raised = RAISED.try_with(|it| it.borrow().as_ref().map(|it| (it.verbosity, it.until)));
    match raised.ok().flatten() {
        Some((verbosity, until)) => (verbosity, Some(until.saturating_duration_since(Instant::now()))),
        None => (configured(), None),
    }
}

/// Gives this thread `verbosity` for `duration`, in place of any earlier change. Its runtime must have no other thread.
pub fn raise(verbosity: Verbosity, duration: Duration) {
    let until = Instant::now() + duration;
    let raised = (verbosity != configured()).then(|| {
        let expiry = tokio::spawn(async move {
            sleep_until(until).await;
            raise(configured(), Duration::ZERO);
        });
        RAISED_THREADS.fetch_add(1, SeqCst);
        RaisedVerbosity { verbosity, until, _expiry: AbortOnDropHandle::new(expiry) }
    });
    let seconds = raised.as_ref().map(|_| duration.as_secs());
    drop(RAISED.replace(raised));
    rebuild_interest_cache();
    warn!(log_level = %verbosity.level, access_log = verbosity.access_log, seconds, "the log level has changed");
}

/// Lets through the lines that the [`current`] verbosity includes.
pub struct VerbosityFilter(Verbosity);

impl VerbosityFilter {
    pub fn new(verbosity: Verbosity) -> Self {
        Self(*CONFIGURED.get_or_init(|| verbosity))
    }
}

impl<S: Subscriber> Layer<S> for VerbosityFilter {
    fn register_callsite(&self, line: &'static Metadata<'static>) -> Interest {
        if self.0.includes(line) {
            Interest::always()
        } else if RAISED_THREADS.load(SeqCst) > 0 && Verbosity::MOST.includes(line) {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, line: &Metadata<'_>, _: Context<'_, S>) -> bool {
        current().0.includes(line)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        let level = if RAISED_THREADS.load(SeqCst) > 0 { Level::DEBUG } else { Level::INFO };
        Some(level.max(self.0.level).into())
    }
}
