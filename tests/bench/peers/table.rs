//! The figures of a comparison: a row for each, and in it a sample for each proxy.

use super::proxy::{ProxyKind, ProxyUnderTest};
use crate::figures::{Measurements, MissedTargets, rounded};

/// What a filtered list may cost, as a multiple of passing it through.
const MAX_FOR_FILTERING: f64 = 1.5;

/// The proxies that the agent must do no worse than in one row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Baseline {
    BestPeer,
    /// The best peer. What a charge adds is shown too.
    BestPeerUncharged,
    /// The best peer in passing a list through, and itself in filtering it.
    BestPeerUnfiltered,
    Haproxy,
    None,
}

pub struct ComparisonRow {
    pub title: String,
    pub baseline: Baseline,
    samples: Vec<(ProxyKind, Measurements)>,
}

#[derive(Default)]
pub struct ComparisonTable(pub Vec<ComparisonRow>);

impl ComparisonRow {
    pub fn of(&self, kind: ProxyKind) -> Measurements {
        self.samples.iter().find(|it| it.0 == kind).map(|it| it.1.clone()).unwrap_or_default()
    }

    /// The sample of the rival with the lowest median.
    fn best_baseline(&self) -> Option<Measurements> {
        let baselines: &[ProxyKind] = match self.baseline {
            Baseline::None => &[],
            Baseline::Haproxy => &[ProxyKind::HaproxyHttp2, ProxyKind::HaproxyHttp1],
            _ => &ProxyKind::PEERS,
        };
        baselines.iter().map(|kind| self.of(*kind)).min_by(|a, b| a.median().total_cmp(&b.median()))
    }
}

impl ComparisonTable {
    /// Adds one round's value for each of `proxies`.
    pub fn add(
        &mut self,
        title: &str,
        baseline: Baseline,
        proxies: &[ProxyUnderTest],
        values: impl IntoIterator<Item = f64>,
    ) {
        let position = self.0.iter().position(|row| row.title == title).unwrap_or(self.0.len());
        if position == self.0.len() {
            let samples = proxies.iter().map(|proxy| (proxy.kind, Measurements::default())).collect();
            self.0.push(ComparisonRow { title: title.to_owned(), baseline, samples });
        }
        self.0[position].samples.iter_mut().zip(values).for_each(|((_, sample), value)| sample.add(value));
    }

    /// Prints the table as Markdown, and checks the agent's median against that of its best baseline.
    pub fn report(&self, server: &str, targets: &mut MissedTargets) {
        let names = ProxyKind::COMPARED.map(ProxyKind::name).join(" | ");
        println!("| {server} | {names} | Of the best |\n|---|---|---|---|---|---|");
        for row in &self.0 {
            let (what, ours) = (format!("{server}, {}", row.title), row.of(ProxyKind::Agent).median());
            let baseline =
                row.best_baseline().inspect(|baseline| targets.at_most(&what, ours, baseline.median()));
            let share =
                baseline.filter(|it| it.median() > 0.0).map(|it| format!("{}×", rounded(ours / it.median())));
            let cells = ProxyKind::COMPARED.map(|kind| row.of(kind).to_string()).join(" | ");
            println!("| {} | {cells} | {} |", row.title, share.unwrap_or_default());

            let busy = row.of(ProxyKind::AgentFilteringAndCharging);
            let ratio = busy.median() / ours;
            let doing = match row.baseline {
                Baseline::BestPeerUncharged => "charged to a rule",
                Baseline::BestPeerUnfiltered => {
                    targets.at_most(&format!("{what}, filtered over passed"), ratio, MAX_FOR_FILTERING);
                    "filtered to half"
                }
                _ => continue,
            };
            println!("| … {doing} | {busy}, {}× the above | | | | |", rounded(ratio));
        }
        println!();
    }
}
