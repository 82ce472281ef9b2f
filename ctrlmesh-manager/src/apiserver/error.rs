//! Shortens kube's errors for the log, and tells the kinds of failure apart.

/// An error reply from the apiserver, without the dump of the whole reply that kube's own error prints.
#[derive(Debug)]
struct ApiserverError {
    code: u16,
    message: String,
}

impl std::fmt::Display for ApiserverError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for ApiserverError {}

/// Converts `error` to one that prints on one line. The other functions here recognise only such errors.
pub fn concise_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => {
            ApiserverError { code: status.code, message: status.message.clone() }.into()
        }
        other => anyhow::anyhow!("{other}"),
    }
}

/// Whether a write failed only because the caches were behind.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ApiserverError { code: 409, .. }))
}

/// Whether a request failed because a permission or an object is missing, which a retry will not change.
pub fn is_forbidden_or_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ApiserverError { code: 403 | 404, .. }))
}
