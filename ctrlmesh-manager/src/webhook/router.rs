//! Parses a webhook call, and passes it to the handler for its path.

use std::error::Error;

use anyhow::Context;
use ctrlmesh_control::label::{self, DesiredLabelState};
use ctrlmesh_control::{admission, unmeshed};
use ctrlmesh_policy::webhook::MAX_REVIEW_BYTES;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use kube::core::DynamicObject;
use kube::core::admission::AdmissionReview;
use tokio::time::Instant;

use super::injector::PodInjector;
use crate::metrics::ManagerMetrics;
use crate::threads::on_own_thread;

/// Counts a call when it is dropped, so that one which the apiserver gives up on is not missed.
struct TimedCall<'a> {
    metrics: &'a ManagerMetrics,
    started: Instant,
    webhook: &'static str,
    result: &'static str,
}

impl<'a> TimedCall<'a> {
    fn start(metrics: &'a ManagerMetrics, path: &str) -> Self {
        let webhook = match path {
            "/inject" => "inject",
            "/validate" => "validate",
            label::LABEL_PATH | label::UNLABEL_PATH => "label",
            _ if path.starts_with(unmeshed::PATH) => "inject",
            _ => "other",
        };
        Self { metrics, started: Instant::now(), webhook, result: "cancelled" }
    }
}

impl Drop for TimedCall<'_> {
    fn drop(&mut self) {
        let labels = [("webhook", self.webhook), ("result", self.result)];
        self.metrics.webhook_duration.get_or_create(&labels).observe(self.started.elapsed().as_secs_f64());
    }
}

/// An AdmissionReview as JSON.
struct ReviewAnswer {
    json: String,
    is_allowed: bool,
}

/// Answers with an AdmissionReview, or with 400 and the reason if `request` is not a call to one of the webhooks.
pub async fn respond<B>(
    request: Request<B>,
    injector: &PodInjector,
    metrics: &ManagerMetrics,
) -> http::Result<Response<String>>
where
    B: Body<Error: Error + Send + Sync + 'static>,
{
    let mut call = TimedCall::start(metrics, request.uri().path());
    let answer = review(request, injector).await;
    call.result =
        answer.as_ref().map_or("bad_request", |it| if it.is_allowed { "allowed" } else { "denied" });
    match answer {
        Ok(answer) => Response::builder().header(header::CONTENT_TYPE, "application/json").body(answer.json),
        Err(error) => Response::builder().status(StatusCode::BAD_REQUEST).body(format!("{error:#}\n")),
    }
}

async fn review<B>(request: Request<B>, injector: &PodInjector) -> anyhow::Result<ReviewAnswer>
where
    B: Body<Error: Error + Send + Sync + 'static>,
{
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_REVIEW_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    let (path, body, injector) = (head.uri.path().to_owned(), body.to_bytes(), injector.clone());
    on_own_thread(async move || answer(&path, &body, &injector).await).await
}

async fn answer(path: &str, body: &[u8], injector: &PodInjector) -> anyhow::Result<ReviewAnswer> {
    // The parser's own message may quote the pod, and so a secret in its environment.
    let review = serde_json::from_slice::<AdmissionReview<DynamicObject>>(body).ok();
    let request =
        review.and_then(|review| review.try_into().ok()).context("the body is no AdmissionReview")?;
    let response = match path {
        "/inject" => injector.inject(&request).await,
        path if let Some(workload) = path.strip_prefix(unmeshed::PATH) => {
            match admission::opted_in(&request, workload) {
                Some(request) => injector.inject(&request).await,
                None => (&request).into(),
            }
        }
        "/validate" => admission::validate(&request),
        label::LABEL_PATH => label::admit(&request, DesiredLabelState::Labelled),
        label::UNLABEL_PATH => label::admit(&request, DesiredLabelState::Unlabelled),
        _ => anyhow::bail!("the webhooks are /inject, /validate, /label and /unlabel"),
    };
    Ok(ReviewAnswer { is_allowed: response.allowed, json: serde_json::to_string(&response.into_review())? })
}
