//! The versions that programs report.

use std::fmt;

/// Major, minor and patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ToolVersion(pub u32, pub u32, pub u32);

impl ToolVersion {
    /// The first `X.Y.Z` in `text`.
    pub fn find(text: &str) -> Option<Self> {
        text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
            let mut numbers = word.split('.').map(|number| number.parse().ok());
            Some(Self(numbers.next()??, numbers.next()??, numbers.next()??))
        })
    }
}

impl fmt::Display for ToolVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::ToolVersion;

    #[test]
    fn reads_what_the_tools_print() {
        for (text, version) in [
            ("etcd Version: 3.5.16\nGo Version: go1.24.0", Some(ToolVersion(3, 5, 16))),
            ("Kubernetes v1.34.3-dirty", Some(ToolVersion(1, 34, 3))),
            (r#"Client Version: version.Info{Major:"1", GitVersion:"v1.21.2"}"#, Some(ToolVersion(1, 21, 2))),
            ("1.34", None),
        ] {
            assert_eq!(ToolVersion::find(text), version, "{text}");
        }
    }
}
