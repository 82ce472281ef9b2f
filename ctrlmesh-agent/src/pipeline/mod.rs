//! What happens to a request for an apiserver. `decide` in `handler.rs` calls the [`stage`]s in order, and [`relay`]
//! sends the request on and passes its reply back.

mod handler;
mod observe;
pub mod relay;
pub mod stage;

pub use self::handler::ApiserverHandler;
