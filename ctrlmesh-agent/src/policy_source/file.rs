//! Follows `--policy` and `--pod-labels`.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ctrlmesh_api::pod::parse_labels;
use ctrlmesh_api::root::migration::lacks_resource_selector;
use ctrlmesh_policy::cache::StartBlockers;
use ctrlmesh_wire::manifest::MAX_FILE_BYTES;
use ctrlmesh_wire::selector::Labels;
use tracing::{error, warn};

use crate::file_poller::{FilePoller, POLL_INTERVAL};
use crate::policy::PolicyStore;
use crate::state::StateDir;

/// In the state directory: the documents of the last policy that was applied, as they came.
const LAST_GOOD_FILE: &str = "policy.last-good";

/// Gives a pod's store its labels and, unless its policy comes from the cluster, its policy file.
pub struct FileSource<'a> {
    store: &'a PolicyStore,
    state: &'a StateDir,
    policy: Option<PathBuf>,
    labels: PathBuf,
    policy_poller: FilePoller,
    labels_poller: FilePoller,
}

impl<'a> FileSource<'a> {
    /// Applies the policy file or, if that is broken, the last good policy. With neither, it fails.
    /// With no `policy`, only the labels are followed.
    pub fn start(
        store: &'a PolicyStore,
        state: &'a StateDir,
        policy: Option<PathBuf>,
        labels: PathBuf,
    ) -> Result<Self> {
        let (policy_poller, labels_poller) = Default::default();
        let mut source = Self { store, state, policy, labels, policy_poller, labels_poller };
        source.reload_labels()?;
        if let Err(error) = source.reload_policy() {
            let Some(last_good) = source.last_good()? else { return Err(error) };
            source
                .apply(&last_good)
                .with_context(|| format!("{error:#}; and the last good policy fails too"))?;
            reject(&error);
        }
        Ok(source)
    }

    pub async fn follow(mut self) -> Infallible {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.labels_poller.has_changed()
                && let Err(error) = self.reload_labels()
            {
                error!(error = format!("{error:#}"), "the pod's new labels are ignored");
            }
            if self.policy_poller.has_changed()
                && let Err(error) = self.reload_policy()
            {
                reject(&error);
            }
        }
    }

    fn reload_labels(&mut self) -> Result<()> {
        self.labels_poller.follow(&self.labels);
        self.store.relabel(read_labels(&self.labels)?)
    }

    fn reload_policy(&mut self) -> Result<()> {
        let Some(path) = &self.policy else { return Ok(()) };
        self.policy_poller.follow(path);
        let documents = read(path).with_context(|| format!("cannot read --policy {}", path.display()));
        let applied = documents.and_then(|it| self.apply(&it).with_context(|| path.display().to_string()));
        self.store.note_edit(applied.is_err(), applied.is_err().into());
        applied
    }

    /// Puts `documents` in force, and keeps them for the next start. On an error nothing changes.
    fn apply(&self, documents: &[u8]) -> Result<()> {
        let mut resources = ctrlmesh_policy::load(documents)?;
        if resources.shards.iter().any(lacks_resource_selector)
            && let Some(last_good) = self.last_good()?.and_then(|it| ctrlmesh_policy::load(&it).ok())
        {
            for root in resources.migrate_roots(&last_good) {
                warn!(
                    root,
                    "it has no resourceSelector; this pod goes on dividing every resource, and a new pod will not start"
                );
            }
        }
        // An empty file is what a command that failed leaves behind when its output is redirected.
        if documents.is_empty() && self.last_good()?.is_some_and(|last| !last.is_empty()) {
            bail!("the file has been emptied; to lift the whole policy, leave a comment in it");
        }
        self.store.apply(resources, StartBlockers::default())?;
        if let Err(error) = self.state.write(LAST_GOOD_FILE, documents) {
            error!(error = format!("{error:#}"), "this policy applies, but a restart will not remember it");
        }
        Ok(())
    }

    /// The documents that were last applied, by this process or an earlier one.
    fn last_good(&self) -> Result<Option<Vec<u8>>> {
        self.state.read(LAST_GOOD_FILE)
    }
}

fn reject(error: &anyhow::Error) {
    error!(error = format!("{error:#}"), in_force = "the last good policy", "policy rejected");
}

pub fn read_labels(path: &Path) -> Result<Labels> {
    let labels = || anyhow::Ok(parse_labels(&String::from_utf8(read(path)?)?)?);
    labels().with_context(|| format!("cannot read --pod-labels {}", path.display()))
}

/// Reads just enough of an oversized file for it to be rejected as such.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content)?;
    Ok(content)
}

#[cfg(test)]
mod tests;
