//! Tests of the webhooks against the fake apiserver.

mod admission;
mod certificate;
