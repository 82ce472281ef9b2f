//! An index that finds the few patterns that could match a request, without looking at the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ctrlmesh_api::resource::names::ANY;
use ctrlmesh_wire::request::RequestInfo;

use crate::request_pattern::RequestPattern;

/// How many parts of a request are indexed: group, resource, namespace and name. There are too few verbs to be worth
/// indexing.
const PARTS: usize = 4;

/// All patterns, grouped by the parts in which they have no wildcard. That makes 16 groups at most.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PatternIndex(BTreeMap<[bool; PARTS], WildcardGroup>);

/// The patterns that have wildcards in the same parts, indexed by their values in the other parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct WildcardGroup {
    all: Vec<PatternPosition>,
    by_value: [HashMap<String, Vec<PatternPosition>>; PARTS],
}

/// The position of a rule among all rules, and of a pattern within that rule.
pub(crate) type PatternPosition = (usize, usize);

impl PatternIndex {
    pub fn insert(&mut self, place: PatternPosition, pattern: &RequestPattern) {
        let values: [BTreeSet<&str>; PARTS] = [
            pattern.targets.iter().map(|it| it.group.as_str()).collect(),
            pattern.targets.iter().map(|it| it.resource.as_str()).collect(),
            pattern.namespaces.iter().map(String::as_str).collect(),
            pattern.names.iter().map(String::as_str).collect(),
        ];
        let group = self.0.entry(values.each_ref().map(|values| !values.contains(ANY))).or_default();
        group.all.push(place);
        for (values, by_value) in values.iter().zip(&mut group.by_value).filter(|it| !it.0.contains(ANY)) {
            for value in values {
                by_value.entry((*value).to_owned()).or_default().push(place);
            }
        }
    }

    /// From each group, the patterns that share the rarest of the request's values. If `name` is `None`, names are
    /// ignored.
    pub fn candidates<'a>(
        &'a self,
        request: &'a RequestInfo,
        name: Option<&'a str>,
    ) -> impl Iterator<Item = PatternPosition> {
        let values = [Some(request.group.as_str()), Some(&request.resource), Some(&request.namespace), name];
        self.0.iter().flat_map(move |(named, group)| {
            let sharing = (0..PARTS).filter(|part| named[*part]).filter_map(|part| {
                Some(group.by_value[part].get(values[part]?).map_or(&[][..], Vec::as_slice))
            });
            sharing.min_by_key(|places| places.len()).unwrap_or(&group.all).iter().copied()
        })
    }
}
