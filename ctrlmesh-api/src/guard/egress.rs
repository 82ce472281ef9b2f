//! What can be wrong with the rules on traffic to other hosts.

use crate::problem::Field;
use crate::resource::{CircuitBreakerSpec, ContentType, RestRule, TrafficInterceptRule};

pub const IDLE: &str = "has no effect: this release intercepts only traffic to the apiserver";
const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

pub(super) fn validate(spec: &CircuitBreakerSpec, at: &mut Field<'_>) {
    for (index, limiting) in spec.rate_limitings.iter().enumerate().filter(|it| !it.1.rest_rules.is_empty()) {
        let at = &mut at.item("rateLimitings", index);
        at.child("restRules").warn(IDLE);
        for (index, rule) in limiting.rest_rules.iter().enumerate() {
            rest_rule(rule, &mut at.item("restRules", index));
        }
    }
    if !spec.traffic_intercept_rules.is_empty() {
        at.child("trafficInterceptRules").warn(IDLE);
    }
    for (index, rule) in spec.traffic_intercept_rules.iter().enumerate() {
        intercept_rule(rule, &mut at.item("trafficInterceptRules", index));
    }
}

fn rest_rule(RestRule { url, method }: &RestRule, at: &mut Field<'_>) {
    let fixed = url.strip_suffix("/*").unwrap_or(url);
    if url != "*" && (fixed.is_empty() || fixed.contains(|c: char| c == '*' || c.is_whitespace())) {
        at.child("url").error(format!("{url:?} is not a URL; write one in full, or end it in \"/*\""));
    }
    check_method(method, &mut at.child("method"));
}

fn intercept_rule(rule: &TrafficInterceptRule, at: &mut Field<'_>) {
    if rule.name.trim().is_empty() {
        at.child("name").error("is required: a refusal names its rule");
    }
    if rule.contents.is_empty() {
        at.child("contents").warn("is empty, so the rule never matches");
    }
    let regexps = rule.contents.iter().enumerate().filter(|_| rule.content_type == Some(ContentType::Regexp));
    for (index, text) in regexps {
        check_regex(text, &mut at.item("contents", index));
    }
    for (index, method) in rule.methods.iter().enumerate() {
        check_method(method, &mut at.item("methods", index));
    }
}

pub fn check_regex(text: &str, at: &mut Field<'_>) {
    if let Err(error) = regex_syntax::ast::parse::Parser::new().parse(text) {
        at.error(format!("{text:?} is not a regular expression: {}", error.kind()));
    }
}

pub fn check_method(method: &str, at: &mut Field<'_>) {
    if !matches!(method, "" | "*") && !METHODS.iter().any(|known| known.eq_ignore_ascii_case(method)) {
        at.warn(format!(
            "{method:?} is not a standard HTTP method; use one of {}, or \"*\"",
            METHODS.join(", ")
        ));
    }
}
