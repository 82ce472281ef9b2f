//! Policy files against kubectl's reader, durations against Go's, a pod's labels as kubelet writes them, and the
//! breakers' state file against its description in the manual.
//!
//! An input that starts as a state file does is one. Any other is read as each of the rest.

use ctrlmesh_api::pod::{PodIdentity, parse_labels};
use ctrlmesh_api::resource::GoDuration;
use ctrlmesh_inspect::check::PolicyCheckReport;
use ctrlmesh_policy::CompiledPolicy;
use ctrlmesh_policy::resources::PolicyResources;
use serde_json::{Value, json};

use crate::maps::mutate_value;
use crate::{Mutator, kubernetes, state_file};

/// Checks one input, and panics if ctrlmesh gets it wrong.
pub fn check(input: &[u8]) -> Option<()> {
    if input.starts_with(state_file::MAGIC) {
        return state_file::check(input);
    }
    if let Ok(line) = str::from_utf8(input)
        && !line.contains('\n')
    {
        duration(line);
        labels(line);
    }
    policy(input)
}

fn duration(text: &str) {
    let ours = text.parse::<GoDuration>().ok().map(|it| it.get().as_nanos());
    let theirs = kubernetes::ask("duration", text.as_bytes()).filter(|_| !text.starts_with('-'));
    match (ours, theirs.and_then(|it| it.as_u64())) {
        // Go works out a fraction in floating point.
        (Some(ours), Some(theirs)) => {
            assert!(ours.abs_diff(theirs.into()) <= text.matches('.').count() as u128)
        }
        (ours, theirs) => assert_eq!(ours, theirs.map(u128::from)),
    }
}

fn labels(text: &str) -> Option<()> {
    let _ = parse_labels(text);
    let theirs = kubernetes::ask("labels", text.as_bytes())?;
    assert_eq!(json!(parse_labels(theirs["file"].as_str()?).unwrap()), theirs["labels"]);
    Some(())
}

/// A file that loads means what it would to kubectl, however it is saved, and can be judged and compiled.
fn policy(file: &[u8]) -> Option<()> {
    let resources = ctrlmesh_policy::load(file).ok()?;
    if resources != PolicyResources::default() {
        let _ = CompiledPolicy::compile(
            &resources,
            &PodIdentity { namespace: "operators".into(), ..PodIdentity::default() },
        );
        PolicyCheckReport::of([("policy.yaml".to_owned(), Ok(file.to_vec()))]);
    }
    let text = str::from_utf8(file).ok().filter(|text| !text.contains(['\0', '\r', '\u{feff}']))?;
    let from_powershell = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let from_powershell = Vec::from_iter(from_powershell.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(
        ctrlmesh_policy::load(&from_powershell).as_ref().ok(),
        Some(&resources),
        "as UTF-16 with CRLF"
    );

    let list = json!({"kind": "List", "items": kubernetes::ask("manifest", file)?});
    // What does not load as kubectl reads it, the apiserver would refuse too.
    let theirs = ctrlmesh_policy::load(list.to_string().as_bytes()).ok()?;
    // kubectl writes 9.0 as 9, which means the same.
    let spelled = |resources: &PolicyResources| format!("{resources:?}").replace(".0)", ")");
    assert_eq!(spelled(&resources), spelled(&theirs));
    Some(())
}

/// Derives the next input from `input`.
pub fn mutate(input: &[u8], mutator: &mut Mutator) -> Vec<u8> {
    if mutator.one_in(500) {
        return state_file::sample();
    }
    if input.starts_with(state_file::MAGIC) {
        return state_file::mutate(input, mutator);
    }
    match mutator.one_in(3).then(|| ctrlmesh_wire::manifest::objects(input)) {
        Some(Ok(mut documents)) if !documents.is_empty() => {
            mutate_value(mutator.rng.choice(&mut documents).unwrap(), mutator);
            documents.iter().map(Value::to_string).collect::<Vec<_>>().join("\n").into()
        }
        _ => mutator.raw(input),
    }
}
