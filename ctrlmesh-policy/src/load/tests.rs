use ctrlmesh_wire::manifest::MAX_FILE_BYTES;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const EXAMPLES: &str = concat!(
    include_str!("../../../examples/policies/breaker.yaml"),
    "---\n",
    include_str!("../../../examples/policies/egress.yaml"),
    "---\n",
    include_str!("../../../examples/policies/faults.yaml"),
    "---\n",
    include_str!("../../../examples/policies/root.yaml"),
    "---\n",
    include_str!("../../../examples/policies/shard.yaml"),
);

fn examples() -> Vec<Value> {
    ctrlmesh_wire::manifest::parse(EXAMPLES.as_bytes()).unwrap()
}

fn resource(kind: &str, spec: &str) -> String {
    format!("apiVersion: {API_VERSION}\nkind: {kind}\nmetadata: {{name: x}}\nspec: {spec}\n")
}

fn errors(text: impl AsRef<[u8]>) -> Vec<String> {
    load(text.as_ref()).unwrap_err().errors().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_error(text: impl AsRef<[u8]>, expected: &str) {
    let errors = errors(text);
    assert!(matches!(errors.as_slice(), [only] if only.contains(expected)), "{errors:?} lacks {expected:?}");
}

#[test]
fn no_field_is_lost_in_either_spelling() {
    let PolicyResources { shards, breakers, faults } = load(EXAMPLES.as_bytes()).unwrap();
    let written = json!([shards, breakers, faults]);
    let of_kind = |kind| examples().into_iter().filter(|it| it["kind"] == kind).collect::<Vec<_>>();
    assert_eq!(written, json!(KINDS.map(of_kind)));
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_resources() {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let windows = format!("\u{feff}{}", EXAMPLES.replace('\n', "\r\n"));
    let list =
        json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": examples()});
    let others = "apiVersion: v1\nkind: ConfigMap\ndata: {1: x, on: 12e45678}\n---\n\
                  apiVersion: kuma.io/v1alpha1\nkind: CircuitBreaker\nconf: {}\n---\n\
                  apiVersion: ctrlmesh.kusionstack.io/v1alpha1\nkind: ManagerState\n";
    let emoji = r#"{"kind": "Secret", "a": "\ud83d\ude00\/"}"#;
    for (name, bytes) in [
        ("BOM and CRLF", windows.clone().into_bytes()),
        ("UTF-16LE", utf16(&windows, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&windows, u16::to_be_bytes)),
        ("files with BOMs, joined", EXAMPLES.replace("---\n", "---\n\u{feff}").into_bytes()),
        ("empty documents", format!("---\n# none\n---\n{EXAMPLES}---\nnull\n...\n---\n").into_bytes()),
        ("other kinds", format!("{others}---\n{EXAMPLES}").into_bytes()),
        ("JSON List", format!("{list:#}").replace("  ", "\t").into_bytes()),
        ("YAML List", serde_saphyr::to_string(&list).unwrap().into_bytes()),
        ("JSON stream", examples().iter().flat_map(|it| format!("{it:#}\n").into_bytes()).collect()),
        ("JSON on one line", examples().iter().fold(emoji.to_owned(), |all, it| format!("{all}{it}")).into()),
    ] {
        assert_eq!(load(&bytes), load(EXAMPLES.as_bytes()), "{name}");
    }
}

#[test]
fn what_a_cluster_adds_is_accepted() {
    let exported = format!(
        "apiVersion: {API_VERSION}\nkind: ShardingConfig\nmetadata:\n  name: x\n  namespace: ''\n  generation: 2\n  \
         creationTimestamp: 2025-01-02T03:04:05Z\n  deletionTimestamp: null\n  resourceVersion: '7'\n  \
         managedFields: [{{manager: kubectl, fieldsV1: {{'f:spec': {{.: {{}}}}}}}}]\n\
         spec:\n  selector:\n    matchLabels:\n  webhook: {{certDir: /c, port: 443.0}}\n  fenceWrites: yes\n\
         status: {{newer: 1}}"
    );
    let shard = load(exported.as_bytes()).unwrap().shards.remove(0);
    assert_eq!(shard.metadata.namespace, None);
    assert_eq!(
        json!(shard.spec),
        json!({"selector": {}, "webhook": {"certDir": "/c", "port": 443}, "fenceWrites": true})
    );
}

#[test]
fn an_empty_file_is_an_empty_policy() {
    for text in ["", "\n", "\u{feff}", "# nothing\n", "---\n", "kind: List\nitems: []"] {
        assert_eq!(load(text.as_bytes()), Ok(PolicyResources::default()), "{text:?}");
    }
}

#[test]
fn a_mistake_is_reported_with_its_path_and_fix() {
    let shard = |spec| resource("ShardingConfig", spec);
    let rule =
        |rule| resource("CircuitBreaker", &format!("{{rateLimitings: [{{name: a}}, {{name: b, {rule}}}]}}"));
    let fault = |fault| resource("FaultInjection", &format!("{{httpFault: [{fault}]}}"));
    for (text, expected) in [
        (
            shard("{limits: [{objectSelector: {}}]}"),
            r#"ShardingConfig/x: spec.limits[0].objectSelector: unknown field; did you mean "selector"?"#,
        ),
        (shard("{limits: [{relatedResources: []}]}"), r#"did you mean "relateResources"?"#),
        (shard("{matchLabels: {}}"), r#"indent it under "selector""#),
        (shard("{selector: {app: db}}"), "the fields here are matchExpressions, matchLabels"),
        (
            shard("{selector: {matchLabels: {a: true}}}"),
            "matchLabels.a: must be a string, not true; put it in quotes",
        ),
        (shard("{selector: {matchLabels: {a: no}}}"), "must be a string, not false"),
        (shard("{selector: {matchLabels: {a: }}}"), "must be a string, not empty"),
        (shard("{fenceWrites: 'true'}"), "must be true or false"),
        (shard("{limits: {selector: {}}}"), "spec.limits: must be a list"),
        (shard("{root: {prefix: a, targetStatefulset: b}}"), r#"did you mean "targetStatefulSet"?"#),
        (shard("{root: {targetStatefulSet: a}}"), "spec.root.prefix: is required"),
        (shard(""), "spec: is required"),
        (
            rule("triggerPolicy: ForceOpen"),
            r#"rateLimitings[1].triggerPolicy: unknown value "ForceOpen"; did you mean "ForceOpened"?"#,
        ),
        (rule("enforcement: Warn"), "use one of Enforce, Audit"),
        (rule("bucket: {burst: -1, limit: 1, interval: 1s}"), "burst: -1 is out of range"),
        (rule("bucket: {burst: 1, limit: 0.5, interval: 1s}"), "limit: 0.5 is not a whole number"),
        (rule("bucket: {burst: 1, limit: 1, interval: 60}"), "interval: 60 has no unit; write 60s"),
        (rule("bucket: {burst: 1, limit: 1, interval: 1d}"), r#"interval: "1d" is not a duration"#),
        (fault("{abort: {httpStatus: 500, percent: 5%}}"), "abort.percent: \"5%\" is not a percentage"),
        (fault("{match: [{url: u, metod: GET}]}"), "httpFault[0].match[0].metod: unknown field"),
        (fault("{match: {resources: [{verb: [get]}]}}"), "match.resources[0].verb: unknown field"),
        (fault("{match: pods}"), "match: must be a set of fields"),
        (fault("{effectiveTime: {daysOfWeek: [1, 7]}}"), "daysOfWeek[1]: 7 is out of range; use 0 to 6"),
        (
            shard("{}").replace("name:", "name: x, namepsace:"),
            r#"metadata.namepsace: unknown field; did you mean "namespace"?"#,
        ),
    ] {
        assert_error(text, expected);
    }
}

#[test]
fn one_pass_reports_every_mistake() {
    let two = resource("CircuitBreaker", "{write: Paused, rateLimitings: [{}]}");
    assert_eq!(errors(format!("{two}---\n{}", resource("FaultInjection", "{disable: true}"))).len(), 3);
}

#[test]
fn a_document_that_was_meant_for_us_is_never_skipped() {
    let good = resource("CircuitBreaker", "{}");
    for (from, to, expected) in [
        ("CircuitBreaker", "circuitbreakers", r#"did you mean "CircuitBreaker"?"#),
        ("CircuitBreaker", "Breaker", "use one of ShardingConfig"),
        ("kind:", "Kind:", "document 1: kind: is required"),
        ("v1alpha1", "v1", "apiVersion: must be ctrlmesh.kusionstack.io/v1alpha1"),
        ("ctrlmesh.kusionstack.io", "ctlmesh.kusionstack.io", "apiVersion: must be"),
        ("ctrlmesh.kusionstack.io", "ctrlmesh.io", "apiVersion: must be"),
        ("ctrlmesh.kusionstack.io/", "", "apiVersion: must be"),
        ("apiVersion", "apiversion", "apiVersion: must be"),
    ] {
        assert_error(good.replace(from, to), expected);
    }
    assert_error("kind: List\nitem: []", "items: is required");
    assert_error("- kind: CircuitBreaker", "is a list");
    assert_error("some words", "not a Kubernetes resource");
}

#[test]
fn nothing_is_defined_twice() {
    let good = resource("CircuitBreaker", "{}");
    assert_error(format!("{good}---\n{good}"), "CircuitBreaker/x: metadata.name: is defined twice");
    assert_error(format!("{good}{good}"), "line 5");
    assert_error("{\"kind\": \"A\"}\n{\"kind\": \"A\",\n\"kind\": \"B\"}", "line 3");
    let elsewhere = good.replace("name: x", "name: x, namespace: b");
    assert_eq!(load(format!("{good}---\n{elsewhere}").as_bytes()).unwrap().breakers.len(), 2);
}

#[test]
fn a_damaged_file_is_rejected() {
    assert_error(b"kind: A\n# caf\xe9\n", "line 2 is not UTF-8");
    assert_error(b"\xff\xfek\0i", "line 1 is not UTF-16LE; save the file as UTF-8");
    assert_error(b"k\0i\0n\0d\0", "NUL bytes in it; save it as UTF-8 text");
    assert_error("kind: A\n\0\0\0", "NUL");
    assert_error("kind: A\nspec: [\n", "not valid YAML");
    assert_error(format!("kind: A\na: {}", "[".repeat(100_000)), "");
}

#[test]
fn a_slip_in_typing_or_pasting_is_named() {
    let good = resource("CircuitBreaker", "\n  selector: {matchLabels: {app: db}}\n  writes: Paused");
    for (from, to, expected) in [
        ("db", "*", "put a * in quotes"),
        ("db", "{{ .Values.app }}", "render the template"),
        ("apiVersion: ", "apiVersion:\u{a0}", "non-breaking"),
        ("  writes", "\u{a0}\u{a0}writes", "non-breaking"),
        ("apiVersion", "```yaml\napiVersion", "Markdown fence"),
        ("apiVersion", "// ours\napiVersion", "start a comment with #"),
        ("  selector", "\tselector", "indent with spaces"),
        ("matchLabels: {app: db}", "matchLabels:app", "space after the colon"),
        ("writes", r#""\e[2J\n""#, r"spec.\u{1b}[2J\n: unknown field"),
    ] {
        assert_error(good.replace(from, to), expected);
    }
}

#[test]
fn the_limit_counts_what_aliases_expand_to() {
    let copies =
        |count| format!("kind: A\na: &a {}\nb: [{}]\n", "x".repeat(1 << 16), vec!["*a"; count].join(","));
    assert!(load(copies(60).as_bytes()).is_ok());
    assert_error(copies(64), "over 4 MiB with its aliases expanded");
    assert_error([copies(40), copies(40)].join("---\n"), "over 4 MiB with its aliases expanded");
    assert_error(vec![b'\n'; MAX_FILE_BYTES + 1], "over 4 MiB");
    let levels = (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 9].join(",")));
    assert_error(format!("kind: A\nl0: &l0 []\n{}", levels.collect::<String>()), "aliases expanded");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn an_edited_file_loads_or_says_why_not(at in 0..EXAMPLES.len(), cut in 0..9_usize, text in "[ -~\n]{0,3}") {
        let mut bytes = EXAMPLES.as_bytes().to_vec();
        bytes.splice(at..(at + cut).min(EXAMPLES.len()), text.bytes());
        match load(&bytes) {
            Ok(resources) => {
                resources.validate();
                let PolicyResources { shards, breakers, faults } = &resources;
                let lists = [json!(shards), json!(breakers), json!(faults)];
                let again: String = lists.map(|it| json!({"kind": "List", "items": it}).to_string()).concat();
                prop_assert_eq!(load(again.as_bytes()), Ok(resources));
            }
            Err(problems) => prop_assert!(problems.has_errors()),
        }
    }
}
