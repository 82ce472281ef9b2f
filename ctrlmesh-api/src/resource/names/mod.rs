//! How rules spell groups, resources, verbs and namespaces.
//!
//! Requests are matched by exact names, so a rule on `Pods` or `apps/v1` would never fire. Each
//! spelling is either turned into the name that requests carry, or reported.

pub mod builtin;
#[cfg(test)]
mod tests;

use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::problem::FieldReporter;
use ctrlmesh_wire::request::Verb;
use ctrlmesh_wire::selector::is_dns_subdomain;

use crate::spelling::closest;

/// The wildcard.
pub const ANY: &str = "*";

/// One resource that a rule names, spelled as requests spell it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourcePattern {
    /// The API group: empty for the core group, or [`ANY`].
    pub group: String,
    /// The plural name, or [`ANY`].
    pub resource: String,
    /// The one subresource that is meant. Empty means the resource and all its subresources.
    pub subresource: String,
}

/// Every pair of a rule's `apiGroups` and `resources`; an empty list stands for [`ANY`].
/// `at` is the rule that holds both lists.
pub fn resource_patterns(
    api_groups: &[String],
    resources: &[String],
    at: &mut FieldReporter<'_>,
) -> Vec<ResourcePattern> {
    let groups = each(api_groups, "apiGroups", at, group);
    let mut targets = each(resources, "resources", at, |text, at| resource(text, &groups, at)).concat();
    targets.sort();
    targets.dedup();
    targets
}

/// A rule's `verbs`, where `None` is any verb; an empty list gives that. `at` is the rule.
pub fn verbs(verbs: &[String], at: &mut FieldReporter<'_>) -> Vec<Option<Verb>> {
    each(verbs, "verbs", at, verb)
}

/// A rule's `namespaces`, each a name or [`ANY`]; an empty list gives that. `at` is the rule.
pub fn namespaces(namespaces: &[String], at: &mut FieldReporter<'_>) -> Vec<String> {
    each(namespaces, "namespaces", at, |text, at| match text.trim() {
        ANY => ANY.to_owned(),
        // A request for a cluster-scoped object, or across all namespaces, has an empty namespace.
        "" => String::new(),
        name => {
            check_namespace(name, at);
            name.to_owned()
        }
    })
}

/// A rule's `names`, each an object's name or [`ANY`]; an empty list gives that. `at` is the rule.
pub fn objects(names: &[String], at: &mut FieldReporter<'_>) -> Vec<String> {
    each(names, "names", at, |text, at| {
        let name = text.trim();
        if name != ANY && (name.is_empty() || name.contains(['*', '/', '%'])) {
            at.error(format!("{text:?} is not an object's name; list each name in full, or use \"*\" alone"));
        }
        name.to_owned()
    })
}

/// A rule's `clusters`, each a cluster's name or [`ANY`]; an empty list gives that. `at` is the rule.
pub fn clusters(clusters: &[String], at: &mut FieldReporter<'_>) -> Vec<String> {
    each(clusters, "clusters", at, |text, at| {
        let name = text.trim();
        if name != ANY {
            check_cluster(name, at);
        }
        name.to_owned()
    })
}

/// Reports a name that no cluster can have.
pub fn check_cluster(name: &str, at: &mut FieldReporter<'_>) {
    use ctrlmesh_wire::cluster::{HOME, NAME_ADVICE, is_name};
    if !is_name(name) {
        at.error(format!("no cluster can be called {name:?}; {NAME_ADVICE}, or {HOME:?} for the pod's own"));
    }
}

/// Whether a namespace can have this name.
pub fn is_namespace(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_dns_subdomain(name)
}

/// Whether Kubernetes itself has this resource in this group.
pub fn is_builtin_resource(group: &str, resource: &str) -> bool {
    builtin::resources().any(|it| it.group == group && it.plural == resource)
}

/// Whether the objects of a built-in resource are in namespaces. `None` for any other resource.
pub fn is_namespaced_builtin(group: &str, resource: &str) -> Option<bool> {
    builtin::resources().find(|it| it.group == group && it.plural == resource).map(|it| it.is_namespaced())
}

/// The resource that Kubernetes' generators would name after `kind`.
pub fn plural_of(kind: &str) -> String {
    builtin::plural(&kind.to_ascii_lowercase())
}

/// Reports a name that no namespace can have.
pub fn check_namespace(name: &str, at: &mut FieldReporter<'_>) {
    if !is_namespace(name) {
        at.error(format!(
            "no namespace can be called {name:?}; list each in full, in lower-case letters, digits and '-'"
        ));
    }
}

