//! Tests of how a reply is read, and of when a connection is made, used again and closed.

use std::net::Ipv4Addr;

use bytes::BytesMut;
use ctrlmesh_policy::refusal::Refusal;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::yield_now;
use tokio::time::{advance, pause};
use tokio_util::either::Either;

use super::codec::{BodyDecoder, UnreadableReply, read_head, write_get};
use super::*;
use crate::upstream::socket::ReadAheadSocket;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n";

/// The status, body and trailers of `reply`, which arrives in pieces of `size`. `None` if it is not whole.
fn decode(reply: &[u8], size: usize) -> Result<Option<String>, UnreadableReply> {
    let (mut input, mut body, mut text) = (BytesMut::new(), None, String::new());
    for piece in reply.chunks(size) {
        input.extend_from_slice(piece);
        if body.is_none()
            && let Some(start) = read_head(&mut input)?
        {
            (text, body) = (format!("{} ", start.head.status().as_u16()), Some(start.body));
        }
        let Some(body) = &mut body else { continue };
        while let Some(frame) = body.read(&mut input)? {
            match frame.into_data() {
                Ok(data) => text.extend(data.iter().copied().map(char::from)),
                Err(frame) => text += &format!(" {:?}", frame.into_trailers().unwrap()),
            }
        }
    }
    Ok((body == Some(BodyDecoder::End)).then_some(text))
}

