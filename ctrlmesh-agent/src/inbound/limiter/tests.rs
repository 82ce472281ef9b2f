use std::future::pending;
use std::sync::Weak;

use super::*;

/// A connection that lasts until the gate closes it.
fn connect(limiter: &Arc<ConnectionLimiter>) -> Weak<ConnectionPermit> {
    let mut connection = Weak::new();
    limiter.admit(|permit| {
        connection = Arc::downgrade(&permit);
        let task = tokio::spawn(async move {
            let _permit = permit;
            pending::<()>().await;
        });
        task.abort_handle()
    });
    connection
}

fn ask(connection: &Weak<ConnectionPermit>) -> RequestInProgress {
    connection.upgrade().unwrap().begin(Version::HTTP_11)
}

async fn are_open<const N: usize>(
    limiter: &ConnectionLimiter,
    connections: [&Weak<ConnectionPermit>; N],
) -> [bool; N] {
    tokio::task::yield_now().await;
    let table = limiter.lock();
    let runs =
        |permit: Arc<ConnectionPermit>| !table.connections[&permit.id].task.as_ref().unwrap().is_finished();
    connections.map(|connection| connection.upgrade().is_some_and(runs))
}

#[tokio::test]
async fn a_crowd_closes_only_what_has_been_spare_for_a_while() {
    let limiter = ConnectionLimiter::new(usize::MAX);
    let start = Instant::now();
    let [silent, idle, busy, tunnel, active] = [(); 5].map(|()| connect(&limiter));
    let all = [&silent, &idle, &busy, &tunnel, &active];
    drop(ask(&idle));
    let _watch = ask(&busy).through(Response::new(()));
    drop(ask(&tunnel).through(Response::builder().status(101).body(()).unwrap()));

    limiter.close_idle(start);
    assert_eq!(are_open(&limiter, all).await, [true; 5]);
    drop(ask(&active));
    limiter.close_idle(Instant::now() + GRACE);
    assert_eq!(are_open(&limiter, all).await, [false, false, true, true, true]);
    assert_eq!((limiter.open.load(Relaxed), limiter.idle.load(Relaxed)), (4, 1));
}

#[tokio::test]
async fn with_no_crowd_only_a_connection_that_never_asks_expires() {
    let limiter = ConnectionLimiter::new(usize::MAX);
    let start = Instant::now();
    let [silent, idle] = [(); 2].map(|()| connect(&limiter));
    drop(ask(&idle));
    limiter.expire(start + FIRST_REQUEST_TIMEOUT - GRACE);
    assert_eq!(are_open(&limiter, [&silent, &idle]).await, [true, true]);
    limiter.expire(Instant::now() + 10 * FIRST_REQUEST_TIMEOUT);
    assert_eq!(are_open(&limiter, [&silent, &idle]).await, [false, true]);
}

#[tokio::test]
async fn busy_connections_count_only_against_the_capacity() {
    let limiter = ConnectionLimiter::new(usize::MAX);
    let mut watches: Vec<_> = (1..MAX_CONNECTIONS).map(|_| ask(&connect(&limiter))).collect();
    assert!(!limiter.is_crowded());
    watches.push(ask(&connect(&limiter)));
    assert!(limiter.is_crowded());

    let limiter = ConnectionLimiter::new(usize::MAX);
    (1..MAX_IDLE).for_each(|_| drop(connect(&limiter)));
    assert!(!limiter.is_crowded());
    connect(&limiter);
    assert!(limiter.is_crowded());
    assert_eq!([64, 1024].map(|descriptors| ConnectionLimiter::new(descriptors).capacity), [16, 768]);
}

#[tokio::test]
async fn the_oldest_large_head_makes_way() {
    let limiter = ConnectionLimiter::new(usize::MAX);
    let [small, whole, old, new] = [(); 4].map(|()| connect(&limiter));
    let read = |connection: &Weak<ConnectionPermit>, bytes| {
        let permit = connection.upgrade().unwrap();
        permit.set_head(bytes);
        permit.may_read()
    };
    assert!(read(&small, SMALL_HEAD_BYTES) && read(&whole, MAX_HEAD_BYTES));
    assert_eq!(ask(&whole).through(Response::new(())).headers()["connection"], "close");
    assert!(read(&old, MAX_HEAD_BYTES / 2) && read(&new, MAX_HEAD_BYTES / 2));

    assert!(!read(&new, MAX_HEAD_BYTES / 2 + 1));
    assert_eq!(are_open(&limiter, [&small, &whole, &old, &new]).await, [true, true, false, true]);
    assert!(read(&new, MAX_HEAD_BYTES));
}
