//! Works out a pod's [`Intercepts`] from its annotations and mounts.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::{WebhookSpec, keys};
use ctrlmesh_wire::cluster::{self, HOME, NAME_ADVICE};
use ctrlmesh_wire::host::host_name;
use serde_json::Value;

use super::copies::{OriginalMount, mounts};
use super::service_mesh::MeshSidecar;
use crate::intercept::{Intercepts, KubeconfigFile, WebhookServer};
use crate::ports::{ADMIN_PORT, PROXY_PORT, WEBHOOK_PORT};
use crate::volume_path::{VolumePath, steps};

/// The most egress ports of one pod. There is a limit because an install tests each port with a connection.
const MAX_EGRESS_PORTS: usize = 32;

impl Intercepts {
    /// What `pod`, or a pod template, asks for. `webhook` is from its ShardingConfig.
    pub fn of(pod: &Value, webhook: Option<&WebhookSpec>) -> Result<Self, String> {
        let serve = |it: &WebhookSpec| {
            let cert_dir = locate(pod, &it.cert_dir)
                .map_err(|why| format!("its ShardingConfig has a webhook, and {why}"))?;
            Ok::<_, String>(WebhookServer { port: it.port, cert_dir })
        };
        let is_on = |key| each::<_, Vec<_>>(pod, key, boolean).map(|values| values.contains(&true));
        let intercepts = Self {
            apiserver_aliases: super::apiserver_aliases::of(pod),
            mesh_proxy_uid: each::<_, Vec<_>>(pod, keys::MESH_PROXY_UID, uid)?
                .pop()
                .or_else(|| MeshSidecar::of(pod)?.uid()),
            webhook: webhook.map(serve).transpose()?,
            kubeconfigs: each(pod, keys::KUBECONFIGS, |it| kubeconfig(pod, it))?,
            gateways: each(pod, keys::GATEWAYS, str::parse)?,
            egress_ports: each(pod, keys::EGRESS_PORTS, port)?,
            inspected: each(pod, keys::EGRESS_INSPECT, inspected)?,
            egress_ca: each::<_, Vec<_>>(pod, keys::EGRESS_CA, |it| locate(pod, it)).and_then(only)?,
            is_shadow: is_on(keys::SHADOW)? || is_on(keys::PLAN)?,
            is_planning: is_on(keys::PLAN)?,
        };
        intercepts.check().map(|()| intercepts)
    }

    fn check(&self) -> Result<(), String> {
        let (ports, files) = (keys::EGRESS_PORTS, &self.kubeconfigs);
        let names: Vec<_> = files.iter().filter_map(|it| it.cluster.as_ref()).collect();
        let paths: BTreeSet<_> = files.iter().map(|it| (&it.at.volume, &it.at.path)).collect();
        Err(if !self.governs_egress() && (!self.inspected.is_empty() || self.egress_ca.is_some()) {
            format!(
                "no outbound port is intercepted, so nothing can be inspected; add the annotation {ports}"
            )
        } else if self.egress_ports.len() > MAX_EGRESS_PORTS {
            format!("the annotation {ports} can list {MAX_EGRESS_PORTS} ports")
        } else if paths.len() < files.len() || BTreeSet::from_iter(&names).len() < names.len() {
            format!("the annotation {} has a name or a file twice", keys::KUBECONFIGS)
        } else {
            return Ok(());
        })
    }
}

/// Reads each entry of the annotation `key`. Entries are separated by commas or white space.
fn each<T, C: FromIterator<T>>(
    pod: &Value,
    key: &str,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<C, String> {
    let text = match &pod["metadata"]["annotations"][key] {
        Value::Null => "",
        value => value.as_str().ok_or_else(|| format!("the annotation {key} must be in quotes"))?,
    };
    let entries = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|it| !it.is_empty());
    entries.map(read).collect::<Result<_, _>>().map_err(|why| format!("in the annotation {key}, {why}"))
}

fn only(mut files: Vec<VolumePath>) -> Result<Option<VolumePath>, String> {
    match (files.pop(), files.is_empty()) {
        (file, true) => Ok(file),
        _ => Err(format!("the annotation {} names one file; join them", keys::EGRESS_CA)),
    }
}

fn kubeconfig(pod: &Value, entry: &str) -> Result<KubeconfigFile, String> {
    let named = entry.split_once('=').filter(|_| !entry.starts_with('/'));
    let (name, path) = named.map_or((None, entry), |(name, path)| (Some(name), path));
    if let Some(name) = name.filter(|name| !cluster::is_name(name) || *name == HOME) {
        return Err(format!("a cluster cannot be called {name:?}; {NAME_ADVICE}, but not {HOME:?}"));
    }
    match locate(pod, path)? {
        at if at.path.is_empty() => Err(format!("{path} is a whole volume; name the kubeconfig in it")),
        at => Ok(KubeconfigFile { cluster: name.map(str::to_owned), at }),
    }
}

fn boolean(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| format!("{text:?} is neither \"true\" nor \"false\""))
}

fn uid(text: &str) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|uid| *uid != 0)
        .ok_or_else(|| format!("{text:?} is not a uid other than root's"))
}

fn port(text: &str) -> Result<u16, String> {
    match text.parse() {
        Ok(port @ (ADMIN_PORT | PROXY_PORT | WEBHOOK_PORT)) => {
            Err(format!("{port} is one of the agent's own ports"))
        }
        Ok(port @ 1..) => Ok(port),
        _ => Err(format!("{text:?} is not a port; list each, as in \"80, 443\"")),
    }
}

fn inspected(text: &str) -> Result<String, String> {
    let host = match text.strip_prefix("*.") {
        // Clients refuse a certificate for all of a top-level domain.
        Some(rest) => host_name(rest)
            .filter(|it| it.contains('.') && it.ends_with(char::is_alphabetic))
            .map(|it| format!("*.{it}")),
        None => host_name(text),
    };
    host.ok_or_else(|| {
        format!("{text:?} is not a host; write api.example.com, *.example.com or an address, with no port")
    })
}

/// The volume on which the pod's containers find `path`. In one container, the deepest mount counts.
fn locate(pod: &Value, path: &str) -> Result<VolumePath, String> {
    if !path.starts_with('/') {
        return Err(format!("{path:?} is not an absolute path"));
    }
    let wanted = steps(path);
    let below = |mount: &OriginalMount<'_>| {
        Some(steps(mount.path)).filter(|it| wanted.starts_with(it)).and_then(|it| wanted.get(it.len()..))
    };
    let mut found = Vec::new();
    for container in mounts(pod).chunk_by(|one, other| one.container == other.container) {
        let holding = container.iter().filter_map(|mount| Some((mount, below(mount)?)));
        let Some((mount, rest)) = holding.min_by_key(|(_, rest)| rest.len()) else { continue };
        if mount.is_computed {
            return Err(format!("{path} is mounted by subPathExpr; use subPath"));
        }
        let path = [steps(mount.sub_path).as_slice(), rest].concat().join("/");
        found.push(VolumePath {
            volume: mount.volume.to_owned(),
            path,
            seen_at: format!("/{}", wanted.join("/")),
        });
    }
    found.dedup();
    match (found.pop(), found.is_empty()) {
        (Some(only), true) => Ok(only),
        (Some(_), false) => Err(format!("its containers have different volumes at {path}; move one")),
        (None, _) => {
            Err(format!("no container has {path} on a volume, so the agent cannot read it; mount one there"))
        }
    }
}
