//! Shows and changes what is logged about a pod, for `ctrlmesh log-level`.

use std::time::Duration;

use ctrlmesh_api::resource::GoDuration;
use ctrlmesh_wire::request::QueryString;
use serde_json::json;
use tracing::Level;

use crate::logging::verbosity::{self, Verbosity};

/// A change always ends, so that one which is forgotten does not fill a node's disk.
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

/// Makes the change that the query of a PUT asks for. Returns what is logged now as JSON, or what is wrong with the query.
pub fn answer(change: Option<&str>) -> Result<String, String> {
    if let Some(query) = change {
        let (wanted, duration) = parse(&QueryString::new(query), verbosity::configured())?;
        verbosity::raise(wanted, duration);
    }
    let (Verbosity { level, access_log }, left) = verbosity::current();
    let seconds_left = left.map(|it| it.as_secs_f64().ceil() as u64);
    let state =
        json!({"level": level.as_str().to_lowercase(), "accessLog": access_log, "secondsLeft": seconds_left});
    Ok(state.to_string())
}

/// The operator can call this port too, so nothing may be taken out of the log that was `configured`.
fn parse(query: &QueryString<'_>, configured: Verbosity) -> Result<(Verbosity, Duration), String> {
    let level = query.first("level").map_or(Some(configured.level), |it| it.parse().ok());
    let level = level.filter(|it| *it <= Level::DEBUG).ok_or("level must be error, warn, info or debug")?;
    if level < configured.level {
        let least = configured.level.as_str().to_lowercase();
        return Err(format!("the agent was started at level {least}, and logs no less while it runs"));
    }
    let access_log = query.first("accessLog").map_or(Ok(false), |it| it.parse());
    let access_log: bool = access_log.map_err(|_| "accessLog must be true or false")?;
    let duration = query.first("for").and_then(|it| it.parse::<GoDuration>().ok()).map(|it| it.get());
    let duration =
        duration.filter(|it| *it <= MAX_DURATION).ok_or("give a duration of up to 24h, as in 15m")?;
    Ok((Verbosity { level, access_log: access_log || configured.access_log }, duration))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_can_only_add_to_the_log_and_only_for_a_while() {
        let configured = Verbosity { level: Level::INFO, access_log: true };
        let parsed = |query| parse(&QueryString::new(query), configured);
        assert_eq!(
            parsed("level=debug&accessLog=false&for=1m"),
            Ok((Verbosity { level: Level::DEBUG, access_log: true }, Duration::from_secs(60)))
        );
        for bad in
            ["level=warn&for=1m", "level=trace&for=1m", "level=x&for=1m", "accessLog=1&for=1m", "for=25h", ""]
        {
            assert!(parsed(bad).is_err(), "{bad}");
        }
    }
}
