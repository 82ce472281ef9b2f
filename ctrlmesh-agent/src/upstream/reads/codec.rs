//! Writes a GET in HTTP/1.1, and reads its reply. It does no I/O.
//!
//! It takes only replies whose end is beyond doubt. Any other is an error, and the read goes the usual way.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::Frame;
use httparse::{Header, ParserConfig, Status};

const MAX_FIELDS: usize = 100;

/// What is wrong with a reply. It never quotes it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reply has {0}")]
pub struct UnreadableReply(pub &'static str);

type Result<T> = std::result::Result<T, UnreadableReply>;

/// Appends a GET for `head`, whose URI is absolute. The types of `http` allow no line break in any of its parts.
pub fn write_get(head: &Request<()>, out: &mut BytesMut) {
    let target = head.uri().path_and_query().map_or("/", |it| it.as_str());
    let host = head.uri().authority().map_or("", |it| it.as_str());
    for part in ["GET ", target, " HTTP/1.1\r\nhost: ", host] {
        out.extend_from_slice(part.as_bytes());
    }
    for (name, value) in head.headers().iter().filter(|(name, _)| *name != HOST) {
        for part in [b"\r\n", name.as_str().as_bytes(), b": ", value.as_bytes()] {
            out.extend_from_slice(part);
        }
    }
    out.extend_from_slice(b"\r\n\r\n");
}

/// The start of a reply.
pub struct ReplyHead {
    pub head: Response<()>,
    pub body: BodyDecoder,
    /// Whether the server will take another request on the connection.
    pub keeps_alive: bool,
}

/// Takes a reply's head off `input`, if all of it is there.
pub fn read_head(input: &mut BytesMut) -> Result<Option<ReplyHead>> {
    let (mut fields, mut parsed) = ([MaybeUninit::uninit(); MAX_FIELDS], httparse::Response::new(&mut []));
    let status = ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, input, &mut fields);
    let Status::Complete(length) = status.map_err(|_| UnreadableReply("a malformed head"))? else {
        return Ok(None);
    };
    // A load balancer may send a 408 as it closes an idle connection, and that can cross the request.
    let code = parsed.code.filter(|&code| code >= 200 && code != 408 && parsed.version == Some(1));
    let code = code.and_then(|code| StatusCode::from_u16(code).ok());
    let mut head = Response::new(());
    *head.status_mut() = code.ok_or(UnreadableReply("an interim status or a 408, or is in HTTP/1.0"))?;
    *head.headers_mut() = header_map(parsed.headers)?;
    input.advance(length);

    let options = head.headers().get_all(CONNECTION).iter();
    let keeps_alive = !options
        .flat_map(|list| list.as_bytes().split(|&byte| byte == b','))
        .any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"));
    Ok(Some(ReplyHead { body: BodyDecoder::after(&head)?, head, keeps_alive }))
}

fn header_map(fields: &[Header<'_>]) -> Result<HeaderMap> {
    let mut headers = HeaderMap::with_capacity(fields.len());
    for Header { name, value } in fields {
        match (HeaderName::from_bytes(name.as_bytes()), HeaderValue::from_bytes(value)) {
            (Ok(name), Ok(value)) => headers.append(name, value),
            _ => return Err(UnreadableReply("a malformed header")),
        };
    }
    Ok(headers)
}

/// What comes next in a reply's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyDecoder {
    /// This many bytes, which is more than none, and then the end.
    Rest(u64),
    ChunkSize,
    /// This many bytes of a chunk, which is more than none.
    Chunk(u64),
    ChunkEnd,
    Trailers,
    End,
}

impl BodyDecoder {
    fn after(head: &Response<()>) -> Result<Self> {
        if matches!(head.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            return Ok(Self::End);
        }
        let is_framing = |name: &HeaderName| name == CONTENT_LENGTH || name == TRANSFER_ENCODING;
        let mut framing = head.headers().iter().filter(|(name, _)| is_framing(name));
        let decoder = match (framing.next(), framing.next()) {
            (Some((&CONTENT_LENGTH, length)), None) => decimal(length.as_bytes()).map(Self::rest),
            (Some((_, coding)), None) => {
                coding.as_bytes().eq_ignore_ascii_case(b"chunked").then_some(Self::ChunkSize)
            }
            _ => None,
        };
        decoder.ok_or(UnreadableReply("no clear length"))
    }

    fn rest(length: u64) -> Self {
        if length == 0 { Self::End } else { Self::Rest(length) }
    }

    /// Takes the body's next frame off `input`. `None` at [`Self::End`], and if more input is needed.
    pub fn read(&mut self, input: &mut BytesMut) -> Result<Option<Frame<Bytes>>> {
        const BAD_CHUNK: UnreadableReply = UnreadableReply("a malformed chunk");
        while let Some(first) = input.first() {
            match *self {
                Self::Rest(left) => {
                    let (data, left) = take(input, left);
                    *self = Self::rest(left);
                    return Ok(Some(data));
                }
                // httparse would take an empty line for the last chunk.
                Self::ChunkSize if !first.is_ascii_hexdigit() => return Err(BAD_CHUNK),
                Self::ChunkSize => {
                    let line = httparse::parse_chunk_size(input).map_err(|_| BAD_CHUNK)?;
                    let Status::Complete((length, size)) = line else { break };
                    input.advance(length);
                    *self = if size == 0 { Self::Trailers } else { Self::Chunk(size) };
                }
                Self::Chunk(left) => {
                    let (data, left) = take(input, left);
                    *self = if left == 0 { Self::ChunkEnd } else { Self::Chunk(left) };
                    return Ok(Some(data));
                }
                Self::ChunkEnd => {
                    match **input {
                        [b'\r'] => break,
                        [b'\r', b'\n', ..] => input.advance(2),
                        _ => return Err(BAD_CHUNK),
                    }
                    *self = Self::ChunkSize;
                }
                Self::Trailers => {
                    let Some(trailers) = read_trailers(input)? else { break };
                    *self = Self::End;
                    return Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
                Self::End => break,
            }
        }
        Ok(None)
    }
}

/// Takes up to `left` bytes off `input`, and says how many are then left.
fn take(input: &mut BytesMut, left: u64) -> (Frame<Bytes>, u64) {
    let length = input.len().min(left.try_into().unwrap_or(usize::MAX));
    (Frame::data(input.split_to(length).freeze()), left - length as u64)
}

fn read_trailers(input: &mut BytesMut) -> Result<Option<HeaderMap>> {
    let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let parsed = httparse::parse_headers(input, &mut fields);
    let Status::Complete((length, fields)) = parsed.map_err(|_| UnreadableReply("malformed trailers"))?
    else {
        return Ok(None);
    };
    let trailers = header_map(fields)?;
    input.advance(length);
    Ok(Some(trailers))
}

/// Unlike `str::parse`, it takes no sign.
fn decimal(digits: &[u8]) -> Option<u64> {
    let add = |number: u64, &digit: &u8| {
        number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}
