//! How to run the program of each client library, once `cargo xtask` has built it.

use tokio::process::Command;

use crate::pod::Pod;
use crate::sandbox::{CACHE, CHECKOUT};

/// For a loaded machine: a cheaper start, and longer than fabric8's 10 s for a first request, which loads classes.
const JAVA_OPTIONS: [&str; 4] = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Dkubernetes.connection.timeout=90000",
    "-Dkubernetes.request.timeout=90000",
];

/// A client library, and how it fills its cache. Its program follows the ConfigMaps of every namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientLibrary {
    /// client-go with protobuf, listing and then watching. It also takes, in any combination:
    /// `--selector=LABELS` or `--inform=false`; `--lock=NAMESPACE/NAME` with `--lease-duration=15s`; and, to patch an existing
    /// ConfigMap in a loop, `--write=NAMESPACE/NAME` with `--write-interval=50ms`.
    ClientGo,
    /// client-go with streaming lists. It takes the same flags.
    ClientGoStreaming,
    /// A kube-rs watcher that lists in small pages.
    KubeRs,
    /// A kube-rs watcher with streaming lists.
    KubeRsStreaming,
    /// The official Python client. Only `cargo xtask e2e clients` provides it.
    Python,
    /// The official Node client. Only that scenario provides it.
    Node,
    /// fabric8 for Java, from that scenario too. It also takes `--lock=NAMESPACE/NAME`.
    Fabric8,
}

impl ClientLibrary {
    /// Its program in the operator's container of `pod`, for [`OperatorProcess::start`](super::OperatorProcess::start).
    pub fn command(self, pod: &Pod) -> Command {
        match self {
            Self::ClientGo | Self::ClientGoStreaming => {
                let mut command = pod.command("client-go");
                command.env("KUBE_FEATURE_WatchListClient", (self == Self::ClientGoStreaming).to_string());
                command
            }
            Self::KubeRs | Self::KubeRsStreaming => {
                let mut command = pod.command("kube-rs-client");
                command.args((self == Self::KubeRsStreaming).then_some("--streaming-lists"));
                command
            }
            Self::Python => interpreted(
                pod,
                &line("python/bin/python", &[&format!("{CHECKOUT}/tests/clients/python/informer.py")]),
            ),
            Self::Node => {
                interpreted(pod, &line("node/runtime", &[&format!("{CACHE}/clients/node/informer.js")]))
            }
            Self::Fabric8 => interpreted(pod, &java("java", "Operator")),
        }
    }
}

/// An operator framework. Its program is a small, ordinary operator that prints no events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorFramework {
    /// kopf, with the ClusterKopfPeering `default`. The scenario needs the line `//! Needs: kopf`.
    Kopf,
    /// The Java Operator SDK, with leader election. The scenario needs `//! Needs: java-operator-sdk`.
    JavaOperatorSdk,
}

impl OperatorFramework {
    /// Its operator in the operator's container of `pod`, for [`OperatorProcess::start`](super::OperatorProcess::start).
    pub fn command(self, pod: &Pod) -> Command {
        let mut command = interpreted(pod, &self.command_line());
        command.env("POD_ID", pod.name());
        command
    }

    /// Its operator's interpreter and arguments.
    pub fn command_line(self) -> Vec<String> {
        match self {
            Self::Kopf => {
                let script = format!("{CHECKOUT}/tests/clients/python/site_operator.py");
                line(
                    "python/bin/python",
                    &["-m", "kopf", "run", "--all-namespaces", "--peering=default", &script],
                )
            }
            Self::JavaOperatorSdk => java("java-operator-sdk", "DatabaseOperator"),
        }
    }
}

fn java(folder: &str, class: &str) -> Vec<String> {
    let class_path = format!("--class-path={CACHE}/clients/{folder}/classes:{CACHE}/clients/{folder}/lib/*");
    line(&format!("{folder}/runtime"), &[&[class_path.as_str()], &JAVA_OPTIONS[..], &[class]].concat())
}

fn line(interpreter: &str, arguments: &[&str]) -> Vec<String> {
    [format!("{CACHE}/clients/{interpreter}")]
        .into_iter()
        .chain(arguments.iter().map(|&it| it.to_owned()))
        .collect()
}

fn interpreted(pod: &Pod, line: &[String]) -> Command {
    // As root, because version managers keep interpreters in a home directory that other users cannot enter.
    let mut command = pod.command_as(0, &line[0]);
    command.args(&line[1..]);
    command
}
