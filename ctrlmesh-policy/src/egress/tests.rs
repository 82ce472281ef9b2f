use ctrlmesh_api::resource::RestRule;
use ctrlmesh_wire::host::host_name;
use ctrlmesh_wire::problem::ValidationProblems;
use serde_json::{Value, json};

use super::*;

/// Asks `question` of `METHOD URL`. The methods `TLS` and `TCP` stand for connections that are not opened.
fn ask<T>(line: &str, question: impl FnOnce(&OutboundCall<'_>) -> T) -> T {
    let (method, url) = line.split_once(' ').unwrap();
    let head = Request::builder().method(method).uri(url).body(()).unwrap();
    let is_secure = url.starts_with("https");
    let form = match method {
        "TLS" => OutboundProtocol::Tls,
        "TCP" => OutboundProtocol::Other,
        _ => OutboundProtocol::http(is_secure, &head),
    };
    let port = head.uri().port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let host = host_name(head.uri().host().unwrap()).unwrap();
    question(&OutboundCall { host, port, dialled: Some([10, 0, 0, 9].into()), protocol: form })
}

#[test]
fn a_url_rule_matches_what_the_server_would_read() {
    for (rule, line, expected) in [
        ("POST https://lb.test/pools/*", "POST https://LB.test./pools/a/b", true),
        ("POST https://lb.test/pools/*", "POST https://lb.test//x/../%70ools/a", true),
        ("POST https://lb.test/pools/*", "POST https://lb.test/poolside", false),
        ("POST https://lb.test/pools/*", "PUT https://lb.test/pools/a", false),
        ("POST https://lb.test/pools/*", "POST http://lb.test/pools/a", false),
        ("POST https://lb.test/pools/*", "TLS https://lb.test", false),
        ("* https://lb.test/*", "TLS https://lb.test", true),
        ("* https://lb.test/*", "TCP https://lb.test", false),
        ("* lb.test:8080", "GET http://lb.test:8080/a", true),
        ("* lb.test:8080", "GET http://lb.test/a", false),
        ("GET http://lb.test/a", "GET http://lb.test/a?b", true),
        ("GET http://lb.test/a?b", "GET http://lb.test/a?c", false),
    ] {
        let (method, url) = rule.split_once(' ').unwrap();
        let (rule, mut problems) =
            (RestRule { url: url.into(), method: method.into() }, ValidationProblems::default());
        let matcher = OutboundMatcher::of_rest_rule(&rule, &mut problems.on(""));
        assert_eq!((ask(line, |it| matcher.matches(it)), problems.0.len()), (expected, 0), "{rule:?} {line}");
    }
}

fn verdict(rules: &[Value], line: &str) -> &'static str {
    let compile = |rule: &Value| {
        CompiledTrafficInterceptRule::compile(
            "cb",
            &serde_json::from_value(rule.clone()).unwrap(),
            &mut ValidationProblems::default().on(""),
        )
    };
    let rules: Vec<_> = rules.iter().map(compile).collect();
    ask(line, |call| match CompiledTrafficInterceptRule::callback(&rules, call) {
        TrafficInterceptVerdict::Allowed(_) => "allowed",
        TrafficInterceptVerdict::Denied(_) => "denied",
        TrafficInterceptVerdict::Unlisted => "unlisted",
        TrafficInterceptVerdict::LeftOut(_) => "left out",
    })
}

fn rule(kind: &str, content: &str, methods: &[&str]) -> Value {
    let content_type = if content.contains('\\') { "Regexp" } else { "Normal" };
    json!({"name": "r", "interceptType": kind, "contentType": content_type, "contents": [content], "methods": methods})
}

#[test]
fn a_whitelist_allows_whole_names_and_leaves_out_the_rest() {
    let rules = [rule("Whitelist", r".*\.example\.com", &["GET"]), rule("Blacklist", "old.example.com", &[])];
    for (line, expected) in [
        ("GET http://a.example.com", "allowed"),
        ("TLS https://a.example.com", "allowed"),
        ("PUT http://a.example.com", "left out"),
        ("TCP http://a.example.com", "left out"),
        ("GET http://a.example.com.elsewhere.test", "left out"),
        ("GET http://old.example.com", "denied"),
    ] {
        assert_eq!(verdict(&rules, line), expected, "{line}");
    }
}

#[test]
fn a_spelled_out_host_beats_a_pattern_and_a_blacklist_wins_a_tie() {
    let (allow, line) = (rule("Whitelist", "a.test", &[]), "GET http://a.test");
    assert_eq!(verdict(&[rule("Blacklist", r"\.test", &[]), allow.clone()], line), "allowed");
    assert_eq!(verdict(&[rule("Blacklist", "a.test", &[]), allow], line), "denied");
    assert_eq!(verdict(&[rule("Blacklist", "b.test", &[])], line), "unlisted");
    assert_eq!(verdict(&[rule("Blacklist", "10.0.0.9", &[])], line), "denied", "no name hides the address");
}

#[test]
fn a_protocol_is_detected_as_soon_as_it_can_be() {
    for (bytes, expected) in [
        (&b""[..], None),
        (b"GET", None),
        (b"GET /a HTTP/1.", None),
        (b"GET /a HTTP/1.1\r\n", Some(SniffedProtocol::Http1)),
        (b"PRI * HTTP/2.0\r\n", None),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Some(SniffedProtocol::Http2)),
        (&[22, 3, 1], Some(SniffedProtocol::Tls)),
        (b"GET key\r\n", Some(SniffedProtocol::Other)),
        (b"CONNECT a:443 HTTP/1.1\r\n", Some(SniffedProtocol::Other)),
        (b"SSH-2.0-x", Some(SniffedProtocol::Other)),
    ] {
        assert_eq!(SniffedProtocol::of(bytes), expected, "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_host_has_one_spelling() {
    assert_eq!(host_name("[::ffff:10.0.0.1]").as_deref(), Some("10.0.0.1"));
    for bad in ["", "a..b", "-a", "a/b", "10.1", "0x7f000001", "2130706433"] {
        assert_eq!(host_name(bad), None, "{bad}");
    }
    let hosts = "# 10.0.0.1 a\n10.0.0.2 b A # c\n::1\ta";
    assert_eq!(in_hosts_file(hosts, "a"), ["10.0.0.2", "::1"].map(|it| it.parse::<IpAddr>().unwrap()));
    assert!(in_hosts_file(hosts, "c").is_empty());
}

#[test]
fn only_a_public_address_is_exchanged_for_those_of_its_name() {
    let dialled = ["10.0.0.1", "10.0.0.2", "fd00::2", "100.64.0.2", "192.0.2.1"];
    let verdicts = dialled.map(|it| may_stand_in(&[[10, 0, 0, 1].into()], it.parse().unwrap()));
    assert_eq!(verdicts, [true, false, false, false, true]);
}
