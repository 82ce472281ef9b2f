//! Conditions on a host, a path or a method.

use ctrlmesh_wire::problem::FieldReporter;
use regex_lite::Regex;

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

/// A pattern for a host or a path.
#[derive(Clone, Debug)]
pub(super) enum TextPattern {
    Exact(String),
    /// Each `*` stands for any text.
    Glob(String),
    Regexp(Regex),
}

impl TextPattern {
    pub fn any() -> Self {
        Self::Glob("*".to_owned())
    }

    pub fn glob(text: &str) -> Self {
        if text.contains('*') { Self::Glob(text.to_owned()) } else { Self::Exact(text.to_owned()) }
    }

    /// An expression that must match all of a text if `is_whole`, and else any part.
    pub fn regexp(expression: &str, is_whole: bool, at: &mut FieldReporter<'_>) -> Self {
        // Alone first: `a)|(b` would escape the anchors.
        let compiled = Regex::new(expression)
            .and_then(|part| if is_whole { Regex::new(&format!("^(?:{expression})$")) } else { Ok(part) });
        compiled.map(Self::Regexp).unwrap_or_else(|error| {
            at.error(format!("{expression:?} is not a regular expression: {error}"));
            Self::Exact(String::new())
        })
    }

    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::Exact(exact) => exact == text,
            Self::Regexp(regex) => regex.is_match(text),
            Self::Glob(glob) => {
                let mut parts = glob.split('*');
                let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
                let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
                middle
                    .and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1)))
                    .is_some()
            }
        }
    }

    /// Whether the pattern matches every path.
    pub fn is_any_path(&self) -> bool {
        matches!(self, Self::Glob(glob) if matches!(glob.replace('*', "").as_str(), "" | "/") && glob.ends_with('*'))
    }

    /// Whether the pattern is exact, and how many of its bytes are fixed. A greater value is more specific.
    pub fn specificity(&self) -> (bool, usize) {
        match self {
            Self::Exact(exact) => (true, exact.len()),
            Self::Glob(glob) => (false, glob.bytes().filter(|byte| *byte != b'*').count()),
            Self::Regexp(_) => (false, 0),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Exact(text) | Self::Glob(text) => text,
            Self::Regexp(regex) => regex.as_str(),
        }
    }
}

impl PartialEq for TextPattern {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.as_str() == other.as_str()
    }
}

impl Eq for TextPattern {}

/// The method that `text` names, in upper case. `None` is any.
pub(super) fn method(text: &str, at: &mut FieldReporter<'_>) -> Option<String> {
    let method = Some(text.trim().to_ascii_uppercase()).filter(|it| !matches!(it.as_str(), "" | "*"))?;
    if !METHODS.contains(&method.as_str()) {
        at.warn(format!(
            "{text:?} is not a standard HTTP method; use one of {}, or \"*\"",
            METHODS.join(", ")
        ));
    }
    Some(method)
}

/// Splits `host:port`, where the host may be a pattern, or an IPv6 address with or without brackets.
pub(super) fn host_and_port(authority: &str) -> (TextPattern, Option<u16>) {
    let split = authority.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    let (host, port) = match split.map(|(host, port)| (host, port, port.parse())) {
        Some((host, _, Ok(port))) => (host, Some(port)),
        Some((host, "*", _)) => (host, None),
        _ => (authority, None),
    };
    (
        TextPattern::glob(&ctrlmesh_wire::host::host_name(host).unwrap_or_else(|| host.to_ascii_lowercase())),
        port,
    )
}

/// Whether any host can meet `host`, as [`host_and_port`] gave it.
pub(super) fn can_be_host(host: &TextPattern) -> bool {
    ctrlmesh_wire::host::host_name(&host.as_str().replace('*', "x")).is_some()
}