#[test]
fn a_reply_is_whole_at_its_last_byte_however_it_arrives() {
    for (reply, expected) in [
        (OK.to_owned(), "200 ok"),
        ("HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n".to_owned(), "404 "),
        ("HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n".to_owned(), "304 "),
        (format!("{CHUNKED}2\r\na\n\r\nA;x=y\r\n0\r\n\r\n56789\r\n0\r\n\r\n"), "200 a\n0\r\n\r\n56789"),
        (format!("{CHUNKED}1\r\na\r\n0\r\nSum: 7\r\n\r\n"), r#"200 a {"sum": "7"}"#),
    ] {
        for length in 1..=reply.len() {
            assert_eq!(decode(reply.as_bytes(), length), Ok(Some(expected.to_owned())), "{reply:?}");
            assert_eq!(decode(&reply.as_bytes()[..length - 1], 7), Ok(None), "{length} of {reply:?}");
        }
    }
}

#[test]
fn a_reply_whose_end_is_in_doubt_is_refused() {
    let fields = [
        "Server: none",
        "Content-Length:",
        "Content-Length: +2",
        "Content-Length: 18446744073709551616",
        "Content-Length: 2\r\nContent-Length: 3",
        "Content-Length: 2\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: gzip, chunked",
        "Content-Length : 2",
    ];
    let heads = fields.map(|it| format!("HTTP/1.1 200 OK\r\n{it}\r\n\r\nok"));
    let chunks =
        ["\r\n\r\n", "-1\r\n", "1\r\nab\r\n", "1\r\na\n0\r\n\r\n", "10000000000000000\r\n", "0\r\n:\r\n"];
    let others =
        [OK.replace("1.1", "1.0"), OK.replace("200", "408"), format!("HTTP/1.1 103 Early Hints\r\n\r\n{OK}")];
    for reply in heads.into_iter().chain(chunks.map(|it| format!("{CHUNKED}{it}"))).chain(others) {
        assert!(decode(reply.as_bytes(), 1).is_err(), "{reply:?}");
    }
}

#[test]
fn a_damaged_reply_reads_the_same_in_pieces() {
    let (sound, mut dice) =
        (format!("{CHUNKED}2\r\nab\r\n3;x\r\ncde\r\n0\r\nSum: 7\r\n\r\n"), fastrand::Rng::with_seed(1));
    for _ in 0..5000 {
        let mut reply = sound.clone().into_bytes();
        for _ in 0..dice.u8(1..4) {
            reply[dice.usize(..sound.len())] = *dice.choice(b"\r\n\0 :;01f\xff").unwrap();
        }
        assert_eq!(decode(&reply, dice.usize(1..9)), decode(&reply, reply.len()), "{}", reply.escape_ascii());
    }
}

fn get() -> Request<()> {
    Request::get("https://kubernetes:443/a?b=c").body(()).unwrap()
}

#[test]
fn a_get_has_one_host_and_every_other_header_in_order() {
    let (mut head, mut written) = (get(), BytesMut::new());
    for (name, value) in [("group", "b"), ("host", "other"), ("group", "a")] {
        head.headers_mut().append(name, value.parse().unwrap());
    }
    write_get(&head, &mut written);
    assert_eq!(written, "GET /a?b=c HTTP/1.1\r\nhost: kubernetes:443\r\ngroup: b\r\ngroup: a\r\n\r\n");
}

/// A pool of one connection, and the server's end of that.
async fn connected() -> (Arc<ReadPool>, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let ours = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let pool = Arc::<ReadPool>::default();
    pool.add(ReadConnection::new(Either::Right(ReadAheadSocket::new(ours, None))));
    (pool, listener.accept().await.unwrap().0)
}

/// Sends a GET, which `server` answers with `reply`.
async fn exchange(pool: &ReadPool, server: &mut TcpStream, reply: &str) -> ResponseBody {
    let answer = async {
        assert!(server.read(&mut [0; 1000]).await.unwrap() > 0);
        server.write_all(reply.as_bytes()).await.unwrap();
    };
    let head = get();
    tokio::join!(biased; pool.lend().unwrap().get(&head), answer).0.unwrap().into_body()
}

#[tokio::test]
async fn a_connection_is_free_again_once_its_reply_has_been_read() {
    let (pool, mut server) = connected().await;
    for reply in [OK.to_owned(), format!("{CHUNKED}2\r\nok\r\n0\r\n\r\n"), OK.to_owned()] {
        let mut body = exchange(&pool, &mut server, &reply).await;
        assert!(pool.lend().is_none());
        assert_eq!((&mut body).collect().await.unwrap().to_bytes(), "ok");
        assert!(pool.lend().is_some());
    }
}

#[tokio::test]
async fn a_connection_that_could_give_a_wrong_reply_is_closed() {
    let closing = OK.replace("OK\r\n", "OK\r\nConnection: x, Close\r\n");
    for (reply, is_read) in [(closing, true), (OK.repeat(2), true), (OK.replace("ok", ""), false)] {
        let (pool, mut server) = connected().await;
        let mut body = exchange(&pool, &mut server, &reply).await;
        if is_read {
            body.frame().await.unwrap().unwrap();
        }
        drop(body);
        assert_eq!((pool.open(), server.read(&mut [0]).await.unwrap()), (0, 0), "{reply:?}");
    }
}

#[tokio::test]
async fn a_cancelled_request_closes_its_connection() {
    let ((pool, mut server), head) = (connected().await, get());
    tokio::select! {
        _ = pool.lend().unwrap().get(&head) => panic!("nothing was answered"),
        _ = server.read_u8() => {}
    }
    assert_eq!(pool.open(), 0);
}

#[tokio::test]
async fn what_a_server_says_unasked_is_no_reply() {
    let (pool, mut server) = connected().await;
    server.write_all(OK.replace("200", "408").as_bytes()).await.unwrap();
    // The runtime looks at its sockets before it resumes a task that has yielded.
    yield_now().await;
    assert!(pool.lend().unwrap().get(&get()).await.is_err());
    assert_eq!(pool.open(), 0);
}

#[tokio::test]
async fn a_reply_that_breaks_off_never_looks_whole() {
    for reply in [OK.replace("ok", "o"), format!("{CHUNKED}2\r\nok\r\n")] {
        let (pool, mut server) = connected().await;
        let body = exchange(&pool, &mut server, &reply).await;
        drop(server);
        assert!(matches!(body.collect().await, Err(Refusal::Interrupted(_))), "{reply:?}");
    }
}

#[tokio::test]
async fn a_connection_lasts_five_minutes_unless_it_goes_unused_for_one() {
    pause();
    for (is_used, expected) in [(true, 5), (false, 1)] {
        let (pool, _server) = connected().await;
        let mut minutes = 0;
        yield_now().await;
        while pool.open() > 0 {
            drop(is_used.then(|| pool.lend()));
            advance(Duration::from_secs(61)).await;
            yield_now().await;
            minutes += 1;
        }
        assert_eq!(minutes, expected);
    }
}

#[test]
fn only_frequent_reads_dial_and_only_one_at_a_time() {
    let (mut pacer, start) = (DialPacer::default(), Instant::now());
    let dials = [0, 10, 11, 12, 70, 71].map(|second| pacer.miss(0, start + Duration::from_secs(second)));
    assert_eq!(dials, [false, false, true, false, false, true]);
}
