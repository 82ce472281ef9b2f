//! What the leader does.

use std::convert::Infallible;

use kube::Client;

pub async fn run(_client: Client) -> Infallible {
    std::future::pending().await
}
