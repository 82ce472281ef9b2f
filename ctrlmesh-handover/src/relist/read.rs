//! Where in a collection's history a list or watch asks to begin.

use ctrlmesh_wire::request::{ContinueToken, QueryString, RequestInfo, Verb};

/// A `resourceVersion`. An aggregated API may have some that are no numbers, and cannot be compared.
pub type ResourceVersion = Option<u64>;

/// Where a list or watch asks to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStart {
    /// With all objects, as they are now or in a cache: a list, or a watch that has no version.
    Fresh,
    /// With all objects, as a streaming list, which marks the end of those objects.
    Streaming,
    /// From what an earlier reply gave: a watch that resumes, a later page, or a list of an exact version.
    At(ResourceVersion),
}

impl ReadStart {
    pub fn of(request: &RequestInfo, query: &QueryString<'_>) -> Self {
        let is_watch = request.verb == Verb::Watch;
        if is_watch && query.flag("sendInitialEvents") {
            return if query.flag("allowWatchBookmarks") { Self::Streaming } else { Self::Fresh };
        }
        if let Some(token) = query.first("continue").filter(|token| !is_watch && !token.is_empty()) {
            return Self::At(version_in(&token));
        }
        let is_exact = is_watch || query.first("resourceVersionMatch").is_some_and(|it| it == "Exact");
        match query.first("resourceVersion").filter(|it| is_exact && !matches!(&**it, "" | "0")) {
            Some(version) => Self::At(version.parse().ok()),
            None => Self::Fresh,
        }
    }
}

/// The version of the list that a `continue` token belongs to, if the token is of the apiserver's own form.
fn version_in(token: &str) -> ResourceVersion {
    let rv = ContinueToken::read(token)?.rv;
    // A token with a negative version continues a list that has expired, and no longer says that list's version.
    Some(u64::try_from(rv).unwrap_or(0))
}

/// Turns a read that starts afresh into a consistent read. From the apiserver's cache it could miss the old owner's
/// last writes, and for a resource that nobody writes it would give the very version that has just been expired.
pub fn make_consistent(request: &RequestInfo, query: &mut QueryString<'_>) {
    query.remove("resourceVersion");
    // A streaming list must keep its `NotOlderThan`, which a list may have only with a version.
    if request.verb == Verb::List {
        query.remove("resourceVersionMatch");
    }
}
