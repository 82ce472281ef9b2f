//! Fuzzes the parsers for other clusters, outside hosts and webhooks. Every parser gets every input.
//!
//! A connection's first bytes are compared with httparse, and a gateway's path with decoding first and splitting
//! second, as a server does. A kubeconfig's copy must read as the original did. The other parsers must only terminate.

use ctrlmesh_pod::gateway::Gateway;
use ctrlmesh_pod::intercept::KubeconfigFile;
use ctrlmesh_pod::kubeconfig::Kubeconfig;
use ctrlmesh_pod::volume_path::VolumePath;
use ctrlmesh_policy::egress::{SniffedProtocol, in_hosts_file};
use ctrlmesh_policy::webhook::ReviewedObject;
use ctrlmesh_wire::host::host_name;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::Mutator;
use crate::maps::mutate_value;

/// Checks one input, and panics if ctrlmesh gets it wrong.
pub fn check(input: &[u8]) -> Option<()> {
    opening(input);
    kubeconfig(input);
    ReviewedObject::read(input);
    ctrlmesh_ebpf::dialled(input);
    let text = str::from_utf8(input).ok()?;
    in_hosts_file(text, "localhost");
    if let Some(name) = host_name(text) {
        assert_eq!(host_name(&name), Some(name));
    }
    gateway(text)
}

fn opening(input: &[u8]) {
    let ours = SniffedProtocol::of(input);
    // More bytes never change an answer.
    assert!(SniffedProtocol::of(&input[..input.len() / 2]).is_none_or(|early| Some(early) == ours));
    let mut headers = [httparse::EMPTY_HEADER; 8];
    let mut request = httparse::Request::new(&mut headers);
    let is_whole = request.parse(input).is_ok_and(|it| it.is_complete());
    let is_usual = |method: &str| {
        method.len() < 20
            && method.bytes().all(|it| it.is_ascii_uppercase())
            && input.starts_with(method.as_bytes())
    };
    if is_whole && request.method.is_some_and(is_usual) && request.path.is_some_and(|it| it.starts_with('/'))
    {
        assert_eq!(ours, Some(SniffedProtocol::Http1));
    }
}

fn gateway(path: &str) -> Option<()> {
    let ours = "/apis/*/{cluster}/proxy".parse::<Gateway>().unwrap().strip_prefix(path).ok()?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let decoded = decode(path);
    let theirs = match Vec::from_iter(decoded.split('/').filter(|it| !it.is_empty()))[..] {
        ["apis", _, cluster, "proxy", ref rest @ ..] if !rest.is_empty() => {
            Some((cluster.to_owned(), rest.join("/")))
        }
        _ => None,
    };
    let ours = ours.as_ref().map(|it| (it.cluster.clone(), decode(&it.path).trim_matches('/').to_owned()));
    assert_eq!(ours.filter(|(_, rest)| !rest.is_empty()), theirs);
    Some(())
}

fn kubeconfig(input: &[u8]) -> Option<()> {
    let at = VolumePath { volume: "v".into(), path: "a/config".into(), seen_at: "/etc/a/config".into() };
    let read = |content: &[u8]| {
        Kubeconfig::parse(content, &KubeconfigFile { cluster: None, at: at.clone() }, &[], &[].into())
    };
    let servers =
        |it: &Kubeconfig| Vec::from_iter(it.entries.iter().map(|it| (it.name.clone(), it.server.clone())));
    let original = read(input).ok()?;
    let copy = original.copy_for_operator(|_| "CA".into());
    // YAML takes no key of more than 1,024 characters, and no kubeconfig has one.
    copy.split(|byte| *byte == b'\n').all(|line| line.len() < 1024).then_some(())?;
    assert_eq!(servers(&read(&copy).unwrap()), servers(&original));
    Some(())
}

/// Derives the next input from `input`.
pub fn mutate(input: &[u8], mutator: &mut Mutator) -> Vec<u8> {
    match serde_json::from_slice::<Value>(input) {
        Ok(mut value) if mutator.one_in(2) => {
            mutate_value(&mut value, mutator);
            value.to_string().into()
        }
        _ => mutator.raw(input),
    }
}
