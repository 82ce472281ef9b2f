//! A list's `continue` token, as the apiserver writes it. An aggregated API may have a form of its own.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;

/// A decoded `continue` token, which says where the next page of a list starts.
#[derive(Debug, Deserialize)]
pub struct ContinueToken {
    /// The list's version. Negative if that has expired, and the list goes on from the present.
    pub rv: i64,
    /// The key of the next object, relative to what was listed: `namespace/name`, or `name`.
    #[serde(default)]
    start: String,
}

impl ContinueToken {
    /// Decodes a token. `None` if it is not of the apiserver's form.
    pub fn read(token: &str) -> Option<Self> {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token).ok()?).ok()
    }

    /// Whether the token is from a list of one namespace, given that the resource is namespaced.
    pub fn is_within_namespace(&self) -> bool {
        // The watch cache begins the key with a slash, and etcd's store does not.
        !self.start.trim_start_matches('/').contains('/')
    }
}
