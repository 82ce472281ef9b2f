//! Records a shadow's gets, lists and watches, and measures its first list of each resource.

use std::time::{Duration, Instant};

use ctrlmesh_handover::relist::InitialEventsScanner;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::filter::ReplyKind;
use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::Response;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;

use super::context::{PlanStage, StageResult};
use super::locks;
use crate::body::ResponseBody;
use crate::call::{Call, ReplyWithoutSending, header_text};
use crate::plan_recorder::NewRequest;

/// A watch from no version begins with every object, and nothing marks where those end. They come with no such pause.
const END_OF_INITIAL_EVENTS: Duration = Duration::from_secs(2);

/// `new` is given if the shadow has not made this request before.
pub async fn record(
    stage: &PlanStage<'_>,
    call: &mut Call,
    request: &RequestInfo,
    new: Option<NewRequest>,
) -> StageResult {
    // The shard stage adds to the query.
    let asked = call.head.uri().query().unwrap_or_default().to_owned();
    let query = ctrlmesh_wire::request::QueryString::new(&asked);
    let result = stage.pass_on(call, Some(request)).await;
    let code = match &result {
        Ok(reply) => reply.status().as_u16(),
        Err(ReplyWithoutSending::Answered(reply)) => reply.status().as_u16(),
        Err(ReplyWithoutSending::Refused(Refusal::NoDryRun { .. })) => return result,
        Err(ReplyWithoutSending::Refused(refusal)) => refusal.response(Some(request)).code,
    };
    stage.recorder.lock().read(request, &query, code, Instant::now());
    let reply = result?;
    if !reply.status().is_success() {
        return Ok(reply);
    }
    let is_in_one_namespace = request.verb != Verb::Watch && !request.namespace.is_empty();
    let shard = stage.policy.shard.as_ref().filter(|_| is_in_one_namespace);
    if shard.is_some_and(|it| it.view(request).is_known_to_hide(&request.namespace, &request.name)) {
        stage.recorder.lock().read_outside_shard(request);
    }
    let starts_with_objects = query.first("resourceVersion").is_none_or(|it| it.is_empty() || it == "0");
    Ok(match (request.verb, new) {
        (Verb::Get, _) => locks::hide_real_lock(stage, request, reply).await?,
        (Verb::List, Some(new)) => measure(reply, request, new, None),
        (Verb::Watch, Some(new)) if call.is_streaming_list() => {
            let scanner =
                InitialEventsScanner::new(ReplyKind::Watch, header_text(reply.headers(), CONTENT_TYPE));
            measure(reply, request, new, Some(scanner))
        }
        (Verb::Watch, Some(new)) if starts_with_objects => measure_until_pause(reply, request, &new),
        _ => reply,
    })
}

/// Keeps the shadow busy until a list has arrived, or until `scanner` finds the end of a streaming list.
fn measure(
    reply: Response<ResponseBody>,
    request: &RequestInfo,
    new: NewRequest,
    mut scanner: Option<InitialEventsScanner>,
) -> Response<ResponseBody> {
    let (resource, mut new) = (GroupResource::of(request).to_string(), Some(new));
    each_piece(reply, move |piece| {
        let Some(NewRequest(recorder)) = &new else { return };
        recorder.lock().listed_bytes(&resource, piece.len(), Instant::now());
        new.take_if(|_| scanner.as_mut().is_some_and(|it| it.end_with(piece)));
    })
}

fn measure_until_pause(
    reply: Response<ResponseBody>,
    request: &RequestInfo,
    new: &NewRequest,
) -> Response<ResponseBody> {
    let (resource, recorder, mut last) =
        (GroupResource::of(request).to_string(), new.0.clone(), Instant::now());
    each_piece(reply, move |piece| {
        if last.elapsed() < END_OF_INITIAL_EVENTS {
            last = Instant::now();
            recorder.lock().listed_bytes(&resource, piece.len(), last);
        }
    })
}

fn each_piece(
    reply: Response<ResponseBody>,
    mut see: impl FnMut(&[u8]) + Send + 'static,
) -> Response<ResponseBody> {
    reply.map(|body| {
        ResponseBody::new(
            body.inspect_frame(move |frame| frame.data_ref().into_iter().for_each(|it| see(it))),
        )
    })
}
