//! A resource with its API group.

use crate::selector::is_dns_subdomain;

/// A resource, which is spelled as kubectl does: `pods`, `deployments.apps`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GroupResource {
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The resource's plural name.
    pub plural: String,
}

impl std::str::FromStr for GroupResource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !is_dns_subdomain(text) {
            return Err(format!(
                "{text:?} is no resource; give its plural and group, as in deployments.apps"
            ));
        }
        let (plural, group) = text.split_once('.').unwrap_or((text, ""));
        Ok(Self { group: group.to_owned(), plural: plural.to_owned() })
    }
}

impl TryFrom<String> for GroupResource {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl std::fmt::Display for GroupResource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.plural, self.group)
    }
}

impl From<GroupResource> for String {
    fn from(resource: GroupResource) -> Self {
        resource.to_string()
    }
}
