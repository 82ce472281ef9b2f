//! Gateways: paths below which one apiserver passes requests on to another cluster, as Karmada's does.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use ctrlmesh_wire::cluster::{NAME_ADVICE, is_name};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

/// The header in which a caller of controller-mesh names a request's prefix.
pub const PREFIX_HEADER: &str = "mesh-pre-url-added";

const ANY: &str = "*";
const CLUSTER: &str = "{cluster}";

/// A gateway's path prefix, and how that names a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Gateway {
    segments: Vec<String>,
    name: GatewayClusterName,
}

/// Where a gateway's cluster gets its name: from the path segment at an index, or from a kubeconfig.
#[derive(Clone, Debug, PartialEq, Eq)]
enum GatewayClusterName {
    Segment(usize),
    Fixed(String),
}

/// A request, without its gateway's prefix.
#[derive(Debug, PartialEq, Eq)]
pub struct GatewayRequest<'a> {
    /// The cluster that the request is for.
    pub cluster: String,
    /// What was taken off the path, as it was spelled.
    pub prefix: &'a str,
    /// The path after the prefix.
    pub path: String,
}

impl Gateway {
    /// The gateway for the path of a kubeconfig's server, behind which there is one `cluster`.
    pub fn fixed(path: &str, cluster: &str) -> Self {
        let segments = segments(path).map(|(segment, _)| segment.into_owned());
        Self {
            segments: segments.filter(|it| !it.is_empty()).collect(),
            name: GatewayClusterName::Fixed(cluster.to_owned()),
        }
    }

    /// Reads [`PREFIX_HEADER`], which may spell the cluster out.
    ///
    /// The prefix must lead to an object's subresource. A shorter one could make a list look like something else.
    pub fn of_header(value: &str) -> Result<Self, String> {
        let segments: Vec<_> = value.split('/').filter(|it| !it.is_empty()).map(str::to_owned).collect();
        let is_deep = match Vec::from_iter(segments.iter().map(String::as_str))[..] {
            ["apis", _, _, "namespaces" | "watch" | ANY, ..] => segments.len() >= 8,
            ["apis", _, _, _, _, _, ..] => true,
            _ => false,
        };
        if !is_deep {
            return Err(format!(
                "the header {PREFIX_HEADER} must be a gateway's path, as /apis/GROUP/VERSION/RESOURCE/NAME/proxy"
            ));
        }
        Ok(Self { name: GatewayClusterName::Segment(segments.len() - 2), segments })
    }

    /// How many segments the prefix has. Of several gateways that match a request, the longest applies.
    pub fn depth(&self) -> usize {
        self.segments.len()
    }

    /// Takes the gateway's prefix off `path`. `None` if the path does not lie below this gateway.
    pub fn strip_prefix<'a>(&self, path: &'a str) -> Result<Option<GatewayRequest<'a>>, String> {
        let (mut given, mut taken, mut end) = (segments(path), Vec::new(), 0);
        for wanted in &self.segments {
            let Some((segment, after)) = given.find(|(segment, _)| !segment.is_empty()) else {
                return Ok(None);
            };
            if ![ANY, CLUSTER, &segment].contains(&wanted.as_str()) {
                return Ok(None);
            }
            end = after;
            taken.push(segment);
        }
        let (prefix, rest) = path.split_at(end);
        let Some(rest) = separator_at(rest).and_then(|length| rest.get(length..)) else { return Ok(None) };

        // Some gateways normalise the path, and would then serve another request than the one that the policy was
        // applied to.
        let is_unnormalised = |(segment, _): (Cow<'_, str>, usize)| matches!(&*segment, "" | "." | "..");
        if !prefix.is_empty() && !rest.is_empty() && segments(rest.trim_end_matches('/')).any(is_unnormalised)
        {
            return Err("the path below the gateway has an empty, . or .. segment".to_owned());
        }
        let cluster = match &self.name {
            GatewayClusterName::Fixed(name) => name.clone(),
            GatewayClusterName::Segment(index) => {
                taken.get(*index).map(ToString::to_string).unwrap_or_default()
            }
        };
        if !is_name(&cluster) {
            return Err(format!("the gateway's path names no one cluster; {NAME_ADVICE}"));
        }
        Ok(Some(GatewayRequest { cluster, prefix, path: format!("/{rest}") }))
    }
}

/// Each segment of `path`, decoded, and where it ends. A server decodes first, so `%2F` separates segments as well.
fn segments(path: &str) -> impl Iterator<Item = (Cow<'_, str>, usize)> {
    let mut start = Some(0);
    std::iter::from_fn(move || {
        let from = start?;
        let next = (from..path.len()).find_map(|at| Some((at, separator_at(path.get(at..)?)?)));
        start = next.map(|(at, length)| at + length);
        let end = next.map_or(path.len(), |(at, _)| at);
        Some((percent_decode_str(path.get(from..end)?).decode_utf8_lossy(), end))
    })
}

/// The length of the separator that `text` starts with.
fn separator_at(text: &str) -> Option<usize> {
    ["/", "%2F", "%2f"].into_iter().find(|it| text.starts_with(it)).map(str::len)
}

/// Reads a path in which `{cluster}`, or else the last `*`, stands for the cluster, and any `*` for one segment.
impl FromStr for Gateway {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let segments: Vec<_> = text.split('/').filter(|it| !it.is_empty()).map(str::to_owned).collect();
        let is_valid = |it: &String| {
            [ANY, CLUSTER].contains(&it.as_str())
                || it.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c))
        };
        let last = |mark: &str| segments.iter().rposition(|it| it == mark);
        match last(CLUSTER).or(last(ANY)) {
            Some(index) if text.starts_with('/') && index > 0 && segments.iter().all(is_valid) => {
                Ok(Self { name: GatewayClusterName::Segment(index), segments })
            }
            _ => Err(format!(
                "{text:?} is no gateway; write a path with {CLUSTER} for one segment, as \
                 /apis/cluster.karmada.io/v1alpha1/clusters/{CLUSTER}/proxy"
            )),
        }
    }
}

impl fmt::Display for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.segments.iter().try_for_each(|segment| write!(f, "/{segment}"))
    }
}

impl TryFrom<String> for Gateway {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Gateway> for String {
    fn from(gateway: Gateway) -> Self {
        gateway.to_string()
    }
}
