//! The clusters that an operator drives besides its own: how each is named, reached and reported.

/// What a policy calls the cluster that the pod runs in.
pub const HOME: &str = "home";
/// How many clusters of one pod get buckets, metrics and a status of their own. A gateway's URL can name any.
pub const MOST_CLUSTERS: usize = 256;
/// What [`is_name`] asks for.
pub const NAME_RULE: &str = "use up to 63 letters, digits, '-', '_' and '.'";

/// Whether a cluster can be called this: it must be fit to be a selector's value.
pub fn is_name(name: &str) -> bool {
    crate::selector::is_label_name(name)
}

/// The `gitVersion` in a reply from `/version`, if it is fit to be shown.
pub fn read_version(reply: &[u8]) -> Option<String> {
    let reply: serde_json::Value = serde_json::from_slice(reply).ok()?;
    let is_plain = |it: &&str| it.len() <= 64 && it.bytes().all(|byte| byte.is_ascii_graphic());
    reply["gitVersion"].as_str().filter(is_plain).map(str::to_owned)
}
