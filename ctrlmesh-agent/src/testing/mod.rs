//! What the unit tests share: a scripted apiserver, a pod in front of it, and short policies.

mod apiserver;
mod pod;
pub mod policies;

pub use self::apiserver::{FakeApiserver, list, object};
pub use self::pod::{TestPod, holding};
