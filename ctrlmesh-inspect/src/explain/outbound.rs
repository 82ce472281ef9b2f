//! Explains one call to an outside host.

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::keys;
use ctrlmesh_policy::CompiledPolicy;
use ctrlmesh_policy::egress::{OutboundCall, OutboundProtocol};
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::host::host_name;
use ctrlmesh_wire::problem::ValidationProblems;
use http::{Method, Request, Uri};

use super::pod_groups::pod_groups;
use super::result::{ExplainResult, PodGroupExplanation};

/// A call to an outside host that `ctrlmesh explain` is asked about.
#[derive(Clone, Debug)]
pub struct OutboundCallToExplain {
    head: Request<()>,
    host: String,
    is_secure: bool,
}

impl OutboundCallToExplain {
    /// Reads `METHOD URL`. The error says what to type instead.
    pub fn parse(method: &str, url: &str) -> Result<Self, String> {
        let method: Method =
            method.to_ascii_uppercase().parse().map_err(|_| format!("{method:?} is no HTTP method"))?;
        let question = url.parse::<Uri>().ok().and_then(|uri| {
            let is_secure = ["http", "https"].iter().position(|it| Some(*it) == uri.scheme_str())? == 1;
            let host = host_name(uri.host()?)?;
            Some(Self { head: Request::builder().method(method).uri(uri).body(()).ok()?, host, is_secure })
        });
        question.ok_or_else(|| format!("{url:?} is not a URL; write one as https://HOST/PATH"))
    }

    fn call<'a>(&self, form: OutboundProtocol<'a>) -> OutboundCall<'a> {
        let port = self.head.uri().port_u16().unwrap_or(if self.is_secure { 443 } else { 80 });
        OutboundCall { host: self.host.clone(), port, dialled: None, protocol: form }
    }
}

/// As [`super::explain`], for a call to an outside host. A call in TLS is explained twice: for when its host is
/// inspected, and for when it is not.
pub fn explain_outbound(
    resources: &PolicyResources,
    question: &OutboundCallToExplain,
    pod: Option<&PodIdentity>,
) -> Result<ExplainResult, ValidationProblems> {
    let seen = question.call(OutboundProtocol::http(question.is_secure, &question.head));
    let note = format!(
        "it is governed in shadows, and in pods that list port {} in the annotation {}",
        seen.port,
        keys::EGRESS_PORTS
    );
    let request = format!("{} {}", question.head.method(), question.head.uri());
    let calls = match question.is_secure {
        true => vec![
            (", if the host is inspected", seen),
            (", if it is not", question.call(OutboundProtocol::Tls)),
        ],
        false => vec![("", seen)],
    };
    let mut groups = Vec::new();
    for (pods, example) in pod_groups(resources, pod) {
        let policy = CompiledPolicy::compile(resources, &example)?;
        for (case, call) in &calls {
            let (mut explanation, faults) =
                (policy.breakers.explain_outbound(call), policy.faults.explain_outbound(call));
            if explanation.notes.is_empty() && explanation.rules.is_empty() {
                explanation.notes.push("no CircuitBreaker rule applies".to_owned());
            }
            groups.push(PodGroupExplanation { pods: format!("{pods}{case}"), explanation, faults });
        }
    }
    Ok(ExplainResult { request, notes: vec![note], shards: Vec::new(), pod_groups: groups })
}
