//! Names one of the operator's files by the volume that it is on, because the agent does not share the operator's
//! mounts.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A file or directory on one of the pod's volumes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumePath {
    /// The volume's name.
    pub volume: String,
    /// The path from the volume's root. It is empty for the root itself.
    pub path: String,
    /// The path at which the operator sees the file.
    pub seen_at: String,
}

impl VolumePath {
    /// The file `name` in this directory.
    pub fn join(&self, name: &str) -> Self {
        let join = |dir: &str| if dir.is_empty() { name.to_owned() } else { format!("{dir}/{name}") };
        Self { volume: self.volume.clone(), path: join(&self.path), seen_at: join(&self.seen_at) }
    }

    /// The file that `reference`, a path written in this file, leads to for the operator. `None` if that is not on the
    /// same volume.
    pub fn beside(&self, reference: &str) -> Option<Self> {
        let mut here = steps(&self.seen_at);
        here.pop();
        let seen_at = if reference.starts_with('/') {
            reference.to_owned()
        } else {
            format!("{}/{reference}", here.join("/"))
        };
        let there = steps(&seen_at);
        let common = here.iter().zip(&there).take_while(|(one, other)| one == other).count();

        let mut path = steps(&self.path);
        path.truncate(path.len().checked_sub(1 + here.len() - common)?);
        path.extend(there.iter().skip(common));
        Some(Self {
            volume: self.volume.clone(),
            path: path.join("/"),
            seen_at: format!("/{}", there.join("/")),
        })
    }
}

impl fmt::Display for VolumePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.seen_at)
    }
}

/// The parts of `path`, with `.` and `..` worked out.
pub fn steps(path: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            segment => segments.push(segment),
        }
    }
    segments
}
