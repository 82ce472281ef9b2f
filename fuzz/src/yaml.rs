//! YAML lists, against the apiserver's own writer and reader.
//!
//! The filter reads YAML only as the apiserver writes it. So an input that is JSON is first written by that writer,
//! and on any other the filter must only come to an end.

use ctrlmesh_wire::filter::ReplyKind;
use serde_json::Value;

use crate::maps::mutate_value;
use crate::reference::Reference;
use crate::reply::{Reply, YAML};
use crate::stream::FuzzedReply;
use crate::{Mutator, generate, kubernetes};

/// Checks one input, and panics if ctrlmesh gets it wrong.
pub fn check(input: &[u8]) -> Option<()> {
    let mut stream = FuzzedReply::read(YAML, input)?;
    stream.reply = Reply { shape: ReplyKind::List, ..stream.reply };
    let Some(yaml) = serde_json::from_slice(stream.body).ok().and_then(|list| write(&list)) else {
        let [whole, in_pieces] = stream.outputs();
        assert_eq!(whole, in_pieces);
        return None;
    };
    stream.body = yaml.as_bytes();
    let outputs = stream.outputs();
    let mut expected = read(stream.body)?;
    // Every list of an apiserver's has this, and the filter tells by it that one is whole.
    expected["metadata"]["resourceVersion"].as_str()?;
    // Nor has any a key at its top that needs quotes, or a line of its own.
    let is_word = |key: &String| key.len() < 100 && key.bytes().all(|byte| byte.is_ascii_alphabetic());
    expected.as_object()?.keys().all(is_word).then_some(())?;
    Reference::new(stream.reply.strip_objects).list(&mut expected)?;
    // The filter gives up on a name or a kind that has one of these.
    let may_fail = yaml.contains(['\u{85}', '\u{2028}', '\u{2029}']);
    for output in outputs.into_iter().filter(|it| it.is_ok() || !may_fail) {
        assert_eq!(output.map(|it| read(&it)), Ok(Some(expected.clone())), "in:\n{yaml}");
    }
    Some(())
}

fn write(list: &Value) -> Option<String> {
    Some(kubernetes::ask("writeYAML", list.to_string().as_bytes())?.as_str()?.to_owned())
}

fn read(yaml: &[u8]) -> Option<Value> {
    serde_json::from_str(kubernetes::ask("readYAML", yaml)?.as_str()?).ok()
}

/// Derives the next input from `input`.
pub fn mutate(input: &[u8], mutator: &mut Mutator) -> Vec<u8> {
    let list = input.get(2..).and_then(|body| serde_json::from_slice::<Value>(body).ok());
    let body = match (mutator.rng.u32(..32), list) {
        (0, _) => mutator.sample(generate::list()).to_string(),
        (1, Some(list)) => write(&list).unwrap_or_default(),
        (2..24, Some(mut list)) => {
            mutate_value(&mut list, mutator);
            list.to_string()
        }
        _ => return mutator.raw(input),
    };
    FuzzedReply::input(0, body.as_bytes(), mutator)
}
