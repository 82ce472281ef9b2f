use ctrlmesh_wire::problem::{ProblemSeverity, ValidationProblems};

use super::*;

fn strings(list: &str) -> Vec<String> {
    list.split(' ').map(str::to_owned).collect()
}

fn read(groups: &str, resources: &str) -> (String, ValidationProblems) {
    let mut problems = ValidationProblems::default();
    let targets = resource_patterns(&strings(groups), &strings(resources), &mut problems.on("X/y"));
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
        assert_eq!(
            read(groups, resources),
            (expected.to_owned(), ValidationProblems::default()),
            "{resources}"
        );
    }
}

#[test]
fn what_would_never_match_is_reported_with_its_fix() {
    for (groups, resources, severity, field, fix) in [
        ("", "deployments", ProblemSeverity::Warning, "resources[0]", r#"API group "apps""#),
        ("", "secrets podz", ProblemSeverity::Warning, "resources[1]", r#""pods""#),
        ("*", "deploymnets", ProblemSeverity::Warning, "resources[0]", r#""deployments""#),
        ("", "widgets", ProblemSeverity::Warning, "resources[0]", "own group"),
        ("example.com", "BackupPolicy", ProblemSeverity::Warning, "resources[0]", r#""backuppolicies""#),
        ("*", "prometheus", ProblemSeverity::Warning, "resources[0]", r#""prometheuses""#),
        ("", "pods/logs", ProblemSeverity::Warning, "resources[0]", r#""log""#),
        ("", "pods/db-0", ProblemSeverity::Warning, "resources[0]", "names"),
        ("rbac", "roles", ProblemSeverity::Warning, "apiGroups[0]", "rbac.authorization.k8s.io"),
        ("app", "deployments", ProblemSeverity::Warning, "apiGroups[0]", r#""apps""#),
        ("*.k8s.io", "*", ProblemSeverity::Error, "apiGroups[0]", "not an API group"),
        ("", "pods,secrets", ProblemSeverity::Error, "resources[0]", "list each"),
        ("", "pod*", ProblemSeverity::Error, "resources[0]", "alone"),
        ("", "", ProblemSeverity::Error, "resources[0]", "not a resource"),
    ] {
        let problems = read(groups, resources).1.0;
        let [problem] = problems.as_slice() else { panic!("{resources}: {problems:?}") };
        assert_eq!((problem.severity, problem.field.as_str()), (severity, field), "{problem}");
        assert!(problem.message.contains(fix), "{problem}");
    }
}

#[test]
fn an_empty_list_is_a_wildcard() {
    let mut problems = ValidationProblems::default();
    let at = &mut problems.on("X/y");
    let any = ResourcePattern { group: ANY.into(), resource: ANY.into(), subresource: String::new() };
    assert_eq!(resource_patterns(&[], &[], at), [any]);
    assert_eq!(verbs(&[], at), [None]);
    assert_eq!([namespaces(&[], at), objects(&[], at)], [[ANY], [ANY]]);
    assert_eq!(problems, ValidationProblems::default());
}

#[test]
fn verbs_and_names_are_understood_or_rejected() {
    let mut problems = ValidationProblems::default();
    let at = &mut problems.on("X/y");
    let read = verbs(&strings("DELETE deleteCollection POST"), at);
    assert_eq!(read, [Some(Verb::Delete), Some(Verb::DeleteCollection), None]);
    namespaces(&strings("shop team-* Shop"), at);
    objects(&strings("system:node db-*"), at);
    let fields: Vec<_> = problems.errors().map(|problem| problem.field.as_str()).collect();
    assert_eq!(fields, ["verbs[2]", "namespaces[1]", "namespaces[2]", "names[1]"]);
    assert!(problems.to_string().contains(r#"use "create""#));
}
