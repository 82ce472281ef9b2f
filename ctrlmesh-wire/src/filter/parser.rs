//! What the parsers of all lists and watches have in common.

use super::buffer::ObjectBuffer;
use super::callback::FilterCallback;
use super::error::Result;
use super::object::ObjectDecider;

/// What every parser needs: a buffer for the object under way, and the means to decide on it.
pub struct FilterContext {
    pub buffer: ObjectBuffer,
    pub decider: ObjectDecider,
}

impl FilterContext {
    pub fn new(callback: FilterCallback, strip_objects: bool) -> Self {
        Self { buffer: ObjectBuffer::default(), decider: ObjectDecider::new(callback, strip_objects) }
    }
}

/// A state machine that reads one kind of reply in one encoding.
pub trait ReplyParser: Send {
    /// Takes one or more bytes off `input`, or moves to a state that will.
    fn step(&mut self, input: &mut &[u8], context: &mut FilterContext, out: &mut Vec<u8>) -> Result<()>;

    /// Checks that the reply was whole, and returns the prefix: the bytes that go before all output.
    fn finish(&mut self, context: &mut FilterContext, out: &mut Vec<u8>) -> Result<Vec<u8>>;
}
