use std::future::pending;
use std::sync::Weak;

use super::*;

/// A connection that lasts until the gate closes it.
fn connect(gate: &Arc<ConnectionLimiter>) -> Weak<ConnectionPermit> {
    let mut connection = Weak::new();
    gate.admit(|seat| {
        connection = Arc::downgrade(&seat);
        let task = tokio::spawn(async move {
            let _seat = seat;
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
    gate: &ConnectionLimiter,
    connections: [&Weak<ConnectionPermit>; N],
) -> [bool; N] {
    tokio::task::yield_now().await;
    let table = gate.lock();
    let runs =
        |seat: Arc<ConnectionPermit>| !table.connections[&seat.id].task.as_ref().unwrap().is_finished();
    connections.map(|connection| connection.upgrade().is_some_and(runs))
}

#[tokio::test]
async fn a_crowd_closes_only_what_has_been_spare_for_a_while() {
    let gate = ConnectionLimiter::new(usize::MAX);
    let start = Instant::now();
    let [silent, idle, busy, tunnel, active] = [(); 5].map(|()| connect(&gate));
    let all = [&silent, &idle, &busy, &tunnel, &active];
    drop(ask(&idle));
    let _watch = ask(&busy).through(Response::new(()));
    drop(ask(&tunnel).through(Response::builder().status(101).body(()).unwrap()));

    gate.thin_out(start);
    assert_eq!(are_open(&gate, all).await, [true; 5]);
    drop(ask(&active));
    gate.thin_out(Instant::now() + GRACE);
    assert_eq!(are_open(&gate, all).await, [false, false, true, true, true]);
    assert_eq!((gate.open.load(Relaxed), gate.spare.load(Relaxed)), (4, 1));
}

#[tokio::test]
async fn with_no_crowd_only_a_connection_that_never_asks_expires() {
    let gate = ConnectionLimiter::new(usize::MAX);
    let start = Instant::now();
    let [silent, idle] = [(); 2].map(|()| connect(&gate));
    drop(ask(&idle));
    gate.expire(start + FIRST_REQUEST_TIMEOUT - GRACE);
    assert_eq!(are_open(&gate, [&silent, &idle]).await, [true, true]);
    gate.expire(Instant::now() + 10 * FIRST_REQUEST_TIMEOUT);
    assert_eq!(are_open(&gate, [&silent, &idle]).await, [false, true]);
}

#[tokio::test]
async fn busy_connections_count_only_against_the_capacity() {
    let gate = ConnectionLimiter::new(usize::MAX);
    let mut watches: Vec<_> = (1..MAX_CONNECTIONS).map(|_| ask(&connect(&gate))).collect();
    assert!(!gate.is_crowded());
    watches.push(ask(&connect(&gate)));
    assert!(gate.is_crowded());

    let gate = ConnectionLimiter::new(usize::MAX);
    (1..MAX_SPARE).for_each(|_| drop(connect(&gate)));
    assert!(!gate.is_crowded());
    connect(&gate);
    assert!(gate.is_crowded());
    assert_eq!([64, 1024].map(|descriptors| ConnectionLimiter::new(descriptors).capacity), [16, 768]);
}

#[tokio::test]
async fn the_oldest_large_head_makes_way() {
    let gate = ConnectionLimiter::new(usize::MAX);
    let [small, whole, old, new] = [(); 4].map(|()| connect(&gate));
    let read = |connection: &Weak<ConnectionPermit>, bytes| {
        let seat = connection.upgrade().unwrap();
        seat.set_head(bytes);
        seat.may_read()
    };
    assert!(read(&small, SMALL_HEAD_BYTES) && read(&whole, MAX_HEAD_BYTES));
    assert_eq!(ask(&whole).through(Response::new(())).headers()["connection"], "close");
    assert!(read(&old, MAX_HEAD_BYTES / 2) && read(&new, MAX_HEAD_BYTES / 2));

    assert!(!read(&new, MAX_HEAD_BYTES / 2 + 1));
    assert_eq!(are_open(&gate, [&small, &whole, &old, &new]).await, [true, true, false, true]);
    assert!(read(&new, MAX_HEAD_BYTES));
}
