//! Accepts connections for as long as there is room for them.

use std::pin::pin;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};

use super::connection::Connection;
use super::gate::Gate;
use super::listen::{self, Listeners};
use crate::budget::Budget;
use crate::drain::Drain;

/// Has each connection to `listeners` served, in a task of its own, until `drain` begins.
pub fn accept<F: Future<Output = ()> + Send + 'static>(
    listeners: Listeners,
    gate: &Arc<Gate>,
    budget: Option<&Arc<Budget>>,
    drain: &Drain,
    serve: impl Fn(TcpStream, Connection) -> F + Clone + Send + 'static,
) {
    for listener in listeners {
        tokio::spawn(accept_all(listener, gate.clone(), budget.cloned(), drain.clone(), serve.clone()));
    }
}

async fn accept_all<F: Future<Output = ()> + Send + 'static>(
    listener: Arc<TcpListener>,
    gate: Arc<Gate>,
    budget: Option<Arc<Budget>>,
    drain: Drain,
    serve: impl Fn(TcpStream, Connection) -> F,
) {
    let mut draining = pin!(drain.begun());
    loop {
        let next = async {
            gate.room(|| budget.as_ref().is_none_or(|budget| budget.has_descriptor())).await;
            listen::accept(&listener).await
        };
        let (stream, _) = tokio::select! {
            biased;
            () = &mut draining => return,
            accepted = next => accepted,
        };
        gate.admit(|seat| drain.spawn(serve(stream, Connection { seat, drain: drain.clone() })));
    }
}
