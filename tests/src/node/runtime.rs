//! Acts on containerd directly, as ctr or crictl would, without going through the kubelet.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;
use tokio::process::Command;

use super::{Node, pod_path};
use crate::process::RunCommand;
use crate::wait::within;

impl Node {
    /// Imports the images of an archive such as `docker save` writes.
    pub async fn import(&self, archive: &Path) -> Result<()> {
        self.ctr().args(["images", "import"]).arg(archive).run().await.map(drop)
    }

    /// Gives an image a second name, such as `ctrlmesh:next` for an upgrade to go to.
    pub async fn tag(&self, image: &str, name: &str) -> Result<()> {
        let names = [image, name].map(qualified);
        self.ctr().args(["images", "tag", "--force"]).args(names).run().await.map(drop)
    }

    /// Stops a pod's sandbox. The kubelet makes another, with a new network namespace, and reruns every container.
    pub async fn stop_sandbox(&self, namespace: &str, pod: &str) -> Result<()> {
        let pod = self.admin().read(pod_path(namespace, pod)).await?;
        let filter = format!(
            r#"labels."io.kubernetes.pod.uid"=={},labels."io.cri-containerd.kind"==sandbox"#,
            pod["metadata"]["uid"]
        );
        let sandboxes = self.ctr().args(["containers", "list", "--quiet", &filter]).run().await?;
        ensure!(!sandboxes.is_empty(), "pod {} has no sandbox", pod["metadata"]["name"]);
        for id in sandboxes.lines() {
            self.cri("StopPodSandbox", id).await?;
        }
        Ok(())
    }

    /// Removes a container, as `docker system prune` does to an init container that has exited.
    pub async fn remove_container(&self, namespace: &str, pod: &str, container: &str) -> Result<()> {
        self.cri("RemoveContainer", &self.container_id(namespace, pod, container).await?).await
    }

    /// Sends SIGKILL to a container, as the kernel does when memory runs out.
    pub async fn kill_container(&self, namespace: &str, pod: &str, container: &str) -> Result<()> {
        let id = self.container_id(namespace, pod, container).await?;
        self.ctr().args(["tasks", "kill", "--signal=KILL", &id]).run().await.map(drop)
    }

    async fn container_id(&self, namespace: &str, pod: &str, container: &str) -> Result<String> {
        let status = self.admin().read(pod_path(namespace, pod)).await?["status"].take();
        let lists = ["initContainerStatuses", "containerStatuses"].map(|list| status[list].as_array());
        let found = lists.into_iter().flatten().flatten().find(|status| status["name"] == container);
        let id = found.and_then(|status| status["containerID"].as_str()?.strip_prefix("containerd://"));
        Ok(id.with_context(|| format!("pod {pod} has started no container {container}"))?.to_owned())
    }

    fn socket(&self) -> PathBuf {
        self.host_path("/run/containerd/containerd.sock")
    }

    fn ctr(&self) -> Command {
        let mut ctr = Command::new("ctr");
        ctr.arg("--address").arg(self.socket()).arg("--namespace=k8s.io");
        ctr
    }

    /// Calls a CRI method whose request is only an id. ctr has no such calls, and Debian has no crictl.
    async fn cri(&self, method: &str, id: &str) -> Result<()> {
        let length =
            u8::try_from(id.len()).ok().filter(|length| *length < 126).context("the id is too long")?;
        // gRPC's prefix (not compressed, 32 bits of length), then field 1 of a protobuf message.
        let message = [&[0, 0, 0, 0, length + 2, 0x0a, length], id.as_bytes()].concat();
        let request = http::Request::post(format!("http://localhost/runtime.v1.RuntimeService/{method}"))
            .header("content-type", "application/grpc")
            .body(Full::new(Bytes::from(message)))?;
        let socket = TokioIo::new(UnixStream::connect(self.socket()).await?);
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
        tokio::spawn(connection);
        let (head, body) = within(method, sender.send_request(request)).await??.into_parts();
        let body = body.collect().await?;
        let status = body.trailers().unwrap_or(&head.headers);
        ensure!(status.get("grpc-status").is_some_and(|code| code == "0"), "{method} failed: {status:?}");
        Ok(())
    }
}

/// The name that the kubelet asks containerd for when a pod says `image`.
fn qualified(image: &str) -> String {
    match image.split_once('/') {
        None => format!("docker.io/library/{image}"),
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => image.to_owned(),
        Some(_) => format!("docker.io/{image}"),
    }
}
