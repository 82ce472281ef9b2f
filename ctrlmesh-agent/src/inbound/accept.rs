//! Accepts connections for as long as there is room for them.

use std::pin::pin;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};

use super::connection::AcceptedConnection;
use super::limiter::ConnectionLimiter;
use super::listen::{self, PortListeners};
use crate::budget::PodBudget;
use crate::drain::Drain;

/// Has each connection to `listeners` served, in a task of its own, until `drain` begins.
pub fn accept<F: Future<Output = ()> + Send + 'static>(
    listeners: PortListeners,
    limiter: &Arc<ConnectionLimiter>,
    budget: Option<&Arc<PodBudget>>,
    drain: &Drain,
    serve: impl Fn(TcpStream, AcceptedConnection) -> F + Clone + Send + 'static,
) {
    for listener in listeners {
        tokio::spawn(accept_all(listener, limiter.clone(), budget.cloned(), drain.clone(), serve.clone()));
    }
}

async fn accept_all<F: Future<Output = ()> + Send + 'static>(
    listener: Arc<TcpListener>,
    limiter: Arc<ConnectionLimiter>,
    budget: Option<Arc<PodBudget>>,
    drain: Drain,
    serve: impl Fn(TcpStream, AcceptedConnection) -> F,
) {
    let mut draining = pin!(drain.begun());
    loop {
        let next = async {
            limiter.room(|| budget.as_ref().is_none_or(|budget| budget.has_descriptor())).await;
            listen::accept(&listener).await
        };
        let (stream, _) = tokio::select! {
            biased;
            () = &mut draining => return,
            accepted = next => accepted,
        };
        limiter
            .admit(|permit| drain.spawn(serve(stream, AcceptedConnection { permit, drain: drain.clone() })));
    }
}
