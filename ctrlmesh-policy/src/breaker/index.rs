//! Finds the few patterns that could match a request, without a look at the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ctrlmesh_api::resource::names::ANY;
use ctrlmesh_wire::request::RequestInfo;

use crate::rule::Pattern;

/// Group, resource, namespace and name. There are too few verbs to be worth indexing.
const PARTS: usize = 4;

/// Patterns, sorted by the parts in which they have no wildcard. That makes 16 families at most.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Index(BTreeMap<[bool; PARTS], Family>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Family {
    all: Vec<Place>,
    by_value: [HashMap<String, Vec<Place>>; PARTS],
}

/// A rule's position, and a pattern's position within it.
pub(super) type Place = (usize, usize);

impl Index {
    pub fn insert(&mut self, place: Place, pattern: &Pattern) {
        let values: [BTreeSet<&str>; PARTS] = [
            pattern.targets.iter().map(|it| it.group.as_str()).collect(),
            pattern.targets.iter().map(|it| it.resource.as_str()).collect(),
            pattern.namespaces.iter().map(String::as_str).collect(),
            pattern.names.iter().map(String::as_str).collect(),
        ];
        let family = self.0.entry(values.each_ref().map(|values| !values.contains(ANY))).or_default();
        family.all.push(place);
        for (values, by_value) in values.iter().zip(&mut family.by_value).filter(|it| !it.0.contains(ANY)) {
            for value in values {
                by_value.entry((*value).to_owned()).or_default().push(place);
            }
        }
    }

    /// From each family, the patterns that share the rarest of the request's values. With no `name`, any will do.
    pub fn candidates<'a>(
        &'a self,
        request: &'a RequestInfo,
        name: Option<&'a str>,
    ) -> impl Iterator<Item = Place> {
        let values = [Some(request.group.as_str()), Some(&request.resource), Some(&request.namespace), name];
        self.0.iter().flat_map(move |(named, family)| {
            let sharing = (0..PARTS).filter(|part| named[*part]).filter_map(|part| {
                Some(family.by_value[part].get(values[part]?).map_or(&[][..], Vec::as_slice))
            });
            sharing.min_by_key(|places| places.len()).unwrap_or(&family.all).iter().copied()
        })
    }
}
