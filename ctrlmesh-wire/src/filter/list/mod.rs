//! Filters lists and Tables, with one parser for each encoding.

mod cbor;
mod json;
mod keys;
mod protobuf;
mod yaml;

use super::parser::ReplyParser;
use crate::encoding::Encoding;

/// The parser for a list in `encoding`.
pub fn parser(encoding: Encoding) -> Box<dyn ReplyParser> {
    match encoding {
        Encoding::Json => Box::new(json::JsonListParser::new()),
        Encoding::Protobuf => Box::new(protobuf::ProtobufListParser::default()),
        Encoding::Yaml => Box::new(yaml::YamlListParser::default()),
        Encoding::Cbor => Box::new(cbor::CborListParser::new()),
    }
}
