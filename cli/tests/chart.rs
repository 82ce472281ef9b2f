//! The chart, and `ctrlmesh inject`, against the types that they must agree with.
#![cfg(test)]

use std::fs;
use std::process::{Command, Output};

use ctrlmesh_pod::inject::InjectionSettings;
use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn ctrlmesh(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_ctrlmesh")).args(arguments).current_dir(ROOT).output().unwrap()
}

fn chart(file: &str) -> String {
    fs::read_to_string(format!("{ROOT}/deploy/helm/ctrlmesh/{file}")).unwrap()
}

#[test]
fn the_charts_crds_are_the_generated_ones() {
    let is_current = ctrlmesh(&["crds"]).stdout == chart("files/crds.yaml").as_bytes();
    assert!(is_current, "run `cargo run --bin ctrlmesh -- crds > deploy/helm/ctrlmesh/files/crds.yaml`");
}

#[test]
fn the_charts_defaults_are_the_injectors() {
    let (values, metadata): (Value, Value) = (
        serde_saphyr::from_str(&chart("values.yaml")).unwrap(),
        serde_saphyr::from_str(&chart("Chart.yaml")).unwrap(),
    );
    assert_eq!(
        serde_json::from_value::<InjectionSettings>(values["injection"].clone()).unwrap(),
        InjectionSettings::default()
    );
    assert_eq!(metadata["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn inject_meshes_workloads_once_and_passes_the_rest() {
    let once = ctrlmesh(&["inject", "-f", "examples/operator/deploy"]).stdout;
    let objects = ctrlmesh_wire::manifest::objects(&once).unwrap();
    let meshed = objects
        .iter()
        .filter(|it| it["spec"]["template"]["spec"]["initContainers"][0]["name"] == "ctrlmesh-init");
    assert_eq!(meshed.map(|it| &it["kind"]).collect::<Vec<_>>(), ["Deployment", "StatefulSet"]);
    assert!(objects.iter().any(|it| it["kind"] == "ClusterRole"));

    let saved = format!("{}/injected.yaml", env!("CARGO_TARGET_TMPDIR"));
    fs::write(&saved, &once).unwrap();
    assert_eq!(ctrlmesh(&["inject", "-f", &saved]).stdout, once);

    let nothing = ctrlmesh(&["inject", "-f", "examples/operator/deploy/crd.yaml"]);
    assert!(!nothing.status.success() && String::from_utf8_lossy(&nothing.stderr).contains("no pod"));
}
