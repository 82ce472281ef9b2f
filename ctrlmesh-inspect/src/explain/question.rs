//! Parses a Kubernetes request as a person types it, in kubectl's words.

use ctrlmesh_api::resource::names::{self, ANY, ResourcePattern, builtin};
use ctrlmesh_api::spelling::closest;
use ctrlmesh_policy::shard::ResourceScope;
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::problem::ValidationProblems;
use ctrlmesh_wire::request::{RequestInfo, Verb};

/// A Kubernetes request that `ctrlmesh explain` is asked about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestToExplain {
    /// The request. Whatever its verb, it may lack a name, and then stands for any object.
    pub request: RequestInfo,
    pub(super) scope: ResourceScope,
    /// The object's controller, then that one's, and so on.
    pub(super) controllers: Vec<OwnerRef>,
}

impl RequestToExplain {
    /// Reads `VERB RESOURCE[.GROUP][/SUBRESOURCE or /NAME] [NAME]`. The error says what to type instead.
    pub fn parse(
        verb: &str,
        resource: &str,
        name: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Self, String> {
        let (resource, name) = match resource.split_once('/') {
            Some((resource, rest)) if name.is_none() && !builtin::SUBRESOURCES.contains(&rest) => {
                (resource, rest)
            }
            _ => (resource, name.unwrap_or_default()),
        };
        let mut problems = ValidationProblems::default();
        let verb = names::verb(verb, &mut problems.on(""));
        let target = names::resource_patterns(&[], &[resource.to_owned()], &mut problems.on("")).pop();
        if let Some(problem) = problems.errors().next() {
            return Err(problem.message.clone());
        }
        let (Some(verb), Some(ResourcePattern { group, resource, subresource })) =
            (verb, target.filter(|it| it.resource != ANY))
        else {
            return Err("a request has one verb and one resource; name them in place of \"*\"".to_owned());
        };

        let known =
            builtin::resources().find(|it| it.plural == resource && (group == ANY || group == it.group));
        let group = match known {
            Some(known) => known.group.to_owned(),
            None if group != ANY => group,
            None => {
                let fix = match closest(&resource, builtin::resources().map(|it| it.plural)) {
                    Some(meant) => format!("did you mean {meant:?}?"),
                    None => "give its plural and group, as in widgets.example.com".to_owned(),
                };
                return Err(format!("{resource:?} is not a built-in resource; {fix}"));
            }
        };
        let across = matches!(verb, Verb::List | Verb::Watch);
        let (scope, namespace) = match (known.map(|it| it.is_namespaced()), namespace) {
            (Some(false), _) if resource == "namespaces" => (ResourceScope::Cluster, name),
            (Some(false), _) => (ResourceScope::Cluster, ""),
            (_, Some(namespace)) => (ResourceScope::Namespaced, namespace),
            (_, None) if across => (ResourceScope::Namespaced, ""),
            (Some(true), None) => return Err(format!("{resource} are in namespaces; say which with -n")),
            (None, None) => (ResourceScope::Cluster, ""),
        };
        let (namespace, name) = (namespace.to_owned(), name.to_owned());
        let mut request =
            RequestInfo { group, resource, subresource, namespace, name, ..RequestInfo::to(verb) };
        if request.verb == Verb::Get && request.is_session() {
            request.verb = Verb::Create;
        }
        Ok(Self { request, scope, controllers: Vec::new() })
    }

    /// The same request, for an object whose chain of controllers goes on with `KIND[.GROUP]/NAME`.
    pub fn controlled_by(mut self, controller: &str) -> Result<Self, String> {
        let parts = controller.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
        let (kind, name) = parts.ok_or_else(|| {
            format!("{controller:?} is no controller; write KIND.GROUP/NAME, as in Deployment.apps/web")
        })?;
        let (kind, group) = match kind.split_once('.') {
            Some(qualified) => qualified,
            None => (
                kind,
                names::only_group_of(&names::plural_of(kind)).ok_or_else(|| {
                    format!("{kind:?} is not a built-in kind; add its group, as in Widget.example.com/{name}")
                })?,
            ),
        };
        let (api_version, kind, name) = (format!("{group}/"), kind.to_owned(), name.to_owned());
        self.controllers.push(OwnerRef { api_version, kind, name, controller: Some(true) });
        Ok(self)
    }

    /// The same request, to the cluster `name`.
    pub fn in_cluster(self, name: &str) -> Result<Self, String> {
        let mut problems = ValidationProblems::default();
        names::check_cluster(name, &mut problems.on(""));
        let error = problems.0.pop().map(|it| it.message);
        error.map_or_else(|| Ok(Self { request: self.request.in_cluster(name), ..self }), Err)
    }
}
