//! Lists, as the caller, the objects that one of its requests is about.

use std::sync::mpsc;

use ctrlmesh_policy::breaker::StoredObject;
use ctrlmesh_policy::refusal::{Refusal, status_message};
use ctrlmesh_policy::shard::View;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::filter::{Judge, Verdict};
use ctrlmesh_wire::request::{Query, RequestInfo, Verb};
use http::Response;
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;

use super::call::Call;
use super::{filter, forward};
use crate::body::Body;
use crate::pod::Pod;

pub const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE_SIZE: &str = "500";
/// A page of objects is held in memory, while one of names is only streamed past.
const OBJECTS_PAGE_SIZE: &str = "100";

/// How much of each object is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Metadata,
    Whole,
}

#[derive(Deserialize)]
struct List {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<StoredObject>>,
}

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
        Self::start(call, request, view, PAGE_SIZE, METADATA_ONLY)
    }

    /// The same, to be read with [`Self::next_objects`].
    pub fn of_objects(
        call: &Call,
        request: &RequestInfo,
        view: Option<View>,
        detail: Detail,
    ) -> Result<Self, Refusal> {
        let accept = if detail == Detail::Whole { "application/json" } else { METADATA_ONLY };
        Self::start(call, request, view, OBJECTS_PAGE_SIZE, accept)
    }

    fn start(
        call: &Call,
        request: &RequestInfo,
        view: Option<View>,
        size: &str,
        accept: &'static str,
    ) -> Result<Self, Refusal> {
        let theirs = call.query();
        let mut query = Query::default();
        query.set("limit", size);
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
            next: Some(call.aside(call.path(), &query, accept)?),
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
        self.turn_page(call, &rest)?;
        Ok(Page::Objects { objects: objects.try_iter().collect() })
    }

    /// The next page's objects, or `None` after the last. The apiserver's refusal is [`Refusal::Relayed`].
    pub async fn next_objects(&mut self, pod: &Pod) -> Result<Option<Vec<StoredObject>>, Refusal> {
        let Some(mut call) = self.next.take() else { return Ok(None) };
        let reply = forward::whole(Box::pin(forward::exchange(pod, &mut call)).await?).await?;
        if !reply.status().is_success() {
            let said = status_message(Encoding::Json, reply.body()).unwrap_or_default();
            return Err(Refusal::Relayed { code: reply.status().as_u16(), said });
        }
        let mut objects = self.turn_page(call, reply.body())?;
        if let Some(view) = &self.view {
            objects.retain(|it| view.sees(&it.metadata.namespace, &it.metadata.name));
        }
        Ok(Some(objects))
    }

    /// Reads the `page` that `call` asked for, and prepares to ask for the next.
    fn turn_page(&mut self, mut call: Call, page: &[u8]) -> Result<Vec<StoredObject>, Refusal> {
        let List { metadata, items } =
            serde_json::from_slice(page).map_err(|_| Refusal::Unfilterable("it is no list".to_owned()))?;
        self.version = metadata.resource_version;
        if let Some(token) = metadata.continue_.filter(|it| self.follows_continue && !it.is_empty()) {
            call.edit_query(|query| {
                query.remove("resourceVersion");
                query.remove("resourceVersionMatch");
                query.set("continue", &token);
            })?;
            self.next = Some(call);
        }
        Ok(items.unwrap_or_default())
    }
}
