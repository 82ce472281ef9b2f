//! The names and versions of clusters, for a client that talks to several.

/// The name of the cluster that the client itself runs in.
pub const HOME: &str = "home";
/// The most clusters that state is kept for. A request's URL can name any cluster, so there must be a bound.
pub const MOST_CLUSTERS: usize = 256;
/// The advice to give when [`is_name`] rejects a name.
pub const NAME_RULE: &str = "use up to 63 letters, digits, '-', '_' and '.'";

/// Whether a cluster can have this name, which must be a valid label value.
pub fn is_name(name: &str) -> bool {
    crate::selector::is_label_name(name)
}

/// The `gitVersion` in a reply from `/version`, if it is short and printable.
pub fn read_version(reply: &[u8]) -> Option<String> {
    let reply: serde_json::Value = serde_json::from_slice(reply).ok()?;
    let is_plain = |it: &&str| it.len() <= 64 && it.bytes().all(|byte| byte.is_ascii_graphic());
    reply["gitVersion"].as_str().filter(is_plain).map(str::to_owned)
}
