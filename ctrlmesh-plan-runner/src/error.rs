//! Turns the client's errors into messages for a person.

use std::fmt::{self, Debug};

use kube::core::Status;

/// An error response from the apiserver. It is displayed as just its message.
#[derive(Debug)]
struct ApiserverError(Box<Status>);

impl fmt::Display for ApiserverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message.trim())
    }
}

impl std::error::Error for ApiserverError {}

/// The context of an error that came in place of a whole response.
#[derive(Debug)]
struct NoAnswer;

impl fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the apiserver does not answer")
    }
}

/// Converts `error` to one that a person can read, without the dump of a whole `Status`.
pub fn readable_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => ApiserverError(status).into(),
        kube::Error::Service(cause) => anyhow::Error::from_boxed(cause).context(NoAnswer),
        kube::Error::HyperError(cause) => anyhow::Error::new(cause).context(NoAnswer),
        other => other.into(),
    }
}

/// The status code, if `error` is the apiserver's answer.
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ApiserverError>().map(|it| it.0.code)
}

/// Whether `error` says that a request got no answer, or only part of one.
pub fn is_unanswered(error: &anyhow::Error) -> bool {
    error.is::<NoAnswer>()
}
