//! The event with which an apiserver ends a watch whose version it no longer has.

use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::filter::ReplyKind;
use ctrlmesh_wire::protobuf::{MAGIC, RAW, TYPE_META, write_field};
use serde_json::json;

const MESSAGE: &str = "too old resource version (injected by ctrlmesh)";

/// An ERROR event with code 410, framed for a watch of that `kind`.
pub fn expired_event(encoding: Encoding, kind: ReplyKind) -> Vec<u8> {
    let event = match encoding {
        Encoding::Protobuf => protobuf(),
        Encoding::Cbor => cbor(),
        Encoding::Json | Encoding::Yaml => {
            let status = json!({
                "kind": "Status", "apiVersion": "v1", "metadata": {},
                "status": "Failure", "message": MESSAGE, "reason": "Expired", "code": 410,
            });
            format!("{{\"type\":\"ERROR\",\"object\":{status}}}\n").into()
        }
    };
    match (kind, encoding) {
        (ReplyKind::WebSocket, Encoding::Protobuf | Encoding::Cbor) => websocket(0x82, &event),
        (ReplyKind::WebSocket, _) => websocket(0x81, &event),
        (_, Encoding::Protobuf) => [&(event.len() as u32).to_be_bytes()[..], &event].concat(),
        _ => event,
    }
}

fn protobuf() -> Vec<u8> {
    let message = |fields: &[(u64, &[u8])]| {
        fields.iter().fold(Vec::new(), |mut out, (number, payload)| {
            write_field(*number, payload, &mut out);
            out
        })
    };
    // Field 6, `code`, as a varint.
    const CODE_410: &[u8] = &[6 << 3, 0x9a, 0x03];
    let status =
        [&message(&[(1, b""), (2, b"Failure"), (3, MESSAGE.as_bytes()), (4, b"Expired")]), CODE_410].concat();
    let envelope =
        [MAGIC, &message(&[(TYPE_META, &message(&[(1, b"v1"), (2, b"Status")])), (RAW, &status)])].concat();
    message(&[(1, b"ERROR"), (2, &message(&[(1, &envelope)]))])
}

fn cbor() -> Vec<u8> {
    const SELF_DESCRIBED: &[u8] = &[0xd9, 0xd9, 0xf7];
    const MAP_OF_2: &[u8] = &[0xa2];
    const MAP_OF_6: &[u8] = &[0xa6];
    const NUMBER_410: &[u8] = &[0x19, 0x01, 0x9a];
    let texts = |texts: &[&str]| -> Vec<u8> {
        texts.iter().flat_map(|text| [0x78, text.len() as u8].into_iter().chain(text.bytes())).collect()
    };
    let status = [
        "kind",
        "Status",
        "apiVersion",
        "v1",
        "status",
        "Failure",
        "message",
        MESSAGE,
        "reason",
        "Expired",
        "code",
    ];
    [SELF_DESCRIBED, MAP_OF_2, &texts(&["type", "ERROR", "object"]), MAP_OF_6, &texts(&status), NUMBER_410]
        .concat()
}

/// One unmasked frame, and then the close that the apiserver would send.
fn websocket(final_opcode: u8, event: &[u8]) -> Vec<u8> {
    const CLOSE: &[u8] = &[0x88, 2, 0x03, 0xe8];
    let length = match event.len() {
        short @ ..126 => vec![short as u8],
        long => [&[126], &(long as u16).to_be_bytes()[..]].concat(),
    };
    [&[final_opcode], &length[..], event, CLOSE].concat()
}
