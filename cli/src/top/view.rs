//! One screen of `ctrlmesh top`.

use std::collections::BTreeMap;

use anstyle::Style;
use ctrlmesh_api::resource::{BreakerState, RuleEnforcement};
use ctrlmesh_inspect::status::rule_title;
use ctrlmesh_policy::activity::AgentActivity;
use ctrlmesh_policy::breaker::RuleSnapshot;

use crate::output::{BAD, STRONG, WARNING, count};
use crate::table::TextTable;

/// How many rows of requests are shown.
const BUSIEST: usize = 12;
/// How many objects are shown.
const HOTTEST: usize = 8;

/// How many requests there have been for one verb and resource.
#[derive(Clone, Copy, Default)]
struct RequestRowCounts {
    all: u64,
    refused: u64,
    failed: u64,
}

/// Renders one screen. Rates are taken since `before`, or else since the agent started.
pub fn render(now: &AgentActivity, before: Option<&AgentActivity>) -> String {
    let shard = now.shard.as_ref().map_or("not sharded".to_owned(), |shard| format!("shard {shard}"));
    let watches = now.resources.iter().map(|it| it.open_watches).sum::<u64>();
    let (kept, dropped) = now.resources.iter().fold((0, 0), |sum, it| (sum.0 + it.kept, sum.1 + it.dropped));
    let title = format!(
        "{STRONG}{}/{}{STRONG:#}  {shard}, open watches: {watches}, {} kept and {dropped} dropped\n",
        now.namespace,
        now.pod,
        count(kept as usize, "object"),
    );
    // A restarted agent counts from zero.
    let before = before.filter(|before| before.uptime_seconds < now.uptime_seconds);
    let sections = [title, requests(now, before), rules(&now.rules), hottest(&now.rules)];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn request_counts(activity: &AgentActivity) -> BTreeMap<(&str, String), RequestRowCounts> {
    let mut request_counts = BTreeMap::<_, RequestRowCounts>::new();
    for it in &activity.requests {
        let resource = match (it.resource.as_str(), it.group.as_str()) {
            ("", _) => "(non-resource)".to_owned(),
            (resource, "") => resource.to_owned(),
            (resource, group) => format!("{resource}.{group}"),
        };
        let resource =
            it.cluster.other().map_or_else(|| resource.clone(), |cluster| format!("{resource}@{cluster}"));
        let counts = request_counts.entry((it.verb.as_str(), resource)).or_default();
        counts.all += it.count;
        match it.are_refused() {
            true => counts.refused += it.count,
            false if it.code >= 400 => counts.failed += it.count,
            false => {}
        }
    }
    request_counts
}

fn requests(now: &AgentActivity, before: Option<&AgentActivity>) -> String {
    let earlier = before.map(request_counts).unwrap_or_default();
    let seconds = now.uptime_seconds - before.map_or(0.0, |before| before.uptime_seconds);
    let recent = |key, counts: RequestRowCounts| {
        counts.all.saturating_sub(earlier.get(&key).map_or(0, |it: &RequestRowCounts| it.all))
    };
    let mut rows: Vec<_> = request_counts(now)
        .into_iter()
        .map(|(key, counts)| (recent(key.clone(), counts), key, counts))
        .collect();
    rows.sort_by_key(|(recent, _, counts)| std::cmp::Reverse((*recent, counts.all)));

    let left_out = left_out(rows.len(), BUSIEST, "row", "-o json has them all");
    let mut table = TextTable::new(["VERB", "RESOURCE", "PER-SECOND", "TOTAL", "REFUSED", "FAILED"]);
    for (recent, (verb, resource), counts) in rows.into_iter().take(BUSIEST) {
        let [all, refused, failed] = [counts.all, counts.refused, counts.failed].map(|it| it.to_string());
        let style = if counts.refused > 0 { WARNING } else { Style::new() };
        table.row(
            style,
            [verb.to_owned(), resource, format!("{:.1}", recent as f64 / seconds), all, refused, failed],
        );
    }
    format!("{table}{left_out}")
}

/// The line below a table that shows only the first `shown` of its `total` rows.
fn left_out(total: usize, shown: usize, noun: &str, hint: &str) -> String {
    match total.saturating_sub(shown) {
        0 => String::new(),
        more => format!("{} not shown; {hint}.\n", count(more, &format!("quieter {noun}"))),
    }
}

fn state(rule: &RuleSnapshot, state: BreakerState) -> (Style, String) {
    match (state == BreakerState::Opened, rule.enforcement == RuleEnforcement::Audit) {
        (true, false) => (BAD, "open".to_owned()),
        (true, true) => (WARNING, "would be open (audit)".to_owned()),
        (false, false) => (Style::new(), "closed".to_owned()),
        (false, true) => (Style::new(), "closed (audit)".to_owned()),
    }
}

fn rules(rules: &[RuleSnapshot]) -> String {
    let mut table = TextTable::new(["RULE", "STATE", "TOKENS", "ALLOWED", "REFUSED"]);
    for rule in rules {
        let (style, state) = state(rule, rule.state);
        let tokens = rule.tokens.map_or("-".to_owned(), |tokens| format!("{tokens}/{}", rule.burst));
        let name = rule_title(&rule.breaker, &rule.rule, &rule.cluster);
        table.row(style, [name, state, tokens, rule.allowed.to_string(), rule.refused.to_string()]);
    }
    if rules.is_empty() { String::new() } else { table.to_string() }
}

fn hottest(rules: &[RuleSnapshot]) -> String {
    let mut objects: Vec<_> =
        rules.iter().flat_map(|rule| rule.hottest.iter().map(move |it| (rule, it))).collect();
    if objects.is_empty() {
        return "No object is tracked. A rule with perObject: true and enforcement: Audit finds the hottest.\n".to_owned();
    }
    objects.sort_by(|(_, a), (_, b)| b.per_minute.total_cmp(&a.per_minute));
    let tracked = rules.iter().map(|rule| rule.tracked_objects.max(rule.hottest.len())).sum();
    let left_out = left_out(tracked, objects.len().min(HOTTEST), "object", "-o json has each rule's busiest");
    let mut table = TextTable::new(["OBJECT", "PER-MINUTE", "TOTAL", "REFUSED", "STATE", "RULE"]);
    for (rule, it) in objects.into_iter().take(HOTTEST) {
        let (style, state) = state(rule, it.state);
        let (rate, name) =
            (format!("{:.0}", it.per_minute), rule_title(&rule.breaker, &rule.rule, &rule.cluster));
        table.row(
            style,
            [it.object.clone(), rate, it.requests.to_string(), it.refused.to_string(), state, name],
        );
    }
    format!("{table}{left_out}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn activity(uptime: u32, gets: u64, deletes: u64) -> AgentActivity {
        let requests = [("get", 200, "forwarded", gets), ("delete", 429, "breaker", deletes)].map(
            |(verb, code, outcome, count)| json!({"verb": verb, "group": "apps", "resource": "deployments", "code": code, "outcome": outcome, "count": count}),
        );
        serde_json::from_value(json!({"uptimeSeconds": uptime, "requests": requests})).unwrap()
    }

    fn rows(screen: &str) -> Vec<String> {
        let plain = anstream::adapter::strip_str(screen).to_string();
        let rows = plain.lines().filter(|line| line.contains("deployments"));
        rows.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn the_busiest_of_the_last_interval_comes_first() {
        let screen = render(&activity(12, 102, 20), Some(&activity(10, 100, 0)));
        assert_eq!(
            rows(&screen),
            ["delete deployments.apps 10.0 20 20 0", "get deployments.apps 1.0 102 0 0"]
        );
    }

    #[test]
    fn a_table_that_is_cut_says_how_much_is_missing() {
        let screen = |resources: usize, objects: usize| {
            let requests = (0..resources).map(|n| json!({"verb": "get", "group": "", "resource": format!("r{n}"), "code": 200, "outcome": "forwarded", "count": 1}));
            let hottest = (0..objects.min(20)).map(|n| json!({"object": format!("o{n}"), "perMinute": 1, "requests": 1, "refused": 0, "tokens": 1, "state": "Closed"}));
            let rule = json!({
                "breaker": "b", "rule": "r", "enforcement": "Audit", "state": "Closed", "burst": 1, "allowed": 1, "refused": 0,
                "openObjects": 0, "trackedObjects": objects, "hottest": Vec::from_iter(hottest),
            });
            let activity = json!({"uptimeSeconds": 1, "requests": Vec::from_iter(requests), "rules": [rule]});
            render(&serde_json::from_value(activity).unwrap(), None)
        };
        assert!(!screen(BUSIEST, HOTTEST).contains("not shown"));
        let cut = screen(BUSIEST + 1, HOTTEST + 92);
        assert!(
            cut.contains("1 quieter row not shown") && cut.contains("92 quieter objects not shown"),
            "{cut}"
        );
    }

    #[test]
    fn a_restart_of_the_agent_starts_the_rates_again() {
        let screen = render(&activity(2, 4, 0), Some(&activity(10, 100, 0)));
        assert_eq!(rows(&screen)[0], "get deployments.apps 2.0 4 0 0");
    }
}
