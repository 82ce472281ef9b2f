//! The command line as a person or a script meets it.
#![cfg(test)]

use std::fs;
use std::io::{self, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const BAD: &str = "apiVersion: ctrlmesh.kusionstack.io/v1alpha1\nkind: CircuitBreaker\nmetadata: {name: x}\nspec: {write: Paused}\n";

/// `ctrlmesh LINE`, run among the example policies.
fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctrlmesh"));
    command.args(line.split(' ')).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/policies"));
    command.env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
    command
}

/// The exit code, and everything that was printed.
fn run(line: &str, stdin: &str) -> (i32, String) {
    let (reader, mut writer) = io::pipe().unwrap();
    // A pipe holds only so much, and a command need not read it.
    let stdin = stdin.to_owned();
    std::thread::spawn(move || writer.write_all(stdin.as_bytes()));
    let output = command(line).stdin(reader).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn json_of(line: &str, stdin: &str) -> Value {
    let (_, text) = run(&format!("{line} -o json"), stdin);
    serde_json::from_str(&text).unwrap_or_else(|_| panic!("{text}"))
}

fn example(name: &str) -> String {
    fs::read_to_string(format!("{}/../examples/policies/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_examples_have_no_errors() {
    let report = json_of("check .", "");
    assert_eq!(
        (&report["errors"], report["resources"].as_array().unwrap().len()),
        (&json!(0), 10),
        "{report:#}"
    );
    assert_eq!(run("check root.yaml -f shard.yaml", ""), (0, "ok: 3 resources, 0 warnings\n".to_owned()));
}

#[test]
fn check_names_the_file_the_field_and_the_fix() {
    let (code, text) = run("check - missing.yaml root.yaml", BAD);
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(
        lines[0],
        r#"<stdin>: error: CircuitBreaker/x: spec.write: unknown field; did you mean "writes"?"#
    );
    assert!(lines[1].starts_with("missing.yaml: error: cannot be read: "), "{text}");
    assert_eq!((code, lines[2]), (1, "rejected: 2 errors, 0 warnings"));
    let problem = &json_of("check -", BAD)["problems"][0];
    assert_eq!(
        [&problem["file"], &problem["severity"], &problem["field"]],
        ["<stdin>", "error", "spec.write"]
    );
}

#[test]
fn check_rejects_a_shard_that_is_too_large_for_a_cluster_unless_it_is_for_a_policy_file() {
    let names = Vec::from_iter((0..2500).map(|number| format!("n{number:062}"))).join(", ");
    let shard = format!(
        "{{apiVersion: ctrlmesh.kusionstack.io/v1alpha1, kind: ShardingConfig, metadata: {{name: a}}, \
         spec: {{selector: {{}}, shared: [{{namespaces: [{names}]}}]}}}}"
    );
    let (code, text) = run("check -", &shard);
    assert!(code == 1 && text.contains("the limit is 160 KiB"), "{text}");
    assert_eq!(run("check --policy-file -", &shard).0, 0);
}

#[test]
fn a_warning_does_not_fail_check() {
    let (code, text) = run("check -", &example("shard.yaml").replacen("[billing, shop]", "[billing]", 1));
    assert_eq!(code, 0);
    assert!(text.contains(r#"gap: none of them sees pods in namespace "shop""#), "{text}");
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    for (line, code) in [("crds", 0), ("completions zsh", 0), ("check missing.yaml", 1)] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = command(line).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(code), Vec::new()), "{line}");
    }
}

#[test]
fn colour_is_for_those_who_want_it() {
    let coloured = |variables: &[&str]| {
        let output = command("check root.yaml").envs(variables.iter().map(|name| (name, "1"))).output();
        output.unwrap().stdout.contains(&0x1b)
    };
    assert_eq!(
        [&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(coloured),
        [false, true, false]
    );
}

#[test]
fn crds_are_the_same_as_yaml_and_as_json() {
    let documents: Vec<Value> = serde_saphyr::from_multiple(&run("crds", "").1).unwrap();
    assert_eq!(json!(documents), json_of("crds", "")["items"]);
    let short_names: Vec<_> = documents.iter().map(|it| &it["spec"]["names"]["shortNames"][0]).collect();
    assert_eq!(short_names, ["shard", "cbk", "fj"]);
}

#[test]
fn rbac_grants_each_renamed_lock() {
    let list =
        json_of("rbac shard.yaml -n kube-system --service-account queue --lock-resource configmaps", "");
    let (role, binding) = (&list["items"][0], &list["items"][1]);
    assert_eq!(
        role["metadata"],
        json!({"name": "ctrlmesh:operators:queue-operator", "namespace": "kube-system"})
    );
    assert_eq!(
        role["rules"][0]["resourceNames"],
        json!(["queue-operator---others", "queue-operator---tenants"])
    );
    assert_eq!(role["rules"][0]["resources"], json!(["configmaps"]));
    assert_eq!(binding["roleRef"]["name"], role["metadata"]["name"]);
    assert_eq!(
        binding["subjects"],
        json!([{"kind": "ServiceAccount", "namespace": "operators", "name": "queue"}])
    );

    let names = |file| json_of(&format!("rbac {file}"), "")["items"][0]["rules"][0]["resourceNames"].clone();
    assert_eq!(names("root.yaml")[3], "cache-operator---cache-3-normal");
    assert_eq!(names("shadow.yaml"), json!(["queue-operator---dryrun"]));
    let locks = json!([
        {"name": "a", "namespace": "kube-system", "resource": "configmaps"},
        {"name": "b.*"},
        {"name": "default", "resource": "clusterkopfpeerings"},
    ]);
    let spec = json!({"selector": {}, "controller": {"locks": locks}});
    let shard = json!({"apiVersion": "ctrlmesh.kusionstack.io/v1alpha1", "kind": "ShardingConfig", "metadata": {"name": "east"}, "spec": spec});
    let roles = json_of("rbac -", &shard.to_string())["items"].take();
    let by_name = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["a---east"], "verbs": ["get", "update", "patch"]});
    assert_eq!(roles.as_array().map(Vec::len), Some(2), "a peering object is not renamed");
    assert_eq!(
        (&roles[1]["metadata"]["namespace"], &roles[1]["rules"][0]),
        (&json!("kube-system"), &by_name)
    );
    assert_eq!(roles[0]["rules"][0]["resourceNames"], json!(null));

    let (code, text) = run("rbac breaker.yaml", "");
    assert!(code == 1 && text.contains("no lock is renamed"), "{text}");
}

#[test]
fn every_command_has_examples_and_completions() {
    let script = run("completions bash", "").1;
    for name in [
        "check",
        "explain",
        "status",
        "shards",
        "doctor",
        "top",
        "dump",
        "log-level",
        "pause",
        "resume",
        "breaker",
        "rollout",
        "reference",
        "rbac",
        "crds",
        "completions",
    ] {
        let help = run(&format!("{name} --help"), "").1;
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("ctrlmesh {name}")), "{help}");
        assert!(script.contains(&format!("ctrlmesh,{name})")), "{name}");
    }
}

