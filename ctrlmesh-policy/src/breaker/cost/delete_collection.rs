//! Pins a deletecollection to the resourceVersion at which its objects were counted.

use ctrlmesh_wire::request::QueryString;
use serde_json::{Map, Value, json};

/// Makes the apiserver list what to delete as of `version`, so that it leaves alone what was made since.
///
/// Returns the `DeleteOptions` that the caller's own query stood for, as JSON. A request with no body must
/// be sent with those as its body: the apiserver would take `resourceVersion` for a precondition too.
pub fn pin_delete_collection(query: &mut QueryString<'_>, version: &str) -> Vec<u8> {
    let options = delete_options(query);
    // A `continue` token has a version of its own, and allows no other.
    if query.first("continue").is_none_or(|token| token.is_empty()) {
        query.set("resourceVersion", version);
        query.set("resourceVersionMatch", "Exact");
    }
    Value::Object(options).to_string().into_bytes()
}

fn delete_options(query: &QueryString<'_>) -> Map<String, Value> {
    let text = |key: &'static str| query.first(key).map(|value| (key.to_owned(), json!(value)));
    let flag = |key: &'static str| query.first(key).map(|_| (key.to_owned(), json!(query.flag(key))));
    let flags = ["orphanDependents", "ignoreStoreReadErrorWithClusterBreakingPotential"];
    let mut options: Map<_, _> =
        flags.into_iter().filter_map(flag).chain(text("propagationPolicy")).collect();
    if let Some(seconds) = query.first("gracePeriodSeconds") {
        // A value that is not a number stays text, for the apiserver to reject.
        options
            .insert("gracePeriodSeconds".into(), seconds.parse::<i64>().map_or(json!(seconds), Value::from));
    }
    if query.first("dryRun").is_some() {
        options.insert("dryRun".into(), query.all("dryRun").collect());
    }
    let preconditions: Map<_, _> = ["uid", "resourceVersion"].into_iter().filter_map(text).collect();
    if !preconditions.is_empty() {
        options.insert("preconditions".into(), preconditions.into());
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_of_the_query_move_to_the_body() {
        let all = json!({
            "dryRun": ["All"], "gracePeriodSeconds": 7, "orphanDependents": false,
            "propagationPolicy": "Orphan", "preconditions": {"uid": "u", "resourceVersion": "3"},
        });
        for (before, expected) in [
            ("labelSelector=a", json!({})),
            (
                "dryRun=All&gracePeriodSeconds=7&orphanDependents=0&propagationPolicy=Orphan&uid=u&resourceVersion=3",
                all,
            ),
        ] {
            let mut query = QueryString::new(before);
            assert_eq!(
                serde_json::from_slice::<Value>(&pin_delete_collection(&mut query, "9")).unwrap(),
                expected
            );
            assert_eq!(query.all("resourceVersion").collect::<Vec<_>>(), ["9"]);
        }
    }

    #[test]
    fn a_continue_token_needs_no_resource_version() {
        let mut query = QueryString::new("continue=x");
        pin_delete_collection(&mut query, "9");
        assert_eq!(query.as_str(), "continue=x");
    }
}
