//! Reads a kubeconfig, and writes the copy that its operator sees.
//!
//! No error quotes the file, but for the names of its clusters.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ctrlmesh_wire::cluster::{HOME, NAME_ADVICE, is_name};
use ctrlmesh_wire::encoding::json_as_yaml;
use ctrlmesh_wire::host::host_name;
use http::Uri;
use serde_json::Value;

use crate::address::ApiserverEndpoint;
use crate::gateway::Gateway;
use crate::intercept::KubeconfigFile;
use crate::volume_path::VolumePath;

pub use crate::address::{SERVICE_NAMES, ServerAddress};

/// A kubeconfig that can be intercepted.
pub struct Kubeconfig {
    document: Value,
    /// One entry for each of the file's `clusters`, in their order.
    pub entries: Vec<KubeconfigCluster>,
}

/// One cluster, with the certificates of the users that its contexts pair it with.
#[derive(Clone)]
pub struct KubeconfigCluster {
    /// The cluster's name in policies.
    pub name: String,
    /// The host and port of the cluster's server.
    pub server: ServerAddress,
    /// Whether the server is the pod's own apiserver.
    pub is_home: bool,
    /// The server's path, which may be empty.
    pub gateway: Gateway,
    /// The name that the server's certificate must have, if that is not its host.
    pub tls_name: Option<String>,
    /// The CA that verifies the server. With none, the public authorities do.
    pub authority: Option<PemSource>,
    /// Client certificates, each with its key.
    pub identities: Vec<[PemSource; 2]>,
}

/// PEM, or where to find it.
#[derive(Clone)]
pub enum PemSource {
    /// The PEM itself, which was in the kubeconfig.
    Data(Vec<u8>),
    /// A file on the kubeconfig's volume.
    File(VolumePath),
}

impl KubeconfigCluster {
    /// Why the agent could not tell this cluster's requests from those of `other`. `None` if it could.
    pub fn conflict(&self, other: &Self) -> Option<String> {
        let (name, theirs) = (&self.name, &other.name);
        Some(if self.is_home || other.is_home {
            return None;
        } else if self.server != other.server {
            (name == theirs).then(|| {
                format!("another server's cluster is called {name} too; list the file as NAME=PATH")
            })?
        } else if self.tls_name != other.tls_name {
            format!(
                "clusters {name} and {theirs} differ in tls-server-name at one address; give each a host name"
            )
        } else if name != theirs && self.gateway.to_string() == other.gateway.to_string() {
            format!("clusters {name} and {theirs} have the same server; give them one name")
        } else {
            return None;
        })
    }
}

impl Kubeconfig {
    /// Reads the content of `file`, for a pod whose own apiserver is `home` and is also called by `aliases`.
    pub fn parse(
        content: &[u8],
        file: &KubeconfigFile,
        home: &[ApiserverEndpoint],
        aliases: &BTreeSet<ServerAddress>,
    ) -> Result<Self, String> {
        let documents =
            ctrlmesh_wire::manifest::objects(content).map_err(|_| "it is not valid YAML or JSON")?;
        let document = documents.into_iter().next().unwrap_or_default();
        let clusters = list(&document, "clusters");
        match (clusters.len(), &file.cluster) {
            (0, _) => return Err("it has no clusters".to_owned()),
            (count @ 2.., Some(name)) => {
                return Err(format!(
                    "it has {count} clusters, which cannot all be {name}; list its path alone"
                ));
            }
            _ => {}
        }
        let is_home = |server: &ServerAddress| server.is_one_of(home) || aliases.contains(server);
        let entries = clusters.iter().map(|cluster| {
            entry(&document, cluster, file, is_home)
                .map_err(|why| format!("cluster {}: {why}", cluster["name"]))
        });
        Ok(Self { entries: entries.collect::<Result<_, _>>()?, document })
    }