#[test]
fn explain_gives_the_owner_and_the_rule() {
    let (code, text) = run("explain -f shard.yaml -f breaker.yaml delete pods -n shop", "");
    assert_eq!(code, 0);
    let documented = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cli.md")).unwrap();
    assert!(documented.contains(&format!("delete pods -n shop\n{text}```")), "{text}");

    let answer = json_of(
        "explain -f - DELETE Pod/web -n shop --pod-labels app=queue-operator",
        &example("breaker.yaml"),
    );
    assert_eq!(answer["request"], r#"delete pods "web" in namespace "shop""#);
    assert_eq!(answer["guards"][0]["rules"][0]["rule"], "pod-deletes");
}

#[test]
fn explain_refuses_a_broken_policy_or_question() {
    for (line, stdin, expected) in [
        ("explain -f - get pods -n a", BAD, "spec.write: unknown field"),
        ("explain -f root.yaml remove pods -n a", "", "not a Kubernetes verb"),
        ("explain -f root.yaml get pods -n a --pod-labels app", "", "app=db"),
    ] {
        let (code, text) = run(line, stdin);
        assert!(code != 0 && text.contains(expected), "{text}");
    }
}

#[test]
fn the_reference_is_not_stale() {
    let committed = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference.md")).unwrap();
    assert!(
        run("reference", "") == (0, committed),
        "run `cargo run --bin ctrlmesh -- reference > docs/reference.md`"
    );
}

#[test]
fn a_pause_needs_exactly_one_clear_target() {
    for line in [
        "pause",
        "pause db",
        "pause pod/db",
        "pause deploy/",
        "pause deploy/db --all",
        "pause --selector=",
        "pause --all -A",
    ] {
        assert_eq!(run(&format!("{line} --kubeconfig absent"), "").0, 2, "{line}");
    }
    for target in ["deploy/db", "Deployments.apps/db", "statefulset.apps/db", "sts/db", "cbk/x", "--all"] {
        assert!(
            run(&format!("pause {target} --kubeconfig absent"), "").1.contains("cannot read the kubeconfig")
        );
    }
}

#[test]
fn check_has_a_line_for_each_kind_of_traffic_and_holds_workloads_to_the_policy() {
    for (example, expected) in [
        ("webhook", "webhook: new pods of ShardingConfig/widgets"),
        ("multi-cluster", "clusters: the policy names east, south, west"),
        ("egress", "egress: 2 of the rules and faults"),
    ] {
        let (code, text) = run(&format!("check ../{example}"), "");
        assert!(code == 0 && text.starts_with(expected) && text.ends_with(" 0 warnings\n"), "{text}");
    }
    let unopened =
        example("../egress/egress.yaml").replace("egress-inspect: example.com", "egress-inspect: a.test");
    let (_, text) = run("check -", &unopened);
    assert!(text.contains("in Pod/caller, this needs a path") && text.ends_with(" 2 warnings\n"), "{text}");
    let (code, text) =
        run("check -", &example("../webhook/webhook.yaml").replace("certDir: /certs", "certDir: /x"));
    assert!(code == 1 && text.contains("its pods would be refused"), "{text}");
}

#[test]
fn explain_covers_webhooks_other_clusters_and_outside_hosts() {
    for (line, expected) in [
        ("webhook/webhook.yaml create widgets.example.com -n trial", "webhook"),
        (
            "multi-cluster/policy.yaml update widgets.example.com/status -n a --cluster east",
            "members/updates",
        ),
        ("egress/egress.yaml PUT https://example.com/", "it is refused: no rule allows PUT"),
        ("egress/egress.yaml GET https://example.com/broken", "503"),
    ] {
        let (code, text) = run(&format!("explain -f ../{line}"), "");
        assert!(code == 0 && text.contains(expected), "{text}");
    }
}
