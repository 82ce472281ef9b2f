//! `trafficInterceptRules`: which hosts may be called at all.

use std::fmt;
use std::net::IpAddr;

use ctrlmesh_api::resource::{HostPatternType, InterceptType, TrafficInterceptRule};
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_wire::problem::FieldReporter;

use super::text::{self, TextPattern};
use super::{OutboundCall, OutboundProtocol};

/// One compiled entry of `trafficInterceptRules`, which allows or denies outside calls by host, port and method.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompiledTrafficInterceptRule {
    breaker: String,
    name: String,
    allows: bool,
    hosts: Vec<(TextPattern, Option<u16>)>,
    /// The HTTP methods that the rule is for. If there are none, it is for all.
    methods: Vec<String>,
}

/// What a pod's rules say of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrafficInterceptVerdict<'a> {
    /// This Whitelist allows the call.
    Allowed(&'a CompiledTrafficInterceptRule),
    /// This Blacklist refuses the call.
    Denied(&'a CompiledTrafficInterceptRule),
    /// No rule matches and there is no Whitelist, so the call is allowed.
    Unlisted,
    /// No rule matches and there is a Whitelist, such as this one, so the call is refused.
    LeftOut(&'a CompiledTrafficInterceptRule),
}

impl CompiledTrafficInterceptRule {
    /// Reads a rule of the CircuitBreaker `breaker`, and reports at `at` what could never match.
    pub fn compile(breaker: &str, rule: &TrafficInterceptRule, at: &mut FieldReporter<'_>) -> Self {
        if rule.name.trim().is_empty() {
            at.child("name").error("is required: a refusal names its rule");
        }
        if rule.contents.is_empty() {
            at.child("contents").warn("is empty, so the rule never matches");
        }
        let allows = rule.intercept_type == InterceptType::Whitelist;
        let hosts = rule.contents.iter().enumerate().map(|(index, content)| {
            let at = &mut at.item("contents", index);
            if rule.content_type == Some(HostPatternType::Regexp) {
                // Otherwise `.*\.example\.com` would allow a.example.com.elsewhere.test.
                return (TextPattern::regexp(content, allows, at), None);
            }
            let (host, port) = text::host_and_port(content.trim());
            if !text::can_be_host(&host) {
                at.warn(format!("{content:?} is no host, so it never matches; write HOST or HOST:PORT, or use contentType: Regexp"));
            }
            (host, port)
        });
        let hosts = hosts.collect();
        let methods: Vec<_> = rule
            .methods
            .iter()
            .enumerate()
            .map(|(index, it)| text::method(it, &mut at.item("methods", index)))
            .collect();
        let methods = methods.into_iter().collect::<Option<_>>().unwrap_or_default();
        Self { breaker: breaker.to_owned(), name: rule.name.clone(), allows, hosts, methods }
    }

    /// Decides on `call`. A rule that spells the host out beats one with a pattern. Between equals, a Blacklist wins.
    pub fn callback<'a>(rules: &'a [Self], call: &OutboundCall<'_>) -> TrafficInterceptVerdict<'a> {
        let deciding = |host: &str| {
            let matching = rules.iter().filter_map(|rule| Some((rule.fit(host, call)?, !rule.allows, rule)));
            matching.max_by_key(|(is_exact, denies, _)| (*is_exact, *denies)).map(|(.., rule)| rule)
        };
        let by_address = || deciding(&call.dialled?.to_string()).filter(|rule| !rule.allows);
        match (deciding(&call.host).or_else(by_address), rules.iter().find(|rule| rule.allows)) {
            (Some(rule), _) if rule.allows => TrafficInterceptVerdict::Allowed(rule),
            (Some(rule), _) => TrafficInterceptVerdict::Denied(rule),
            (None, Some(whitelist)) => TrafficInterceptVerdict::LeftOut(whitelist),
            (None, None) => TrafficInterceptVerdict::Unlisted,
        }
    }

    /// The DNS names that `rules` spell out for any protocol on `port`, those of Blacklists first.
    pub(crate) fn names(rules: &[Self], port: u16) -> Vec<String> {
        let mut rules = Vec::from_iter(rules.iter().filter(|it| it.methods.is_empty()));
        rules.sort_by_key(|it| it.allows);
        let hosts =
            rules.into_iter().flat_map(|it| &it.hosts).filter(|(_, only)| only.is_none_or(|it| it == port));
        let names =
            hosts.filter_map(|(text, _)| if let TextPattern::Exact(name) = text { Some(name) } else { None });
        names.filter(|it| it.parse::<IpAddr>().is_err()).cloned().collect()
    }

    /// Whether the rule names methods for a host whose TLS a pod with these `intercepts` does not inspect.
    pub(crate) fn needs_tls_inspection(&self, intercepts: &Intercepts) -> bool {
        let is_unopened = |(host, port): &(TextPattern, Option<u16>)| {
            intercepts.may_take_tls(*port) && !intercepts.inspects(host.as_str())
        };
        !self.methods.is_empty() && self.hosts.iter().any(is_unopened)
    }

    /// Whether the rule names a port that a pod with these `intercepts` does not intercept.
    pub(crate) fn is_for_other_port(&self, intercepts: &Intercepts) -> bool {
        self.hosts.iter().any(|(_, port)| intercepts.leaves_alone(*port))
    }

    /// `None` unless the rule matches `call` to `host`. Otherwise, whether it spells that host out.
    fn fit(&self, host: &str, call: &OutboundCall<'_>) -> Option<bool> {
        let has_method = match &call.protocol {
            OutboundProtocol::Http { head, .. } => {
                self.methods.iter().any(|it| it.eq_ignore_ascii_case(head.method().as_str()))
            }
            // It may carry any method.
            OutboundProtocol::Tls => true,
            OutboundProtocol::Other => false,
        };
        let hosts = self.hosts.iter().filter(|_| has_method || self.methods.is_empty());
        let fits = hosts.filter(|(text, port)| {
            let with_port =
                || matches!(text, TextPattern::Regexp(_)) && text.matches(&format!("{host}:{}", call.port));
            port.is_none_or(|port| port == call.port) && (text.matches(host) || with_port())
        });
        fits.map(|(text, _)| text.specificity().0).max()
    }
}

impl fmt::Display for CompiledTrafficInterceptRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.allows { "Whitelist" } else { "Blacklist" };
        write!(f, "the {kind} {} of CircuitBreaker {}", self.name, self.breaker)
    }
}