    /// The copy that the operator reads: the same file, except that each cluster trusts only the CA that `authority`
    /// gives for it, as PEM.
    pub fn copy_for_operator(&self, authority: impl Fn(&KubeconfigCluster) -> String) -> Vec<u8> {
        let mut document = self.document.clone();
        let clusters = document.get_mut("clusters").and_then(Value::as_array_mut).into_iter().flatten();
        for (cluster, entry) in clusters.zip(&self.entries) {
            if let Some(Value::Object(cluster)) = cluster.get_mut("cluster") {
                // The agent tells servers apart by the name that a client sends, so that must be the host.
                cluster
                    .retain(|key, _| !["certificate-authority", "tls-server-name"].contains(&key.as_str()));
                cluster.insert(
                    "certificate-authority-data".to_owned(),
                    BASE64_STANDARD.encode(authority(entry)).into(),
                );
            }
        }
        json_as_yaml(&format!("{document:#}\n")).into_bytes()
    }
}

fn entry(
    document: &Value,
    named: &Value,
    file: &KubeconfigFile,
    is_home: impl Fn(&ServerAddress) -> bool,
) -> Result<KubeconfigCluster, String> {
    let cluster = &named["cluster"];
    if cluster["insecure-skip-tls-verify"] == true {
        return Err(
            "it has insecure-skip-tls-verify, and the agent always verifies; give it its CA".to_owned()
        );
    }
    if text(cluster, "proxy-url").is_some() {
        return Err("it has a proxy-url, and what goes through a proxy cannot be intercepted".to_owned());
    }
    let (server, path) = server(text(cluster, "server").unwrap_or_default())?;
    let is_home = is_home(&server);
    let name = file.cluster.as_deref().or(text(named, "name")).unwrap_or_default();
    if !is_home && (!is_name(name) || name == HOME) {
        return Err(format!(
            "it needs another name in policies; list the file as NAME=PATH, and {NAME_ADVICE}, but not {HOME:?}"
        ));
    }

    let contexts = list(document, "contexts").iter().map(|it| &it["context"]);
    let paired: Vec<_> = contexts.filter(|it| it["cluster"] == named["name"]).map(|it| &it["user"]).collect();
    let mut identities = Vec::new();
    for user in list(document, "users").iter().filter(|it| paired.contains(&&it["name"])) {
        let [certificate, key] =
            ["client-certificate", "client-key"].map(|it| material(&user["user"], it, file));
        identities.extend(certificate?.zip(key?).map(<[_; 2]>::from));
    }
    if is_home && !identities.is_empty() {
        return Err("it is the pod's own apiserver, for which the agent passes on only tokens".to_owned());
    }
    Ok(KubeconfigCluster {
        name: name.to_owned(),
        gateway: Gateway::fixed(&path, name),
        tls_name: text(cluster, "tls-server-name").map(str::to_owned),
        authority: if is_home { None } else { material(cluster, "certificate-authority", file)? },
        server,
        is_home,
        identities,
    })
}

fn server(url: &str) -> Result<(ServerAddress, String), String> {
    let url = if url.contains("://") { url.parse::<Uri>() } else { format!("https://{url}").parse() };
    let url = url.ok().filter(|url| url.scheme_str() == Some("https"));
    let server = url.and_then(|url| {
        let server = ServerAddress { host: host_name(url.host()?)?, port: url.port_u16().unwrap_or(443) };
        (server.port != 0).then(|| (server, url.path().to_owned()))
    });
    server.ok_or_else(|| "its server is no URL of the form https://HOST:PORT".to_owned())
}

/// The field `key-data`, or else the file that `key` names.
fn material(object: &Value, key: &str, file: &KubeconfigFile) -> Result<Option<PemSource>, String> {
    if let Some(data) = text(object, &format!("{key}-data")) {
        let data = BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""));
        return data.map(|it| Some(PemSource::Data(it))).map_err(|_| format!("{key}-data is not base64"));
    }
    let beside = |path| {
        let outside =
            || format!("{key} is outside the kubeconfig's volume; project both into one, or use {key}-data");
        file.at.beside(path).map(PemSource::File).ok_or_else(outside)
    };
    text(object, key).map(beside).transpose()
}

fn list<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

fn text<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object[key].as_str().filter(|it| !it.is_empty())
}
