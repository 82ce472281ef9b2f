//! The tables of `ctrlmesh shards`.

use anstyle::Style;
use ctrlmesh_api::hash::BUCKETS;
use ctrlmesh_inspect::ownership::{NamespaceMove, NamespaceOwnership, ShardLoad, ShardNamespaces};
use ctrlmesh_inspect::shard_load::imbalance;
use ctrlmesh_inspect::status::MeshedPodStatus;

use crate::output::{self, BAD, STRONG, WARNING, count};
use crate::table::TextTable;

/// The width of the largest shard's bar, in characters.
const BAR: u64 = 20;
/// How many names of a list are shown without `--wide`.
const SAMPLE: usize = 3;

/// Renders the tables.
pub struct ShardTables {
    /// Whether every namespace is named.
    pub wide: bool,
}

impl ShardTables {
    /// The shards of one operator, and what is amiss with them.
    pub fn ownership(&self, ownership: &NamespaceOwnership, pods: &[MeshedPodStatus]) -> String {
        let NamespaceOwnership { namespace, operator, unowned, contested, .. } = ownership;
        let separator = if operator.is_empty() { "" } else { ", " };
        let mut text = format!(
            "{STRONG}namespace {namespace}{separator}{}{STRONG:#}\n{}",
            output::sanitize(operator),
            self.shards(ownership, pods)
        );
        let ratios =
            Vec::from_iter(imbalance(ownership).iter().map(|(figure, it)| format!("{figure} {it:.2}")));
        if !ratios.is_empty() {
            text += &format!("largest shard over the mean: {}\n", ratios.join(", "));
        }
        for (style, what, names) in [(WARNING, "in no shard", unowned), (BAD, "in several shards", contested)]
        {
            if !names.is_empty() {
                text += &format!(
                    "{style}{} {what}:{style:#} {}\n",
                    count(names.len(), "namespace"),
                    self.sample(names)
                );
            }
        }
        text
    }

    /// A row for each shard. Its bar shows its objects or, if those were not counted, its namespaces.
    fn shards(&self, ownership: &NamespaceOwnership, pods: &[MeshedPodStatus]) -> String {
        let namespaces = |shard: &ShardNamespaces| shard.owns.len() + shard.partly.len();
        let has_objects = ownership.shards.iter().all(|it| it.load.objects.is_some());
        let size =
            |it: &ShardNamespaces| it.load.objects.filter(|_| has_objects).unwrap_or(namespaces(it) as u64);
        let largest = ownership.shards.iter().map(size).max().unwrap_or(0).max(1);
        let mut table = TextTable::new([
            "SHARD",
            "PODS",
            "OBJECTS",
            "BYTES",
            "REQUESTS/S",
            "BALANCE",
            "COUNT",
            "NAMESPACES",
        ]);
        for shard in &ownership.shards {
            let beside = pods.iter().filter(|it| it.namespace == ownership.namespace);
            let holders = beside.filter(|it| it.shard.as_ref() == Some(&shard.name)).count();
            let partly = shard.partly.iter().map(|it| format!("{it} (partly)"));
            let names = match &shard.object_buckets {
                Some(buckets) => {
                    let names = self.sample(&Vec::from_iter(shard.owns.union(&shard.partly).cloned()));
                    format!("{} of {BUCKETS} object buckets in {names}", buckets.len())
                }
                None => self.sample(&shard.owns.iter().cloned().chain(partly).collect::<Vec<_>>()),
            };
            let bar = "█".repeat((size(shard) * BAR).div_ceil(largest) as usize);
            let [objects, bytes, requests] = figures(shard.load);
            let (name, count) = (shard.name.clone(), namespaces(shard).to_string());
            let style = if holders == 0 { WARNING } else { Style::new() };
            table.row(style, [name, holders.to_string(), objects, bytes, requests, bar, count, names]);
        }
        table.to_string()
    }

    /// What an edit would move, of `total` namespaces, and how many object `buckets`.
    pub fn moves(&self, moves: &[NamespaceMove], total: usize, buckets: Option<usize>) -> String {
        let mut table = TextTable::new(["FROM", "TO", "COUNT", "NAMESPACES"]);
        for NamespaceMove { from, to, namespaces } in moves {
            let [from, to] = [from, to].map(|it| if it.is_empty() { "-".to_owned() } else { it.join(", ") });
            table.row(Style::new(), [from, to, namespaces.len().to_string(), self.sample(namespaces)]);
        }
        let moved: usize = moves.iter().map(|it| it.namespaces.len()).sum();
        let table = if moved == 0 { String::new() } else { table.to_string() };
        let buckets = buckets.map(|it| format!(" and {it} of {BUCKETS} object buckets")).unwrap_or_default();
        format!(
            "{STRONG}{moved} of {}{buckets} would move.{STRONG:#} Nothing was applied.\n{table}",
            count(total, "namespace")
        )
    }

    fn sample(&self, names: &[String]) -> String {
        match names.split_at_checked(SAMPLE).filter(|(_, rest)| !self.wide && !rest.is_empty()) {
            Some((first, rest)) => format!("{} and {} more", first.join(", "), rest.len()),
            None => names.join(", "),
        }
    }
}

/// The objects, bytes and requests of a shard, with a dash for what is not known.
fn figures(ShardLoad { objects, bytes, requests_per_second }: ShardLoad) -> [String; 3] {
    let in_units = |bytes: u64| {
        let unit = [(30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter().find(|(bits, _)| bytes >> bits > 0);
        unit.map_or(bytes.to_string(), |(bits, unit)| {
            format!("{:.1}{unit}", bytes as f64 / f64::from(1 << bits))
        })
    };
    [objects.map(|it| it.to_string()), bytes.map(in_units), requests_per_second.map(|it| format!("{it:.1}"))]
        .map(|it| it.unwrap_or_else(|| "-".to_owned()))
}
