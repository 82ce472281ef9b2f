//! The policy in force for a pod: the last good one, compiled for the shard that the pod holds.

mod health;
mod in_force;
mod shadow;
mod store;
#[cfg(test)]
mod tests;

pub use self::health::PolicyHealth;
pub use self::in_force::InForce;
pub use self::store::PolicyStore;
