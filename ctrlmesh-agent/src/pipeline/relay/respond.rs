//! The replies to calls that are not sent to a server.

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use http::{HeaderValue, Response, StatusCode, header};
use serde_json::{Value, json};

use crate::body::{self, ResponseBody};
use crate::call::Call;

/// The answer to a refused call. It comes once the caller has sent all of its body, so the connection stays usable.
pub async fn refuse(
    call: &mut Call,
    refusal: &Refusal,
    request: Option<&RequestInfo>,
) -> Response<ResponseBody> {
    discard_body(call).await;
    let answer = refusal.response(request);
    let mut response = json(&answer.status);
    *response.status_mut() = StatusCode::from_u16(answer.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    call.return_audit_id(response.headers_mut());
    if let Some(seconds) = answer.retry_after {
        response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    response
}

/// Passes on the apiserver's `reply` to a request that stood for the call. Like a refusal, it waits for the call's body.
pub async fn relay(call: &mut Call, reply: Response<ResponseBody>) -> Response<ResponseBody> {
    discard_body(call).await;
    reply
}

async fn discard_body(call: &mut Call) {
    if let Some(unread) = call.unread.take() {
        drop(call.payload.lend());
        Box::pin(unread.discard()).await;
    }
}

pub fn success() -> Response<ResponseBody> {
    json(&json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 200}))
}

/// Clients decode by the reply's type, so JSON suits those that asked for protobuf too.
fn json(status: &Value) -> Response<ResponseBody> {
    let mut response = Response::new(body::full(format!("{status}\n")));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