/// Reads each entry of the list `name`, or [`ANY`] if the list is empty.
fn each<T>(
    list: &[String],
    name: &str,
    at: &mut FieldReporter<'_>,
    read: impl Fn(&str, &mut FieldReporter<'_>) -> T,
) -> Vec<T> {
    if list.is_empty() {
        return vec![read(ANY, &mut at.child(name))];
    }
    list.iter().enumerate().map(|(index, text)| read(text, &mut at.item(name, index))).collect()
}

/// One verb. `None` is `*`, or a word that has been reported as an error.
pub fn verb(text: &str, at: &mut FieldReporter<'_>) -> Option<Verb> {
    let word = text.trim().to_ascii_lowercase();
    let verb = Verb::NAMED.into_iter().find(|verb| verb.as_str() == word);
    if verb.is_none() && word != ANY {
        let known = Verb::NAMED.map(Verb::as_str);
        let meant = match word.as_str() {
            "post" => Some("create"),
            "put" => Some("update"),
            "apply" => Some("patch"),
            _ => closest(&word, known),
        };
        let fix =
            meant.map_or_else(|| format!("use {} or \"*\"", known.join(", ")), |it| format!("use {it:?}"));
        at.error(format!("{text:?} is not a Kubernetes verb; {fix}"));
    }
    verb
}

/// Reads an API group, which may be spelled with a version or as `core`.
fn group(text: &str, at: &mut FieldReporter<'_>) -> String {
    let lower = text.trim().to_ascii_lowercase();
    let name = match lower.split_once('/') {
        Some((name, version)) if is_version(version) => name,
        _ => &lower,
    };
    if name == "core" || is_version(name) {
        return String::new();
    }
    if name == ANY || is_builtin_group(name) {
        return name.to_owned();
    }
    if !is_dns_subdomain(name) {
        at.error(format!(
            "{text:?} is not an API group; use one like apps, \"\" for the core group, or \"*\""
        ));
    } else if !name.contains('.') {
        // A custom resource's group has a dot.
        let prefix = format!("{name}.");
        let meant = builtin::groups().find(|it| it.starts_with(&prefix)).or(closest(name, builtin::groups()));
        let fix = meant.map_or("`kubectl api-resources` lists them".to_owned(), |it| format!("use {it:?}"));
        at.warn(format!("never matches: there is no API group {text:?}; {fix}"));
    } else if let Some(meant) = builtin::groups().find(|it| strsim::osa_distance(it, name) == 1) {
        at.warn(format!("{text:?} is not a built-in API group; did you mean {meant:?}?"));
    }
    name.to_owned()
}

fn is_version(text: &str) -> bool {
    let numbered = text.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    numbered && text.chars().all(|c| c.is_ascii_alphanumeric())
}

/// Whether Kubernetes itself serves `group`.
pub fn is_builtin_group(group: &str) -> bool {
    builtin::groups().any(|it| it == group)
}

/// The group of the built-in `resource`, unless several have one of that name.
pub fn only_group_of(resource: &str) -> Option<&'static str> {
    let mut groups = builtin::resources().filter(|it| it.plural == resource).map(|it| it.group);
    groups.next().filter(|_| groups.next().is_none() && !builtin::ALSO_CUSTOM.contains(&resource))
}

/// Reads `resource[.version][.group][/subresource]`. A group that it carries replaces `groups`.
fn resource(text: &str, groups: &[String], at: &mut FieldReporter<'_>) -> Vec<ResourcePattern> {
    let lower = text.trim().to_ascii_lowercase();
    let (name, subresource) = lower.split_once('/').unwrap_or((&lower, ANY));
    let (name, groups) = match name.split_once('.') {
        Some((name, rest)) => {
            let unversioned = rest.split_once('.').filter(|(version, _)| is_version(version));
            (name, vec![group(unversioned.map_or(rest, |(_, group)| group), at)])
        }
        None => (name, groups.to_vec()),
    };
    if [name, subresource].iter().any(|part| *part != ANY && !is_dns_subdomain(part)) {
        at.error(format!(
            "{text:?} is not a resource; list each like pods or pods/status, or use \"*\" alone"
        ));
        return Vec::new();
    }
    let resource = if name == ANY { ANY.to_owned() } else { plural(name, &groups, at) };
    let subresource = if subresource == ANY { "" } else { subresource };
    check_subresource(subresource, &groups, at);
    let target =
        |group| ResourcePattern { group, resource: resource.clone(), subresource: subresource.to_owned() };
    groups.into_iter().map(target).collect()
}

/// The plural that `name` stands for in one of `groups`.
fn plural(name: &str, groups: &[String], at: &mut FieldReporter<'_>) -> String {
    let in_groups = || builtin::resources().filter(|it| groups.iter().any(|g| g == ANY || g == it.group));
    if let Some(known) = in_groups().find(|it| it.has_name(name)) {
        return known.plural.to_owned();
    }
    let only_builtin = groups.iter().all(|group| is_builtin_group(group));
    let similar = closest(name, in_groups().map(|it| it.plural));
    if only_builtin && let Some(known) = builtin::resources().find(|it| it.has_name(name)) {
        at.warn(format!(
            "never matches: {} are in the API group {:?}; add it to apiGroups",
            known.plural, known.group
        ));
    } else if let Some(meant) = similar.filter(|it| only_builtin || strsim::osa_distance(it, name) == 1) {
        at.warn(format!("{name:?} is not a built-in resource; did you mean {meant:?}?"));
    } else if only_builtin {
        at.warn(format!(
            "{name:?} is not a built-in resource; add a custom resource's own group to apiGroups"
        ));
    } else if !name.ends_with('s') || name.ends_with("ss") || name.ends_with("us") {
        at.warn(format!(
            "{name:?} looks singular, and only a resource's plural matches; did you mean {:?}?",
            builtin::plural(name)
        ));
    }
    name.to_owned()
}

fn check_subresource(name: &str, groups: &[String], at: &mut FieldReporter<'_>) {
    if name.is_empty() || builtin::SUBRESOURCES.contains(&name) {
        return;
    }
    if let Some(meant) = closest(name, builtin::SUBRESOURCES.iter().copied()) {
        at.warn(format!("{name:?} is not a built-in subresource; did you mean {meant:?}?"));
    } else if groups.iter().all(|group| group == ANY || is_builtin_group(group)) {
        at.warn(format!("{name:?} is not a built-in subresource; an object's name goes in names"));
    }
}

impl ResourcePattern {
    /// Whether Kubernetes itself serves the resource. Without a group, its name decides.
    pub fn is_builtin(&self) -> bool {
        match self.group.as_str() {
            ANY => builtin::resources().any(|it| it.plural == self.resource),
            group => is_builtin_group(group),
        }
    }

    /// Whether the pattern names `resource`, in its own group or in any.
    pub fn is(&self, resource: &GroupResource) -> bool {
        self.resource == resource.plural && (self.group == ANY || self.group == resource.group)
    }
}
