//! Sends events through the filter as WebSocket messages, with tungstenite at both ends.

use std::io::Cursor;

use ctrlmesh_wire::filter::ReplyKind;
use tungstenite::protocol::Role;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::{Message, WebSocket};

use crate::{JSON, Reply, chunks};

pub fn frame(frame: Frame) -> Vec<u8> {
    let mut out = Vec::new();
    frame.format(&mut out).unwrap();
    out
}

pub fn binary(message: &[u8]) -> Vec<u8> {
    frame(Frame::message(message.to_vec(), OpCode::Data(Data::Binary), true))
}

/// The messages that a client receives, if the server cuts `messages` into `fragments` with a
/// control frame after each.
pub fn relay(reply: Reply, messages: &[Vec<u8>], fragments: &[usize], sizes: &[usize]) -> Vec<Vec<u8>> {
    let is_text = reply.content_type == JSON;
    let (mut stream, mut pongs) = (Vec::new(), 0);
    for message in messages {
        let parts: Vec<_> = chunks(message, fragments).collect();
        let mut data = if is_text { Data::Text } else { Data::Binary };
        for (index, part) in parts.iter().enumerate() {
            let opcode = OpCode::Data(std::mem::replace(&mut data, Data::Continue));
            stream.extend(frame(Frame::message(part.to_vec(), opcode, index + 1 == parts.len())));
            stream.extend(frame(Frame::pong("beat")));
            pongs += 1;
        }
    }
    stream.extend(frame(Frame::close(None)));

    let out = Reply { shape: ReplyKind::WebSocket, ..reply }.run(&stream, sizes).unwrap();
    let mut client = WebSocket::from_raw_socket(Cursor::new(out), Role::Client, None);
    let mut received = Vec::new();
    loop {
        match client.read().unwrap() {
            Message::Close(_) => break,
            Message::Pong(payload) if payload == "beat" => pongs -= 1,
            message => {
                assert_eq!((message.is_text(), message.is_binary()), (is_text, !is_text));
                received.push(message.into_data().into());
            }
        }
    }
    assert_eq!(pongs, 0);
    received
}
