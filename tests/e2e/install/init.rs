//! Runs `ctrlmesh-init` in a pod, with only the capabilities that the manual lists.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, ensure};
use ctrlmesh_tests::{CommandOutput, Pod, Result, RunCommand, sandbox};

#[must_use]
pub struct Init<'a> {
    pod: &'a Pod,
    arguments: Vec<String>,
    capabilities: Vec<&'static str>,
    script: String,
}

impl<'a> Init<'a> {
    pub fn install(pod: &'a Pod) -> Self {
        let arguments = pod.install_arguments();
        let mut init = Self { pod, arguments, capabilities: Vec::new(), script: r#"exec "$@""#.into() };
        init.capabilities.extend(["chown", "dac_override", "net_admin"]);
        for (backend, capability) in [("--backend=iptables", "bpf"), ("--backend=ebpf", "net_raw")] {
            if !init.arguments.iter().any(|argument| argument == backend) {
                init.capabilities.push(capability);
            }
        }
        init
    }

    /// `status` or `uninstall`.
    pub fn other(pod: &'a Pod, subcommand: &str) -> Self {
        let mut init = Self::install(pod);
        init.arguments
            .retain(|argument| argument.contains("-dir=") && !argument.starts_with("--volumes-dir"));
        init.arguments.insert(0, subcommand.into());
        init
    }

    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.arguments.push(flag.into());
        self
    }

    pub fn without_flag(mut self, name: &str) -> Self {
        self.arguments.retain(|argument| argument.split('=').next() != Some(name));
        self
    }

    pub fn set(self, name: &str, value: impl std::fmt::Display) -> Self {
        self.without_flag(name).flag(format!("{name}={value}"))
    }

    pub fn capability(mut self, capability: &'static str) -> Self {
        self.capabilities.push(capability);
        self
    }

    pub fn without_capability(mut self, capability: &str) -> Self {
        self.capabilities.retain(|held| *held != capability);
        self
    }

    /// Sets the scene with a shell script, which has every capability and must end by running `"$@"`.
    pub fn through(self, script: impl Into<String>) -> Self {
        Self { script: script.into(), ..self }
    }

    /// Makes the iptables commands of the other flavour fail, as on a kernel that lacks its modules.
    pub fn only_iptables(self, flavour: &str) -> Result<Self> {
        let bin = sandbox::scratch("bin")?;
        let broken = if flavour == "nft" { "legacy" } else { "nft" };
        let path = std::env::var_os("PATH").context("no PATH")?;
        let mut candidates = std::env::split_paths(&path).map(|directory| directory.join("false"));
        let always_fails =
            candidates.find(|program| fs::exists(program).unwrap_or(false)).context("no `false`")?;
        for stem in ["iptables", "ip6tables"] {
            symlink(&always_fails, bin.join(format!("{stem}-{broken}")))?;
        }
        Ok(self.through(format!(r#"PATH={}:$PATH exec "$@""#, bin.display())))
    }

    pub async fn succeeds(self) -> Result<CommandOutput> {
        let output = self.outcome().await?;
        ensure!(output.status.success(), "ctrlmesh-init failed: {output:?}");
        Ok(output)
    }

    /// It must exit non-zero, having printed one line, which has `reason` in it.
    pub async fn fails_with(self, reason: &str) -> Result<String> {
        let CommandOutput { status, stdout, stderr } = self.outcome().await?;
        ensure!(!status.success(), "ctrlmesh-init should have failed with {reason:?}: {stdout}{stderr}");
        ensure!(stdout.is_empty() && stderr.lines().count() == 1, "not one line: {stdout}{stderr}");
        ensure!(stderr.contains(reason), "expected {reason:?} in: {stderr}");
        Ok(stderr)
    }

    async fn outcome(self) -> Result<CommandOutput> {
        let bounds = format!("--bounding-set=-all,+{}", self.capabilities.join(",+"));
        let mut command = self.pod.root_command("sh");
        command.args(["-ec", &self.script, "sh", "setpriv", "--no-new-privs", "--inh-caps=-all", &bounds]);
        command.arg("ctrlmesh-init").args(&self.arguments).outcome().await
    }
}
