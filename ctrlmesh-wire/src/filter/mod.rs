//! Drops or renames objects in a list or a watch as it streams past.
//!
//! A [`Filter`] takes a reply's body in chunks of any size. It finds where each object ends, reads its name and
//! namespace, asks a [`Judge`] what to do, and copies the kept objects byte for byte. It buffers one object at most,
//! and only if that is split between chunks. What it cannot read is an error.
//!
//! Call [`negotiate()`] on the request first, so that the reply is one that can be filtered. `list` and `watch` have a
//! parser for each encoding, and all of them pass their objects to `object`.

mod carry;
mod list;
mod negotiate;
mod object;
mod watch;

pub use negotiate::{Negotiated, negotiate};

use self::object::Sieve;
use crate::encoding::Encoding;
use crate::scan::WireError;

/// The most bytes in one list item or one watch event.
pub const MAX_OBJECT_BYTES: usize = 32 << 20;
/// The deepest nesting in one JSON or CBOR object.
pub const MAX_DEPTH: usize = 10_000;

/// The object that a [`Judge`] is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectRef<'a> {
    /// The object's namespace, which is empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// The object's name, which is never empty.
    pub name: &'a str,
}

/// What the filter does with one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The client gets the object unchanged.
    Keep,
    /// The client never sees the object.
    Drop,
    /// The client gets the object with this `metadata.name`.
    Rename(String),
}

/// The function that says what to do with each object. It is called once for each, in the order of the reply.
pub type Judge = Box<dyn FnMut(ObjectRef<'_>) -> Verdict + Send>;

/// How a reply carries its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One list, Table or `Status`.
    List,
    /// A stream of events.
    Watch,
    /// The server's WebSocket frames after the 101, with an event in each message.
    WebSocket,
}

/// Why a reply cannot be filtered. The text never quotes the reply's body.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    /// The reply has this `Content-Type`, which the filter does not read.
    #[error("a reply of type {0:?} cannot be filtered; ask for JSON or protobuf")]
    Unsupported(String),
    /// The reply stopped before its end.
    #[error("the reply was cut off")]
    Truncated,
    /// The reply has something else where this should be.
    #[error("the reply is malformed: expected {0}")]
    Malformed(&'static str),
    /// An object has no name to decide by.
    #[error("an object in the reply has no metadata.name, so its shard is unknown")]
    Anonymous,
    /// An object is over [`MAX_OBJECT_BYTES`].
    #[error("an object in the reply is larger than {} MiB", MAX_OBJECT_BYTES >> 20)]
    TooLarge,
    /// An object is nested past [`MAX_DEPTH`].
    #[error("an object in the reply is nested more than {MAX_DEPTH} deep")]
    TooDeep,
}

impl From<WireError> for FilterError {
    fn from(error: WireError) -> Self {
        match error {
            // Scanners are given whole objects, so this is a wrong length inside one, not a reply that was cut off.
            WireError::Truncated => Self::Malformed("a value that ends within its object"),
            WireError::Expected(what) => Self::Malformed(what),
            WireError::TooDeep => Self::TooDeep,
        }
    }
}

type Result<T> = std::result::Result<T, FilterError>;

/// A state machine that reads one kind of reply in one encoding.
trait Form: Send {
    /// Takes one or more bytes off `input`, or moves to a state that will.
    fn step(&mut self, input: &mut &[u8], sieve: &mut Sieve, out: &mut Vec<u8>) -> Result<()>;

    /// Checks that the reply was whole, and returns the prefix: the bytes that go before all output.
    fn finish(&mut self, sieve: &mut Sieve, out: &mut Vec<u8>) -> Result<Vec<u8>>;
}

/// Filters one reply. After an error, every call gives that error again.
pub struct Filter {
    form: Result<Box<dyn Form>>,
    sieve: Sieve,
    holds: bool,
}

impl Filter {
    /// A filter for a reply with this `Content-Type`. A WebSocket has none, and needs none.
    pub fn new(
        shape: Shape,
        content_type: Option<&str>,
        negotiated: &Negotiated,
        judge: Judge,
    ) -> Result<Self> {
        let encoding = content_type.and_then(Encoding::of_content_type);
        let form = match shape {
            Shape::List => encoding.map(list::form),
            Shape::Watch => encoding.and_then(watch::form),
            Shape::WebSocket => Some(watch::websocket()),
        };
        let form =
            form.ok_or_else(|| FilterError::Unsupported(content_type.unwrap_or_default().to_owned()))?;
        let holds = shape == Shape::List && encoding != Some(Encoding::Json);
        Ok(Self { form: Ok(form), sieve: Sieve::new(judge, negotiated.strip_objects), holds })
    }

    /// Whether all output must be held back until [`Self::finish`] has succeeded.
    ///
    /// A protobuf or CBOR list states its size up front. A YAML list has no closing mark, so a part
    /// of one would read as a shorter list.
    pub fn holds(&self) -> bool {
        self.holds
    }

    /// Reads the next chunk, and appends to `out` what the caller may see. A watch event is appended
    /// whole, as soon as its last byte is here.
    pub fn push(&mut self, mut chunk: &[u8], out: &mut Vec<u8>) -> Result<()> {
        while !chunk.is_empty() {
            self.advance(|form, sieve| form.step(&mut chunk, sieve, out))?;
        }
        self.sieve.carry.release();
        self.advance(|_, _| Ok(()))
    }

    /// Ends the reply, and returns the bytes to send before all output: none unless [`Self::holds`].
    ///
    /// Call it only if the body ended cleanly. YAML that stops at the end of a line can look whole,
    /// and then only the transport knows better.
    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        self.advance(|form, sieve| form.finish(sieve, out))
    }

    fn advance<T>(&mut self, act: impl FnOnce(&mut dyn Form, &mut Sieve) -> Result<T>) -> Result<T> {
        let form = self.form.as_mut().map_err(|error| error.clone())?;
        act(form.as_mut(), &mut self.sieve).inspect_err(|error| self.form = Err(error.clone()))
    }
}
