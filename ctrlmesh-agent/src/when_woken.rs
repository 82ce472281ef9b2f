//! Spares a busy task the polling of a future that is rarely ready.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// Polls a future only once that has asked for it, and not each time that its task wakes for something else. A timer
/// or a cancellation token takes a lock to say that nothing has happened.
pub struct WhenWoken<F> {
    future: F,
    signal: Arc<WakeSignal>,
}

struct WakeSignal {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for WakeSignal {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.task.wake();
    }
}

impl<F> WhenWoken<F> {
    pub fn new(future: F) -> Self {
        Self { future, signal: Arc::new(WakeSignal { is_woken: true.into(), task: AtomicWaker::new() }) }
    }
}

impl<F: Future + Unpin> Future for WhenWoken<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.signal.task.register(cx.waker());
        if !self.signal.is_woken.swap(false, Ordering::Acquire) {
            return Poll::Pending;
        }
        let waker = Waker::from(self.signal.clone());
        Pin::new(&mut self.future).poll(&mut Context::from_waker(&waker))
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::atomic::AtomicUsize;

    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn it_polls_only_after_a_wake_up_and_wakes_the_task_that_polled_last() {
        let ((sender, mut receiver), polls) = (oneshot::channel(), AtomicUsize::new(0));
        let mut gated = WhenWoken::new(poll_fn(|cx| {
            polls.fetch_add(1, Ordering::Relaxed);
            receiver.poll_unpin(cx)
        }));
        for _ in 0..3 {
            assert!((&mut gated).now_or_never().is_none());
        }
        tokio::spawn(async { sender.send(7) });
        assert_eq!((gated.await, polls.load(Ordering::Relaxed)), (Ok(7), 2));
    }
}
