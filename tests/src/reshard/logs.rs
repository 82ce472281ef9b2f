//! The operator's logs, kept past the end of their pods.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Node, Result, until};
use anyhow::ensure;
use tokio::time::sleep;

use super::operator::NAMESPACE;

/// Hard links to the operator's logs, which the kubelet deletes with their pods.
pub struct OperatorLogs {
    /// The kubelet's directory, with `NAMESPACE_POD_UID/CONTAINER/RUN.log`.
    pods: PathBuf,
    /// Has a hard link `UID_RUN.log` to each of the operator's.
    kept: PathBuf,
}

/// A deletion of a Widget that the operator has logged.
#[derive(Debug)]
pub struct LoggedDeletion {
    pub namespace: String,
    /// The Widget was missing from a list. No event said that it had been deleted.
    pub is_inferred: bool,
}

impl OperatorLogs {
    pub fn new(node: &Node) -> Result<Self> {
        let kept = node.host_path("/var/log/kept");
        fs::create_dir(&kept)?;
        Ok(Self { pods: node.host_path("/var/log/pods"), kept })
    }

    /// Keeps each new log. It returns only with an error.
    pub async fn keep_collecting(&self) -> Result<()> {
        loop {
            self.collect()?;
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Shows that a deletion would have been noticed.
    pub async fn until_one_shows_the_deletion_in(&self, namespace: &str) -> Result<()> {
        self.collect()?;
        until("the operator logs a real deletion", || async {
            Ok(self.deletions("")?.iter().any(|it| it.namespace == namespace && !it.is_inferred))
        })
        .await
    }

    /// What the pods have logged whose UID starts with `uid`.
    pub fn deletions(&self, uid: &str) -> Result<Vec<LoggedDeletion>> {
        let mut log = String::new();
        for file in
            fs::read_dir(&self.kept)?.flatten().filter(|it| it.file_name().to_string_lossy().starts_with(uid))
        {
            log += &fs::read_to_string(file.path())?;
        }
        ensure!(log.contains("msg=reconciled"), "the log of pod {uid} is lost");
        let deletion = |line: &str| {
            let (namespace, rest) = line.split_once("msg=deleted namespace=")?.1.split_once(' ')?;
            Some(LoggedDeletion {
                namespace: namespace.to_owned(),
                is_inferred: rest.contains("inferred=true"),
            })
        };
        Ok(log.lines().filter_map(deletion).collect())
    }

    fn collect(&self) -> Result<()> {
        for pod in fs::read_dir(&self.pods)?.flatten() {
            let name = pod.file_name().to_string_lossy().into_owned();
            let Some((_, uid)) = name.rsplit_once('_').filter(|_| name.starts_with(NAMESPACE)) else {
                continue;
            };
            for run in fs::read_dir(pod.path().join("operator")).into_iter().flatten().flatten() {
                // It fails for a log that is kept already. One that is missed fails the test when it is read.
                let _ =
                    fs::hard_link(run.path(), self.kept.join(format!("{uid}_{}", run.file_name().display())));
            }
        }
        Ok(())
    }
}
