//! Starts and stops a pod's `ctrlmesh-agent`, reads its log, and edits its policy file.

use std::fs;
use std::process::ExitStatus;

use anyhow::{Context, Result, bail, ensure};
use ctrlmesh_pod::installation::{AGENT_UID, CA_PATH, SERVICE_ACCOUNT_DIR};
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::process::Command;

use super::Pod;
use crate::process::RunCommand;
use crate::volume;
use crate::wait::eventually;

const APPLIED: &str = "policy applied";
const REJECTED: &str = "policy rejected";

/// A handle to a pod's agent process, from [`Pod::agent`].
#[derive(Clone, Copy)]
pub struct Agent<'a>(&'a Pod);

impl Agent<'_> {
    /// Its command line, for a test that runs it itself.
    pub fn command(self) -> Command {
        let pod = self.0;
        if let Some(node) = &pod.spec.node {
            let mut command = node.command();
            command.arg(format!("--apiserver={}", pod.spec.apiserver)).args(&pod.spec.agent_flags);
            return command;
        }
        let mut command = self.command_as_agent("ctrlmesh-agent");
        if !pod.spec.rlimits.is_empty() {
            command = self.command_as_agent("prlimit");
            command.args(&pod.spec.rlimits).arg("ctrlmesh-agent");
        }
        command.args(["sidecar", "--service-account-dir", SERVICE_ACCOUNT_DIR]);
        command.arg("--state-dir").arg(pod.state_dir()).arg("--volumes-dir").arg(pod.volumes_dir());
        match pod.uid() {
            Some(uid) => command.args(["--pod-uid", uid]),
            None => command.arg("--policy").arg(pod.policy_file()),
        };
        command.arg("--pod-labels").arg(pod.labels_file()).args(&pod.spec.agent_flags);
        command
    }

    /// Another program in its container and under its uid, which the redirect takes for the agent.
    pub fn command_as_agent(self, program: &str) -> Command {
        self.0.container("agent", Some(AGENT_UID)).command(program)
    }

    /// Starts it and waits until it is ready.
    pub async fn start(self) -> Result<()> {
        self.0.agent.spawn(&mut self.command())?;
        self.until("/readyz").await?;
        if !self.0.has_sidecar() {
            self.0.wait_command().run().await?;
        }
        Ok(())
    }

    /// Starts it and waits only until it is alive, for an agent that should not become ready.
    pub async fn start_unready(self) -> Result<()> {
        self.0.agent.spawn(&mut self.command())?;
        self.until("/healthz").await?;
        if !self.0.has_sidecar() {
            // `ctrlmesh-init wait` would hold the operator back, and the test is about one that runs.
            fs::write(self.0.trust_dir().join("ca.crt"), self.0.admin(CA_PATH).await?.success()?.body)?;
        }
        Ok(())
    }

    /// Kills it, as a crash would.
    pub fn kill(self) {
        self.0.agent.kill();
    }

    /// Kills it and starts it again.
    pub async fn restart(self) -> Result<()> {
        self.kill();
        self.start().await
    }

    /// Sends SIGTERM and waits for it to end.
    pub async fn stop(self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait().await
    }

    /// Sends a signal.
    pub fn signal(self, signal: Signal) -> Result<()> {
        self.0.agent.signal(signal)
    }

    /// Waits for it to end.
    pub async fn wait(self) -> Result<ExitStatus> {
        self.0.agent.wait().await
    }

    /// Its process id. Fails if it is not running.
    pub fn pid(self) -> Result<u32> {
        self.0.agent.pid()
    }

    /// A size from its `/proc/PID/status`, in bytes: `VmRSS` is resident now, and `VmHWM` the peak of that.
    pub fn memory(self, field: &str) -> Result<u64> {
        self.0.agent.memory(field)
    }

    /// How many files and sockets it has open.
    pub fn descriptors(self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.pid()?))?.count())
    }

    /// All that it has written, across restarts.
    pub fn log(self) -> String {
        self.0.agent.log()
    }

    /// The JSON records in its log that have this message.
    pub fn records(self, message: &str) -> Vec<Value> {
        self.all_records().into_iter().filter(|record| message_of(record) == message).collect()
    }

    /// Waits for a record with this message, and returns the latest.
    pub async fn logged(self, message: &str) -> Result<Value> {
        let latest = || async { self.records(message).pop().context("it has not") };
        eventually(&format!("the agent logs {message:?}"), latest).await
    }

    /// Does `edit`, waits until the agent has applied or rejected the policy file, and returns whether it was applied.
    pub async fn verdict_on(self, edit: impl FnOnce() -> Result<()>) -> Result<bool> {
        let verdicts = || {
            let records = self.all_records();
            let verdicts =
                records.iter().map(message_of).filter(|message| [APPLIED, REJECTED].contains(message));
            verdicts.map(|message| message == APPLIED).collect::<Vec<_>>()
        };
        let before = verdicts().len();
        edit()?;
        let next = || async { verdicts().get(before).copied().context("it has logged no verdict") };
        eventually("the agent reads the new policy", next).await
    }

    fn all_records(self) -> Vec<Value> {
        self.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    async fn until(self, path: &str) -> Result<()> {
        let probe = || async { self.0.admin(path).await?.success().map(drop) };
        self.0.agent.until(&format!("the agent's {path} succeeds"), probe).await
    }
}

fn message_of(record: &Value) -> &str {
    record["message"].as_str().or(record["fields"]["message"].as_str()).unwrap_or_default()
}

impl Pod {
    /// The pod's agent.
    pub fn agent(&self) -> Agent<'_> {
        Agent(self)
    }

    /// Replaces the policy file with different text, and waits until the agent has applied it.
    pub async fn set_policy(&self, policy: impl AsRef<[u8]>) -> Result<()> {
        if !self.agent().verdict_on(|| self.write_policy(policy)).await? {
            bail!("the agent rejected the policy: {}", self.agent().logged(REJECTED).await?);
        }
        Ok(())
    }

    /// Replaces the policy file, waits until the agent has rejected it, and returns that log record.
    pub async fn set_bad_policy(&self, policy: impl AsRef<[u8]>) -> Result<Value> {
        ensure!(
            !self.agent().verdict_on(|| self.write_policy(policy)).await?,
            "the agent applied the policy"
        );
        self.agent().logged(REJECTED).await
    }

    /// Replaces the policy file by a rename, and does not wait.
    pub fn write_policy(&self, policy: impl AsRef<[u8]>) -> Result<()> {
        let draft = self.policy_file().with_extension("new");
        fs::write(&draft, policy)?;
        Ok(fs::rename(draft, self.policy_file())?)
    }

    /// Replaces the policy file as kubelet updates a ConfigMap volume, and does not wait.
    pub fn project_policy(&self, policy: impl AsRef<[u8]>) -> Result<()> {
        let dir = self.dir.join("policy");
        volume::project(&dir, &[("policy.yaml", policy.as_ref())])?;
        if !self.policy_file().is_symlink() {
            std::os::unix::fs::symlink("..data/policy.yaml", dir.join("link"))?;
            fs::rename(dir.join("link"), self.policy_file())?;
        }
        Ok(())
    }
}
