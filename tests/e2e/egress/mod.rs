//! Calls to outside hosts follow the policy, in both modes and on both backends.

mod protocols;
mod rules;
mod shadows;

use anyhow::Context;
use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::manifest::{file, resource};
use ctrlmesh_tests::{
    AgentMode, Backend, Client, Cluster, OutsideHost, Pod, PodBuilder, Result, RunCommand, SECRETS,
    TestAuthority, Value,
};

/// Its TLS is opened.
const LB: &str = "lb.example.com";
/// The same host, by a name that is not inspected.
const UNOPENED: &str = "api.example.com";
const FOREIGN: &str = "elsewhere.test";

/// Two hosts, and a CA that vouches for all three names on both.
struct EgressHosts {
    authority: TestAuthority,
    ours: OutsideHost,
    foreign: OutsideHost,
}

impl EgressHosts {
    async fn start() -> Result<Self> {
        let authority = TestAuthority::new()?;
        let identity = authority.server([LB, UNOPENED, FOREIGN])?;
        let (ours, foreign) = (OutsideHost::start(&identity).await?, OutsideHost::start(&identity).await?);
        Ok(Self { authority, ours, foreign })
    }

    /// A pod that knows the hosts by name, and has not opted in.
    async fn bystander(&self, mode: AgentMode, backend: Backend) -> Result<PodBuilder> {
        let (ours, foreign) = (self.ours.addresses().v4, self.foreign.addresses().v4);
        let pod =
            Cluster::shared().await?.pod(backend).mode(mode).host_alias(UNOPENED, self.ours.addresses().v6);
        Ok(pod.host_alias(LB, ours).host_alias(UNOPENED, ours).host_alias(FOREIGN, foreign))
    }

    async fn pod(&self, mode: AgentMode, backend: Backend) -> Result<PodBuilder> {
        let pod = self.bystander(mode, backend).await?.secret("hosts", &[("ca.crt", &self.authority.pem())]);
        Ok(pod
            .annotation(keys::EGRESS_PORTS, "7, 25, 80, 443")
            .annotation(keys::EGRESS_INSPECT, LB)
            .annotation(keys::EGRESS_CA, format!("{SECRETS}/hosts/ca.crt")))
    }

    /// A client that trusts only the real hosts' CA, so that it fails if its TLS is opened.
    fn end_to_end(&self, pod: &Pod, host: &OutsideHost, name: &str) -> Result<Client> {
        pod.client_of(host.at(443)).named(name).trusting(&self.authority.pem())
    }
}

/// A client of `name` at `host`, which trusts what the pod's environment tells it to.
async fn client(pod: &Pod, scheme: &str, host: &OutsideHost, name: &str) -> Result<Client> {
    if scheme == "http" {
        return Ok(pod.client_of(host.at(80)).named(name));
    }
    let bundle = pod.command("sh").args(["-c", r#"cat "$SSL_CERT_FILE""#]).run().await?;
    pod.client_of(host.at(443)).named(name).trusting(&bundle)
}

fn policy(scheme: &str) -> String {
    include_str!("policy.yaml").replace("SCHEME:", &format!("{scheme}:"))
}

fn breaker(spec: Value) -> String {
    file(&[resource("CircuitBreaker", "careful", spec)])
}

async fn code(client: &Client, method: &str, path: &str) -> Result<u16> {
    Ok(client.request(method, path).send().await?.status.as_u16())
}

/// Why a request got no reply.
async fn failure(client: &Client) -> Result<String> {
    Ok(format!("{:#}", client.get("/").send().await.err().context("it was answered")?))
}
