//! A request on its way to a server, and the questions that the agent asks the apiserver in order to serve it.
//!
//! The agent has no rights of its own to the operator's objects. So each question is a [`Call`] too, made with the
//! caller's credentials and sent by the caller's [`UpstreamRoute`].

mod audit_id;
pub mod controllers;
pub mod discovery;
pub mod dry_run;
mod headers;
pub mod lookup;
mod object;
pub mod pages;
mod reply;
mod request;
mod resource_cache;
mod route;

pub use self::audit_id::audit_id_in;
pub use self::headers::{header_text, reply_encoding, strip_hop_by_hop};
pub use self::reply::{CallResult, ReplyWithoutSending, read_whole, relayed, unless_busy};
pub use self::request::{Call, unreadable};
pub use self::resource_cache::ClusterResources;
pub use self::route::UpstreamRoute;
