//! Lists, as the caller, the objects that its `deletecollection` is about.

use std::sync::mpsc;

use ctrlmesh_api::filter::{Judge, Verdict};
use ctrlmesh_api::refusal::Refusal;
use ctrlmesh_api::request::{Query, RequestInfo, Verb};
use ctrlmesh_api::shard::View;
use http::Response;
use http_body_util::BodyExt;
use serde_json::Value;

use super::call::Call;
use super::filter;
use crate::body::Body;
use crate::pod::Pod;

const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE_SIZE: &str = "500";

pub enum Page {
    /// Namespaces and names.
    Objects {
        objects: Vec<(String, String)>,
    },
    /// The apiserver's own refusal of the list.
    Failed(Response<Body>),
    End,
}

pub struct Pages {
    /// The request for the next page, if there is one.
    next: Option<Call>,
    list: RequestInfo,
    view: Option<View>,
    /// With a `limit` of the caller's, the apiserver deletes that one page.
    follows_continue: bool,
    version: Option<String>,
}

impl Pages {
    /// The objects that `call` selects and `view` sees.
    pub fn new(call: &Call, request: &RequestInfo, view: Option<View>) -> Result<Self, Refusal> {
        let theirs = call.query();
        let mut query = Query::default();
        query.set("limit", PAGE_SIZE);
        let limit = theirs.first("limit").filter(|limit| !matches!(limit.parse::<i64>(), Ok(..=0)));
        if let Some(limit) = &limit {
            query.set("limit", limit);
        }
        for key in ["labelSelector", "fieldSelector", "continue"] {
            if let Some(value) = theirs.first(key) {
                query.set(key, &value);
            }
        }
        if let Some(version) = theirs.first("resourceVersion")
            && theirs.first("resourceVersionMatch").is_some_and(|it| it == "Exact")
        {
            query.set("resourceVersion", &version);
            query.set("resourceVersionMatch", "Exact");
        }
        Ok(Self {
            next: Some(call.aside(call.path(), &query, METADATA_ONLY)?),
            list: RequestInfo { verb: Verb::List, ..request.clone() },
            view,
            follows_continue: limit.is_none(),
            version: None,
        })
    }

    /// The `resourceVersion` that every page is as of, once one has been read.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref().filter(|version| !version.is_empty())
    }

    pub async fn next(&mut self, pod: &Pod) -> Result<Page, Refusal> {
        let Some(mut call) = self.next.take() else { return Ok(Page::End) };
        // The filter reads the names and drops every object, which leaves the list's own metadata.
        let (found, objects) = mpsc::channel();
        let view = self.view.clone();
        let note: Judge = Box::new(move |object| {
            if view.as_ref().is_none_or(|view| view.sees(object.namespace, object.name)) {
                let _ = found.send((object.namespace.to_owned(), object.name.to_owned()));
            }
            Verdict::Drop
        });
        let reply = filter::send(pod, &mut call, &self.list, || note).await?;
        if !reply.status().is_success() {
            return Ok(Page::Failed(reply));
        }
        let rest = reply.into_body().collect().await?.to_bytes();
        let list: Value =
            serde_json::from_slice(&rest).map_err(|_| Refusal::Unfilterable("it is no list".to_owned()))?;
        self.version = list["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        if let Some(token) =
            list["metadata"]["continue"].as_str().filter(|it| self.follows_continue && !it.is_empty())
        {
            call.edit_query(|query| {
                query.remove("resourceVersion");
                query.remove("resourceVersionMatch");
                query.set("continue", token);
            })?;
            self.next = Some(call);
        }
        Ok(Page::Objects { objects: objects.try_iter().collect() })
    }
}
