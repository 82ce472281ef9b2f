//! The part of Prometheus's HTTP API that a rollout's checks need.

use ctrlmesh_wire::request::escape;
use serde_json::Value;

/// How many bytes of an error go into a status.
const MAX_ERROR_BYTES: usize = 200;

/// The result of one query: the value of each series, or why there is none.
pub type PrometheusResult = Result<Vec<f64>, String>;

/// The path and query string of the instant query `query`.
pub fn query_path(query: &str) -> String {
    format!("/api/v1/query?query={}", escape(query))
}

/// Parses Prometheus's reply to an instant query.
pub fn read_answer(code: u16, body: &[u8]) -> PrometheusResult {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    if let Some(error) = reply["error"].as_str() {
        return Err(format!("Prometheus says: {}", &error[..error.floor_char_boundary(MAX_ERROR_BYTES)]));
    }
    if code != 200 || reply["status"] != "success" {
        return Err(format!("the reply is not one of Prometheus's (status {code})"));
    }
    let number = |sample: &Value| sample[1].as_str().and_then(|it| it.parse().ok());
    let numbers = match (reply["data"]["resultType"].as_str(), &reply["data"]["result"]) {
        (Some("scalar"), sample) => number(sample).map(|it| vec![it]),
        (Some("vector"), Value::Array(series)) => series.iter().map(|it| number(&it["value"])).collect(),
        _ => None,
    };
    numbers.ok_or_else(|| "the query must give a number, or an instant vector of numbers".to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_numbers_are_an_answer() {
        let read = |kind: &str, result: Value| {
            let reply = json!({"status": "success", "data": {"resultType": kind, "result": result}});
            read_answer(200, reply.to_string().as_bytes())
        };
        assert_eq!(read("scalar", json!([1.5, "0.25"])), Ok(vec![0.25]));
        assert_eq!(
            read("vector", json!([{"value": [1, "2"]}, {"value": [1, "+Inf"]}])),
            Ok(vec![2.0, f64::INFINITY])
        );
        assert_eq!(read("vector", json!([])), Ok(vec![]));
        assert!(read("vector", json!([{"histogram": [1, {}]}])).is_err());
        assert!(read("matrix", json!([{"values": [[1, "2"]]}])).is_err());
        assert!(read_answer(200, b"<html>").is_err());
        let refusal = json!({"status": "error", "error": format!("parse error {}", "é".repeat(500))});
        let error = read_answer(400, refusal.to_string().as_bytes()).unwrap_err();
        assert!(error.starts_with("Prometheus says: parse error") && error.len() < 250, "{error}");
    }

    #[test]
    fn a_query_is_one_parameter() {
        assert!(
            !query_path("a{b=~\"c|d\"} + 1 & #")
                .trim_start_matches("/api/v1/query?query=")
                .contains(['+', '&', '#', ' ', '"'])
        );
    }
}
