use ctrlmesh_wire::problem::{Problems, Severity};

use super::*;

fn strings(list: &str) -> Vec<String> {
    list.split(' ').map(str::to_owned).collect()
}

fn read(groups: &str, resources: &str) -> (String, Problems) {
    let mut problems = Problems::default();
    let targets = targets(&strings(groups), &strings(resources), &mut problems.on("X/y"));
    let shown: Vec<_> =
        targets.iter().map(|it| format!("{}:{}:{}", it.group, it.resource, it.subresource)).collect();
    (shown.join(" "), problems)
}

#[test]
fn what_kubectl_takes_is_understood() {
    for (groups, resources, expected) in [
        ("", "Pods pod Pod po pods/*", ":pods:"),
        ("core v1 core/v1", "pods/Status", ":pods:status"),
        ("apps/v1", "Deployment sts", "apps:deployments: apps:statefulsets:"),
        ("", "deployments.apps deployments.v1.apps", "apps:deployments:"),
        ("*", "NetworkPolicy ingress Endpoints", "*:endpoints: *:ingresses: *:networkpolicies:"),
        ("*", "*/status", "*:*:status"),
        ("", "Widgets.example.com/scale", "example.com:widgets:scale"),
        ("serving.knative.dev", "services", "serving.knative.dev:services:"),
        (" apps", "pods", ":pods: apps:pods:"),
    ] {
        assert_eq!(read(groups, resources), (expected.to_owned(), Problems::default()), "{resources}");
    }
}

#[test]
fn what_would_never_match_is_reported_with_its_fix() {
    for (groups, resources, severity, field, fix) in [
        ("", "deployments", Severity::Warning, "resources[0]", r#"API group "apps""#),
        ("", "secrets podz", Severity::Warning, "resources[1]", r#""pods""#),
        ("*", "deploymnets", Severity::Warning, "resources[0]", r#""deployments""#),
        ("", "widgets", Severity::Warning, "resources[0]", "own group"),
        ("example.com", "BackupPolicy", Severity::Warning, "resources[0]", r#""backuppolicies""#),
        ("*", "prometheus", Severity::Warning, "resources[0]", r#""prometheuses""#),
        ("", "pods/logs", Severity::Warning, "resources[0]", r#""log""#),
        ("", "pods/db-0", Severity::Warning, "resources[0]", "names"),
        ("rbac", "roles", Severity::Warning, "apiGroups[0]", "rbac.authorization.k8s.io"),
        ("app", "deployments", Severity::Warning, "apiGroups[0]", r#""apps""#),
        ("*.k8s.io", "*", Severity::Error, "apiGroups[0]", "not an API group"),
        ("", "pods,secrets", Severity::Error, "resources[0]", "list each"),
        ("", "pod*", Severity::Error, "resources[0]", "alone"),
        ("", "", Severity::Error, "resources[0]", "not a resource"),
    ] {
        let problems = read(groups, resources).1.0;
        let [problem] = problems.as_slice() else { panic!("{resources}: {problems:?}") };
        assert_eq!((problem.severity, problem.field.as_str()), (severity, field), "{problem}");
        assert!(problem.message.contains(fix), "{problem}");
    }
}

#[test]
fn an_empty_list_is_a_wildcard() {
    let mut problems = Problems::default();
    let at = &mut problems.on("X/y");
    let any = Target { group: ANY.into(), resource: ANY.into(), subresource: String::new() };
    assert_eq!(targets(&[], &[], at), [any]);
    assert_eq!(verbs(&[], at), [None]);
    assert_eq!([namespaces(&[], at), objects(&[], at)], [[ANY], [ANY]]);
    assert_eq!(problems, Problems::default());
}

#[test]
fn verbs_and_names_are_understood_or_rejected() {
    let mut problems = Problems::default();
    let at = &mut problems.on("X/y");
    let read = verbs(&strings("DELETE deleteCollection POST"), at);
    assert_eq!(read, [Some(Verb::Delete), Some(Verb::DeleteCollection), None]);
    namespaces(&strings("shop team-* Shop"), at);
    objects(&strings("system:node db-*"), at);
    let fields: Vec<_> = problems.errors().map(|problem| problem.field.as_str()).collect();
    assert_eq!(fields, ["verbs[2]", "namespaces[1]", "namespaces[2]", "names[1]"]);
    assert!(problems.to_string().contains(r#"use "create""#));
}
