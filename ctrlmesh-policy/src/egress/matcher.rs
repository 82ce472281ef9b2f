//! A compiled `restRules` entry, or a fault's match on a URL or its parts.

use ctrlmesh_api::resource::{HttpFault, HttpMatch, RestRule, TextMatch};
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_wire::problem::FieldReporter;

use super::text::{self, TextPattern};
use super::{OutboundCall, OutboundProtocol};

/// Matches calls to outside hosts by scheme, host, port, path, method and headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutboundMatcher {
    is_secure: Option<bool>,
    host: TextPattern,
    port: Option<u16>,
    /// If this pattern has a `?`, it is matched against the query too.
    path: TextPattern,
    method: Option<String>,
    headers: Vec<(String, Option<String>)>,
}

/// How much of the host and of the path a [`OutboundMatcher`] fixes, and whether it names the method. A greater value is more
/// specific.
pub type UrlSpecificity = ((bool, usize), (bool, usize), bool);

impl OutboundMatcher {
    /// Reads `rule`, and reports at `at` what could never match.
    pub fn of_rest_rule(RestRule { url, method }: &RestRule, at: &mut FieldReporter<'_>) -> Self {
        if url != "*" && url.strip_suffix("/*").unwrap_or(url).contains('*') {
            at.child("url").error(format!("{url:?} is not a URL; write one in full, or end it in \"/*\""));
        }
        Self::of_url(url, method, at)
    }

    /// Each of a fault's matches on outside hosts, with its path below `at`, which is the fault.
    pub fn of_fault(fault: &HttpFault, at: &mut FieldReporter<'_>) -> Vec<(String, Self)> {
        let mut matchers = Vec::new();
        for (path, it) in fault.url_matches() {
            let matcher =
                Self::of_url(&it.url, it.method.as_deref().unwrap_or_default(), &mut at.child(&path));
            matchers.push((path, matcher));
        }
        for (path, it) in fault.http_matches() {
            let matcher = Self::of_parts(it, &mut at.child(&path));
            matchers.push((path, matcher));
        }
        matchers
    }

    fn of_url(url: &str, method: &str, at: &mut FieldReporter<'_>) -> Self {
        let (scheme, rest) = url.split_once("://").unwrap_or(("*", url));
        let is_secure = match scheme.to_ascii_lowercase().as_str() {
            "http" => Ok(Some(false)),
            "https" => Ok(Some(true)),
            "*" | "http*" => Ok(None),
            _ => Err(()),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = text::host_and_port(authority);
        if is_secure.is_err() || !text::can_be_host(&host) || url.contains(char::is_whitespace) {
            at.child("url").error(format!("{url:?} is not a URL; write one as https://HOST/PATH"));
        }
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        // A `*` at the end of the host can stand for the start of the path as well.
        let path =
            if path.is_empty() || authority.ends_with('*') { format!("*{path}") } else { path.into_owned() };
        let method = text::method(method, &mut at.child("method"));
        Self {
            is_secure: is_secure.unwrap_or_default(),
            host,
            port,
            path: TextPattern::glob(&path),
            method,
            headers: Vec::new(),
        }
    }

    fn of_parts(parts: &HttpMatch, at: &mut FieldReporter<'_>) -> Self {
        let mut read = |field: &str, given: &Option<TextMatch>| match given {
            Some(TextMatch { exact: Some(_), regex: Some(_) }) => {
                at.child(field).error("give exact or regex, not both");
                TextPattern::any()
            }
            Some(TextMatch { exact: Some(exact), .. }) => TextPattern::Exact(exact.clone()),
            Some(TextMatch { regex: Some(regex), .. }) => {
                TextPattern::regexp(regex, false, &mut at.child(field).child("regex"))
            }
            _ => TextPattern::any(),
        };
        let (host, path) = (read("host", &parts.host), read("path", &parts.path));
        let (host, port) =
            if let TextPattern::Exact(exact) = &host { text::host_and_port(exact) } else { (host, None) };
        if matches!(host, TextPattern::Exact(_)) && !text::can_be_host(&host) {
            at.child("host.exact").warn("is no host, so it never matches; leave out the scheme and the path");
        }
        if matches!(&path, TextPattern::Exact(exact) if !exact.starts_with('/')) {
            at.child("path.exact").warn("never matches; start it with \"/\"");
        }
        let method = text::method(parts.method.as_deref().unwrap_or_default(), &mut at.child("method"));
        let headers =
            parts.headers.iter().map(|it| (it.name.to_ascii_lowercase(), it.value.clone())).collect();
        Self { is_secure: None, host, port, path, method, headers }
    }

    /// Whether `call` matches. TLS that is not inspected matches only if nothing but the host and port is asked for.
    pub fn matches(&self, call: &OutboundCall<'_>) -> bool {
        let is_alike = match &call.protocol {
            OutboundProtocol::Other => false,
            OutboundProtocol::Tls => self.is_secure != Some(false) && !self.needs_request(),
            OutboundProtocol::Http { is_secure, head, path } => {
                let has_header = |(name, value): &(String, Option<String>)| {
                    head.headers()
                        .get_all(name.as_str())
                        .iter()
                        .any(|it| value.as_ref().is_none_or(|value| it == value))
                };
                let has_query =
                    !matches!(self.path, TextPattern::Regexp(_)) && self.path.as_str().contains('?');
                self.is_secure.is_none_or(|it| it == *is_secure)
                    && self.method.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(head.method().as_str()))
                    && self.headers.iter().all(has_header)
                    && match head.uri().query().filter(|_| has_query) {
                        Some(query) => self.path.matches(&format!("{path}?{query}")),
                        None => self.path.matches(path),
                    }
            }
        };
        is_alike && self.port.is_none_or(|port| port == call.port) && self.host.matches(&call.host)
    }

    /// How specific the matcher is, for choosing among several that match.
    pub fn specificity(&self) -> UrlSpecificity {
        let path = if self.path.is_any_path() { (false, 0) } else { self.path.specificity() };
        (self.host.specificity(), path, self.method.is_some())
    }

    /// Whether the matcher needs to see requests inside TLS that a pod with these `intercepts` does not inspect.
    pub(crate) fn needs_tls_inspection(&self, intercepts: &Intercepts) -> bool {
        let is_for_tls = self.is_secure != Some(false) && intercepts.may_take_tls(self.port);
        is_for_tls && self.needs_request() && !intercepts.inspects(self.host.as_str())
    }

    /// Whether the matcher is for a port that a pod with these `intercepts` does not intercept.
    pub(crate) fn is_for_other_port(&self, intercepts: &Intercepts) -> bool {
        let usual = (self.is_secure == Some(true) && !intercepts.may_take_tls(None)).then_some(443);
        intercepts.leaves_alone(self.port.or(usual))
    }

    fn needs_request(&self) -> bool {
        !self.path.is_any_path() || self.method.is_some() || !self.headers.is_empty()
    }
}
