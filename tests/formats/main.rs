//! Each document that release edf6b0c stored parses with today's types, and serialises again with no field lost.
//!
//! `v1/README.md` describes the documents. `cargo xtask e2e stored_formats` runs the agent and the manager on them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ctrlmesh_api::resource::{CircuitBreaker, FaultInjection, ShardingConfig, keys};
use ctrlmesh_control::{label, rollout};
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::shard_version::ShardVersion;
use ctrlmesh_handover::{relist, report};
use ctrlmesh_pod::installation::InstallationRecord;
use ctrlmesh_policy::breaker;
use ctrlmesh_policy::cache::ResourceCache;
use ctrlmesh_policy::observed::spec_hash;
use ctrlmesh_policy::shard::HeldShard;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("formats/v1")
}

/// The stored objects of `resource`, of which there is at least one.
fn objects(resource: &str) -> Result<Vec<Value>> {
    let objects: Vec<_> =
        serde_json::from_slice(&fs::read(fixtures().join(format!("cluster/{resource}.json")))?)?;
    ensure!(!objects.is_empty(), "there are no {resource}");
    Ok(objects)
}

/// The value of an annotation that holds JSON.
fn annotation(object: &Value, key: &str) -> Result<Value> {
    let text = object["metadata"]["annotations"][key].as_str().with_context(|| format!("no {key}"))?;
    Ok(serde_json::from_str(text)?)
}

/// Fails unless `written` has every field of `stored`, with the same value. It may have more.
fn ensure_kept(stored: &Value, written: &Value) -> Result<()> {
    match (stored, written) {
        (Value::Object(stored), Value::Object(_)) => stored.iter().try_for_each(|(key, value)| {
            let mut value = value.clone();
            // A selector's values are a set, which is written in order however the user typed it.
            if let ("values", Some(values)) = (key.as_str(), value.as_array_mut()) {
                values.sort_by_key(Value::to_string);
            }
            ensure_kept(&value, &written[key]).with_context(|| format!("in {key}"))
        }),
        (Value::Array(stored), Value::Array(written)) if stored.len() == written.len() => {
            stored.iter().zip(written).try_for_each(|(stored, written)| ensure_kept(stored, written))
        }
        _ if stored == written => Ok(()),
        _ => bail!("{stored} has become {written}"),
    }
}

fn round_trip<T: Serialize + DeserializeOwned>(stored: &Value) -> Result<()> {
    ensure_kept(stored, &json!(T::deserialize(stored)?))
}

fn check_state_file(name: &str, bytes: &[u8]) -> Result<()> {
    let stored = || serde_json::from_slice::<Value>(bytes);
    match name {
        "installation.json" => round_trip::<InstallationRecord>(&stored()?),
        "shard.json" => {
            ensure_kept(&stored()?, &serde_json::from_slice(&HeldShard::decode(bytes)?.encode()?)?)
        }
        "former-shards.json" => round_trip::<Vec<ShardVersion>>(&stored()?),
        "relists.json" => ensure_kept(&stored()?, &json!(relist::StoredRelistState::decode(bytes))),
        "resources.json" => ensure_kept(&stored()?, &json!(ResourceCache::decode(bytes))),
        "policy.last-good" => {
            let loaded = ctrlmesh_policy::load(bytes)?;
            let stored = str::from_utf8(bytes)?
                .lines()
                .filter(|line| *line != "---")
                .map(serde_json::from_str::<Value>);
            let written = json!([loaded.shards.first(), loaded.breakers.first(), loaded.faults.first()]);
            ensure_kept(&stored.collect::<Result<Value, _>>()?, &written)
        }
        "breakers.state" => {
            let (breakers, boot) = breaker::BreakerStates::decode(bytes)?;
            ensure!(breakers.encode(boot) == bytes, "it is encoded differently");
            Ok(())
        }
        // Its type is private to the agent, so only the end-to-end test reads it.
        "cluster-paths.json" => Ok(()),
        _ => bail!("no check knows this file"),
    }
}

#[test]
fn each_state_file_keeps_every_field() -> Result<()> {
    for pod in fs::read_dir(fixtures().join("state"))? {
        for file in fs::read_dir(pod?.path())? {
            let file = file?;
            check_state_file(&file.file_name().to_string_lossy(), &fs::read(file.path())?)
                .with_context(|| file.path().display().to_string())?;
        }
    }
    Ok(())
}

#[test]
fn each_resource_keeps_its_spec_and_status() -> Result<()> {
    objects("shardingconfigs")?.iter().try_for_each(round_trip::<ShardingConfig>)?;
    objects("circuitbreakers")?.iter().try_for_each(round_trip::<CircuitBreaker>)?;
    objects("faultinjections")?.iter().try_for_each(round_trip::<FaultInjection>)
}

#[test]
fn each_lease_keeps_its_report_and_orders() -> Result<()> {
    for stored in objects("leases")? {
        let lease = AgentLease::read(&serde_json::from_value(stored.clone())?).context("not an agent's")?;
        let report = report::encode(&lease.report.context("the report is unreadable")?);
        let orders = report::encode(&lease.orders.context("the orders are unreadable")?);
        for (key, written) in [(keys::REPORT, report), (keys::ORDERS, orders)] {
            ensure_kept(&annotation(&stored, key)?, &serde_json::from_str(&written)?)
                .with_context(|| format!("{key} of {}", lease.name))?;
        }
    }
    Ok(())
}

/// An agent of that release reports a resource by this hash, and the manager compares it with its own.
#[test]
fn a_spec_has_the_same_hash() -> Result<()> {
    for stored in objects("circuitbreakers")? {
        let breaker: CircuitBreaker = serde_json::from_value(stored.clone())?;
        assert_eq!(spec_hash(&breaker), stored["status"]["currentSpecHash"]);
    }
    Ok(())
}

/// If the hash changed, an upgrade would take every operator's template for a new revision, and roll it out.
#[test]
fn each_stored_template_has_the_same_revision() -> Result<()> {
    let revisions = objects("controllerrevisions")?;
    let ours = revisions.iter().filter_map(|it| Some((it["metadata"]["labels"].get(keys::REVISION)?, it)));
    assert_eq!(ours.clone().count(), 2);
    for (revision, stored) in ours {
        assert_eq!(rollout::RolloutInputs::read(&stored["data"]).template.revision(), revision);
    }
    Ok(())
}

/// If today's webhooks differed from the stored ones, every object would be checked again.
#[test]
fn labelling_stays_complete() -> Result<()> {
    for stored in objects("mutatingwebhookconfigurations")? {
        let state = label::LabellingState::read(&serde_json::from_value(stored.clone())?, Timestamp::now());
        ensure_kept(&annotation(&stored, keys::LABELLING_STATE)?, &json!(state))?;
    }
    Ok(())
}

#[test]
fn a_lost_or_changed_field_is_noticed() {
    let stored = json!({"a": [{"b": 1}]});
    assert!(ensure_kept(&stored, &json!({"a": [{"b": 1, "new": 2}]})).is_ok());
    for written in [json!(null), json!({}), json!({"a": []}), json!({"a": [{}]}), json!({"a": [{"b": 2}]})] {
        assert!(ensure_kept(&stored, &written).is_err(), "{written}");
    }
}
