//! Why a request got no reply.

/// What is known of a request that got no reply.
#[derive(Debug)]
pub enum SendFailure {
    /// It is certain that the apiserver did not act on the request.
    Unprocessed,
    /// The apiserver may have acted on it.
    Interrupted(String),
}
