//! What the filter's targets share. An input is two bytes that say how a reply arrives, and then its body.

use std::io::{self, Read, Write};

use ctrlmesh_wire::filter::{FilterError, ReplyKind};
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Error, Message, WebSocket};

use crate::Mutator;
use crate::reply::{Reply, chunks};

pub const SHAPES: [ReplyKind; 3] = [ReplyKind::List, ReplyKind::Watch, ReplyKind::WebSocket];

/// One reply on its way through the filter.
pub struct FuzzedReply<'a> {
    pub reply: Reply,
    pub body: &'a [u8],
    sizes: [usize; 2],
}

impl<'a> FuzzedReply<'a> {
    pub fn read(content_type: &'static str, input: &'a [u8]) -> Option<Self> {
        let &[form, size, ref body @ ..] = input else { return None };
        let reply =
            Reply { strip_objects: form & 4 > 0, ..Reply::new(SHAPES[usize::from(form % 3)], content_type) };
        Some(Self { reply, body, sizes: [usize::from(size) + 1, usize::from(form >> 3) + 1] })
    }

    /// The input for `body`, in chunks of any size.
    pub fn input(shape: usize, body: &[u8], mutator: &mut Mutator) -> Vec<u8> {
        [&[mutator.rng.u8(..85) * 3 + shape as u8, mutator.rng.u8(..)], body].concat()
    }

    /// What the caller gets if the body comes in one piece, and if it comes in several.
    pub fn outputs(&self) -> [Result<Vec<u8>, FilterError>; 2] {
        [&[usize::MAX], &self.sizes[..]].map(|sizes| self.reply.run(self.body, sizes))
    }
}

/// A server's frames for `messages`, in fragments and with pings between them.
pub fn frames(messages: &[Vec<u8>], mutator: &mut Mutator) -> Vec<u8> {
    let mut out = Vec::new();
    for message in messages {
        let sizes = [mutator.rng.usize(30..600)];
        let parts = Vec::from_iter(chunks(message, &sizes));
        let mut data = if message.starts_with(b"{") { Data::Text } else { Data::Binary };
        for (index, part) in parts.iter().enumerate() {
            let opcode = OpCode::Data(std::mem::replace(&mut data, Data::Continue));
            Frame::message(part.to_vec(), opcode, index + 1 == parts.len()).format(&mut out).unwrap();
            if mutator.one_in(4) {
                Frame::ping("beat").format(&mut out).unwrap();
            }
        }
    }
    out
}

/// The data and the control messages that a client reads in `frames`, if they are whole and valid.
pub fn messages(frames: &[u8]) -> Option<(Vec<Vec<u8>>, Vec<Message>)> {
    // A client cannot tell that its last message is unfinished, but by reading one more.
    const LAST: &[u8] = b"the last message";
    let stream = [frames, &[0x82, LAST.len() as u8], LAST].concat();
    let mut client = WebSocket::from_raw_socket(ReplayedSocket(&stream), Role::Client, Some(small_buffers()));
    let (mut data, mut control) = (Vec::new(), Vec::new());
    loop {
        match client.read() {
            Ok(message @ (Message::Text(_) | Message::Binary(_))) => data.push(message.into_data().into()),
            Ok(message) => control.push(message),
            Err(Error::Io(_)) => {
                return data.pop_if(|last: &mut Vec<u8>| last == LAST).map(|_| (data, control));
            }
            Err(_) => return None,
        }
    }
}

fn small_buffers() -> WebSocketConfig {
    WebSocketConfig::default().read_buffer_size(1024).max_frame_size(Some(1 << 17))
}

/// A connection that has these bytes to read, and then nothing yet.
struct ReplayedSocket<'a>(&'a [u8]);

impl Read for ReplayedSocket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { self.0.read(buffer) }
    }
}

impl Write for ReplayedSocket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
