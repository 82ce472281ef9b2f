//! Mounts the agent's copies of kubeconfigs, and its CA bundle, so that the pod's own containers trust the agent for
//! other clusters and inspected hosts.
//!
//! As with the service account, a volume that holds a kubeconfig moves aside, and the agent's copy takes its place.

use ctrlmesh_api::resource::keys;
use serde_json::{Value, json};

use super::patch::{PatchBuilder, items};
use super::pod_json::{meshed_containers, own_containers};
use super::volumes::mount;
use crate::intercept::{BUNDLE_DIR, BUNDLE_FILE, COPIES_VOLUME, Intercepts, VOLUMES_DIR};
use crate::volume_path::steps;

const BUNDLE_MOUNT: &str = "/var/run/secrets/ctrlmesh/egress";
/// The variables that name a CA bundle. Between them they cover Go, OpenSSL, rustls, Python's requests, the AWS SDKs
/// and Node.
const BUNDLE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];

/// A mount of one of the pod's own containers, as it was before injection.
pub struct OriginalMount<'a> {
    /// The container's JSON pointer.
    pub container: String,
    index: usize,
    pub path: &'a str,
    pub volume: &'a str,
    pub sub_path: &'a str,
    /// Whether the mount has a `subPathExpr`.
    pub is_computed: bool,
    /// Whether an earlier injection has already pointed the mount at the agent's copy.
    is_copy: bool,
}

/// Every mount of the pod's own containers, as it was before injection.
pub fn mounts(pod: &Value) -> Vec<OriginalMount<'_>> {
    let all = own_containers(pod).flat_map(|(pointer, container)| {
        items(container, "/volumeMounts").iter().enumerate().map(move |(index, mount)| {
            let text = |key: &str| mount[key].as_str().unwrap_or_default();
            let is_copy = text("name") == COPIES_VOLUME;
            let (volume, sub_path) = match text("subPath") {
                sub_path if is_copy => sub_path.split_once('/').unwrap_or((sub_path, "")),
                sub_path => (text("name"), sub_path),
            };
            let (container, is_computed) = (pointer.clone(), !text("subPathExpr").is_empty());
            OriginalMount {
                container,
                index,
                path: text("mountPath"),
                volume,
                sub_path,
                is_computed,
                is_copy,
            }
        })
    });
    all.filter(|it| !it.path.starts_with(VOLUMES_DIR)).collect()
}

/// The mount of `volume` in the directory of its name below [`VOLUMES_DIR`].
pub fn mount_by_name(volume: &str, read_only: bool) -> Value {
    mount(volume, &format!("{VOLUMES_DIR}/{volume}"), read_only)
}

/// Points each mount that shows a kubeconfig at the agent's copy, and adds the CA bundle if any host is inspected.
pub fn mount_copies(patch: &mut PatchBuilder, intercepts: &Intercepts, warnings: &mut Vec<String>) {
    let pod = patch.document.clone();
    let all = mounts(&pod);
    for (pointer, container) in meshed_containers(&pod) {
        let list = format!("{pointer}/volumeMounts");
        let shows_kubeconfig = |mount: &&OriginalMount<'_>| {
            let mut files =
                intercepts.kubeconfigs.iter().map(|it| &it.at).filter(|it| it.volume == mount.volume);
            !mount.is_computed && files.any(|it| steps(&it.path).starts_with(&steps(mount.sub_path)))
        };
        for mount in all.iter().filter(|it| it.container == pointer && !it.is_copy).filter(shows_kubeconfig) {
            let at = format!("{list}/{}", mount.index);
            patch.set(&at, "name", COPIES_VOLUME.into());
            patch.set(
                &at,
                "subPath",
                [&[mount.volume], steps(mount.sub_path).as_slice()].concat().join("/").into(),
            );
            patch.set(&at, "readOnly", true.into());
            add_once(patch, &list, "mountPath", mount_by_name(mount.volume, true));
        }
        if !intercepts.inspected.is_empty() {
            trust_bundle(patch, &pointer, container, warnings);
        }
    }
}

fn trust_bundle(patch: &mut PatchBuilder, pointer: &str, container: &Value, warnings: &mut Vec<String>) {
    let mut bundle = mount(COPIES_VOLUME, BUNDLE_MOUNT, true);
    bundle["subPath"] = BUNDLE_DIR.into();
    add_once(patch, &format!("{pointer}/volumeMounts"), "mountPath", bundle);
    for name in BUNDLE_VARIABLES {
        let variable = json!({"name": name, "value": format!("{BUNDLE_MOUNT}/{BUNDLE_FILE}")});
        if items(container, "/env").iter().any(|it| it["name"] == name && *it != variable) {
            warnings.push(format!(
                "container {} sets {name}, so it may not trust the agent for inspected hosts; name that file in \
                 the annotation {} instead",
                container["name"],
                keys::EGRESS_CA
            ));
        }
        add_once(patch, &format!("{pointer}/env"), "name", variable);
    }
}

/// Adds `entry` to a list, unless that has one with the same `key`.
fn add_once(patch: &mut PatchBuilder, list: &str, key: &str, entry: Value) {
    if items(&patch.document, list).iter().all(|it| it[key] != entry[key]) {
        patch.push(list, entry);
    }
}
