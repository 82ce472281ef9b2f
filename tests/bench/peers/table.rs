//! The figures of a comparison: a row for each, and in it a sample for each proxy.

use super::proxy::{Kind, Proxy};
use crate::figures::{Bounds, Sample, rounded};

/// What a filtered list may cost, as a multiple of passing it through.
const MOST_FOR_FILTERING: f64 = 1.5;

/// What the agent must do no worse than.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rival {
    BestPeer,
    /// The best peer. What a charge adds is shown too.
    BestPeerUncharged,
    /// The best peer in passing a list through, and itself in filtering it.
    BestPeerUnfiltered,
    Haproxy,
    None,
}

pub struct Row {
    pub title: String,
    pub rival: Rival,
    samples: Vec<(Kind, Sample)>,
}

#[derive(Default)]
pub struct Table(pub Vec<Row>);

impl Row {
    pub fn of(&self, kind: Kind) -> Sample {
        self.samples.iter().find(|it| it.0 == kind).map(|it| it.1.clone()).unwrap_or_default()
    }

    /// The sample of the rival with the lowest median.
    fn best_rival(&self) -> Option<Sample> {
        let rivals: &[Kind] = match self.rival {
            Rival::None => &[],
            Rival::Haproxy => &[Kind::HaproxyHttp2, Kind::HaproxyHttp1],
            _ => &Kind::PEERS,
        };
        rivals.iter().map(|kind| self.of(*kind)).min_by(|a, b| a.median().total_cmp(&b.median()))
    }
}

impl Table {
    /// Adds one round's value for each of `proxies`.
    pub fn add(
        &mut self,
        title: &str,
        rival: Rival,
        proxies: &[Proxy],
        values: impl IntoIterator<Item = f64>,
    ) {
        let position = self.0.iter().position(|row| row.title == title).unwrap_or(self.0.len());
        if position == self.0.len() {
            let samples = proxies.iter().map(|proxy| (proxy.kind, Sample::default())).collect();
            self.0.push(Row { title: title.to_owned(), rival, samples });
        }
        self.0[position].samples.iter_mut().zip(values).for_each(|((_, sample), value)| sample.add(value));
    }

    /// Prints it as Markdown, and holds the agent's median to its best rival's.
    pub fn report(&self, server: &str, bounds: &mut Bounds) {
        let names = Kind::COMPARED.map(Kind::name).join(" | ");
        println!("| {server} | {names} | Of the best |\n|---|---|---|---|---|---|");
        for row in &self.0 {
            let (what, ours) = (format!("{server}, {}", row.title), row.of(Kind::Agent).median());
            let rival = row.best_rival().inspect(|rival| bounds.at_most(&what, ours, rival.median()));
            let share =
                rival.filter(|it| it.median() > 0.0).map(|it| format!("{}×", rounded(ours / it.median())));
            let cells = Kind::COMPARED.map(|kind| row.of(kind).to_string()).join(" | ");
            println!("| {} | {cells} | {} |", row.title, share.unwrap_or_default());

            let at_work = row.of(Kind::AtWork);
            let ratio = at_work.median() / ours;
            let doing = match row.rival {
                Rival::BestPeerUncharged => "charged to a rule",
                Rival::BestPeerUnfiltered => {
                    bounds.at_most(&format!("{what}, filtered over passed"), ratio, MOST_FOR_FILTERING);
                    "filtered to half"
                }
                _ => continue,
            };
            println!("| … {doing} | {at_work}, {}× the above | | | | |", rounded(ratio));
        }
        println!();
    }
}
