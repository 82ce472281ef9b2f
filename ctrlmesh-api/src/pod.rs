//! A pod's name, namespace and labels, and how the labels are read from a downward-API file.

use ctrlmesh_wire::selector::{LabelSelector, Labels};

/// The name, namespace and labels of a pod, which decide the resources that apply to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodIdentity {
    /// The pod's name.
    pub name: String,
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's labels.
    pub labels: Labels,
}

impl PodIdentity {
    /// Whether the pod is in `namespace`. A resource with no namespace (`None`) applies to a pod in any.
    pub fn is_in(&self, namespace: Option<&str>) -> bool {
        namespace.is_none_or(|namespace| namespace == self.namespace)
    }

    /// Whether `selector` matches the pod. No selector matches every pod.
    pub fn meets(&self, selector: Option<&LabelSelector>) -> bool {
        selector.is_none_or(|selector| selector.matches(&self.labels))
    }
}

/// A line of a labels file that is not a label.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not of the form key=\"value\", as the downward API writes metadata.labels")]
pub struct LabelsFileError {
    /// The line's number, from 1.
    pub line: usize,
}

/// Reads a downward-API labels file: a `key="value"` on each line. The quotes may be left out.
pub fn parse_labels(text: &str) -> Result<Labels, LabelsFileError> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    lines
        .filter(|(text, _)| !text.is_empty() && !text.starts_with('#'))
        .map(|(text, line)| parse_label(text).ok_or(LabelsFileError { line }))
        .collect()
}

fn parse_label(line: &str) -> Option<(String, String)> {
    let (key, value) = line.split_once('=')?;
    let (key, value) = (key.trim(), value.trim());
    let value = value.strip_prefix('"').map_or(Some(value), |rest| rest.strip_suffix('"'))?;
    // A label has no character that kubelet would escape.
    let plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    (!key.is_empty() && plain(key) && plain(value)).then(|| (key.to_owned(), value.to_owned()))
}
