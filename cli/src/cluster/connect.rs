//! Connects to a cluster with kubectl's flags, and looks for a kubeconfig in the same places.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueHint};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::proxy;
use crate::values;

/// Keeps a server that has gone silent from hanging a command.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const HEADING: &str = "Cluster";

/// The flags that pick a cluster and one of its namespaces.
#[derive(Args)]
pub struct ConnectionArgs {
    /// The kubeconfig file [default: those in KUBECONFIG, else ~/.kube/config, else the pod's own account]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = HEADING)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    context: Option<String>,
    /// The operator's namespace [default: the context's]
    #[arg(short, long, value_parser = values::namespace, help_heading = HEADING)]
    pub namespace: Option<String>,
}

/// The flags of a command that only reads, and so may look at all namespaces.
#[derive(Args)]
pub struct NamespaceScopeArgs {
    #[command(flatten)]
    pub connection: ConnectionArgs,
    /// Every namespace, whatever --namespace says
    #[arg(short = 'A', long, help_heading = HEADING)]
    all_namespaces: bool,
}

impl NamespaceScopeArgs {
    /// Returns a client, and the namespace unless all are meant.
    pub async fn connect(&self) -> Result<(Client, Option<String>)> {
        let (client, namespace) = self.connection.connect().await?;
        Ok((client, Some(namespace).filter(|_| !self.all_namespaces)))
    }
}

impl ConnectionArgs {
    /// Returns a client, and the namespace.
    pub async fn connect(&self) -> Result<(Client, String)> {
        let (mut config, proxy_url) = self.config().await?;
        config.proxy_url = proxy::choose(&config.cluster_url, proxy_url, proxy::variable)?;
        config.auth_info.exec.iter_mut().for_each(proxy::restore_for);
        config.read_timeout = Some(READ_TIMEOUT);
        // A person is waiting, and one broken aggregated API would hold `doctor` up for minutes.
        config.default_retry = false;
        let of_context = Some(config.default_namespace.clone()).filter(|it| !it.is_empty());
        let namespace = self.namespace.clone().or(of_context).unwrap_or_else(|| "default".to_owned());
        Ok((Client::try_from(config).context("cannot use the kubeconfig")?, namespace))
    }

    /// Also returns the `proxy-url` of the context's cluster.
    async fn config(&self) -> Result<(Config, Option<String>)> {
        let mut merged = Kubeconfig::default();
        for path in self.files() {
            let read = Kubeconfig::read_from(&path).and_then(|next| merged.merge(next));
            merged = read.with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
        }
        let context = self.context.clone().or(merged.current_context.clone()).filter(|it| !it.is_empty());
        let Some(name) = &context else { return Ok((in_cluster()?, None)) };
        let known: Vec<_> = merged.contexts.iter().map(|it| it.name.as_str()).collect();
        if !known.contains(&name.as_str()) {
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            bail!("the kubeconfig has no context {name:?}; it has {known}");
        }
        let cluster = merged.contexts.iter().find(|it| it.name == *name).and_then(|it| it.context.as_ref());
        let cluster = merged.clusters.iter().find(|it| cluster.is_some_and(|named| named.cluster == it.name));
        let proxy_url = cluster.and_then(|it| it.cluster.as_ref()?.proxy_url.clone());
        let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        let config = Config::from_custom_kubeconfig(merged, &options).await;
        Ok((config.with_context(|| format!("cannot use the context {name:?}"))?, proxy_url))
    }

    /// The kubeconfig files to merge. A file that does not exist is skipped, unless `--kubeconfig` names it.
    fn files(&self) -> Vec<PathBuf> {
        let usual = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(Path::new(".kube/config")))),
        };
        self.kubeconfig
            .clone()
            .map_or_else(|| usual.into_iter().filter(|it| it.exists()).collect(), |it| vec![it])
    }
}

fn in_cluster() -> Result<Config> {
    let Ok(mut config) = Config::incluster() else {
        bail!(
            "no kubeconfig has a current context, and this is no pod; use --kubeconfig, KUBECONFIG or --context"
        );
    };
    if let Some(namespace) = env::var("POD_NAMESPACE").ok().filter(|it| !it.is_empty()) {
        config.default_namespace = namespace;
    }
    Ok(config)
}

/// Moves the cluster flags behind the subcommand. kubectl accepts them ahead of it too, but here only some
/// subcommands have them.
pub fn flags_last(mut words: Vec<OsString>) -> Vec<OsString> {
    const FLAGS: [&str; 4] = ["--kubeconfig", "--context", "--namespace", "-n"];
    let mut command = 1;
    while let Some(word) = words.get(command).and_then(|it| it.to_str()) {
        let has_value =
            |flag: &&str| word.strip_prefix(flag).is_some_and(|it| *flag == "-n" || it.starts_with('='));
        match (FLAGS.contains(&word), FLAGS.iter().any(has_value)) {
            (true, _) => command += 2,
            (false, true) => command += 1,
            (false, false) => break,
        }
    }
    // Just behind the command's name, so that a later use of the same flag still wins.
    let name = if words.get(command).is_some_and(|it| it == "breaker") { 2 } else { 1 };
    if let Some(start) = words.get_mut(1..command + name) {
        start.rotate_right(name);
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leading_flags_move_behind_the_command() {
        for (typed, read) in [
            ("x -n a --context=b status -n c", "x status -n a --context=b -n c"),
            ("x -na breaker reset guard", "x breaker reset -na guard"),
            ("x status -n a", "x status -n a"),
            ("x -n", "x -n"),
            ("x", "x"),
        ] {
            assert_eq!(
                flags_last(typed.split(' ').map(OsString::from).collect()),
                Vec::from_iter(read.split(' '))
            );
        }
    }
}
