//! A leader lock under another name, so that each shard elects a leader of its own.

use ctrlmesh_wire::request::{QueryString, RequestInfo, escape, field_selector};
use percent_encoding::percent_decode_str;

/// The two names of one leader lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockNames {
    /// The name that the operator uses.
    pub name: String,
    /// The name that the apiserver sees.
    pub renamed: String,
}

impl LockNames {
    /// The lock `name`, as `<name>---<suffix>`.
    pub fn new(name: &str, suffix: &str) -> Self {
        Self { name: name.to_owned(), renamed: format!("{name}---{suffix}") }
    }

    /// The lock that `name` stands for, whether or not it has the suffix already.
    pub(super) fn in_either_spelling(name: &str, suffix: &str) -> Self {
        Self::new(name.strip_suffix(suffix).and_then(|it| it.strip_suffix("---")).unwrap_or(name), suffix)
    }

    /// The lock `name`, which the apiserver sees under that name too.
    pub(super) fn unchanged(name: &str) -> Self {
        Self { name: name.to_owned(), renamed: name.to_owned() }
    }

    /// Whether its two names differ.
    pub fn is_renamed(&self) -> bool {
        self.name != self.renamed
    }

    /// Points a request that names the lock, by its path or its field selector, at the new name.
    /// Returns the path to send.
    pub fn redirect(&self, path: &str, query: &mut QueryString<'_>) -> String {
        if let Some(selector) = query.first("fieldSelector") {
            let renamed = field_selector::rename(&selector, &self.name, &self.renamed);
            query.set("fieldSelector", &renamed);
        }
        let by_path = RequestInfo::classify("PUT", path, &QueryString::default());
        let Some(request) = by_path.filter(|request| request.name == self.name) else {
            return path.to_owned();
        };
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        let mut segments: Vec<String> = decoded.trim_end_matches('/').split('/').map(escape).collect();
        if let Some(name) = segments.iter_mut().nth_back(usize::from(!request.subresource.is_empty())) {
            *name = escape(&self.renamed);
        }
        segments.join("/")
    }

    /// The RBAC rule that `request` needs under the new name, as an entry of a Role's `rules`.
    pub fn rule_for(&self, request: &RequestInfo) -> String {
        let RequestInfo { group, resource, .. } = request;
        let usual = ["get", "update", "patch"];
        let extra = Some(request.verb.as_str()).filter(|verb| !usual.contains(verb));
        let verbs = usual.into_iter().chain(extra).collect::<Vec<_>>().join(", ");
        // RBAC cannot restrict a create by name.
        let names = if extra == Some("create") {
            String::new()
        } else {
            format!(" resourceNames: [{}],", self.renamed)
        };
        format!("{{apiGroups: [{group:?}], resources: [{resource}],{names} verbs: [{verbs}]}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::request;

    #[test]
    fn only_the_objects_name_is_changed() {
        // The lock has the name of its namespace and of its resource.
        let lock = LockNames::new("configmaps", "a");
        let base = "/api/v1/namespaces/configmaps/configmaps";
        for (path, query, expected) in [
            (format!("{base}/configmaps"), "timeout=5s", format!("{base}/configmaps---a?timeout=5s")),
            (format!("{base}/configmaps/status"), "", format!("{base}/configmaps---a/status?")),
            (format!("{base}%2Fconfigmap%73/"), "", format!("{base}/configmaps---a?")),
            (
                base.to_owned(),
                "fieldSelector=metadata.name%3Dconfigmaps",
                format!("{base}?fieldSelector=metadata.name%3Dconfigmaps---a"),
            ),
        ] {
            let mut query = QueryString::new(query);
            let path = lock.redirect(&path, &mut query);
            assert_eq!(format!("{path}?{}", query.as_str()), expected);
        }
    }

    #[test]
    fn the_missing_rule_can_be_pasted_into_a_role() {
        let get = request("GET /apis/coordination.k8s.io/v1/namespaces/n/leases/lock");
        assert_eq!(
            LockNames::new("lock", "a").rule_for(&get),
            r#"{apiGroups: ["coordination.k8s.io"], resources: [leases], resourceNames: [lock---a], verbs: [get, update, patch]}"#
        );
    }
}
