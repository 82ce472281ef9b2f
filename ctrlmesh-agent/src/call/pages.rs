//! Lists, as the caller, the objects that one of its requests is about.

use ctrlmesh_policy::breaker::StoredObject;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::ShardView;
use ctrlmesh_wire::request::QueryString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;

use super::{Call, ReplyWithoutSending};

pub const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// A page is held in memory.
const PAGE_SIZE: &str = "100";

/// How much of each object is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListDetail {
    Metadata,
    Whole,
}

#[derive(Deserialize)]
struct ListPage {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<StoredObject>>,
}

/// A list that is read one page at a time.
pub struct ListPager {
    /// The request for the next page, if there is one.
    next: Option<Call>,
    view: Option<ShardView>,
    /// With a `limit` of the caller's, the apiserver deletes that one page.
    follows_continue: bool,
    version: Option<String>,
}

impl ListPager {
    /// The objects that `call` selects and `view` sees.
    pub fn new(call: &Call, view: Option<ShardView>, detail: ListDetail) -> Result<Self, Refusal> {
        let accept = if detail == ListDetail::Whole { "application/json" } else { METADATA_ONLY };
        let theirs = call.query();
        let mut query = QueryString::default();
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
            next: Some(call.lookup_call(call.path(), &query, accept)?),
            view,
            follows_continue: limit.is_none(),
            version: None,
        })
    }

    /// The `resourceVersion` that every page is as of, once one has been read.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref().filter(|version| !version.is_empty())
    }

    /// The next page's objects, or `None` after the last. The apiserver's error is [`Refusal::Relayed`].
    pub async fn next_objects(&mut self) -> Result<Option<Vec<StoredObject>>, Refusal> {
        self.next_or_error_reply().await.map_err(ReplyWithoutSending::into_refusal)
    }

    /// As [`Self::next_objects`], with the apiserver's error as it came.
    pub async fn next_or_error_reply(&mut self) -> Result<Option<Vec<StoredObject>>, ReplyWithoutSending> {
        let Some(mut call) = self.next.take() else { return Ok(None) };
        let reply = call.ask().await?;
        if !reply.status().is_success() {
            return Err(ReplyWithoutSending::Answered(Box::new(reply)));
        }
        let mut objects = self.parse_page(call, reply.body())?;
        if let Some(view) = &self.view {
            objects.retain(|it| {
                view.sees_object(&it.metadata.namespace, &it.metadata.name, it.owner().as_ref())
            });
        }
        Ok(Some(objects))
    }

    /// Parses the `page` that `call` asked for, and prepares the request for the next.
    fn parse_page(&mut self, mut call: Call, page: &[u8]) -> Result<Vec<StoredObject>, Refusal> {
        let ListPage { metadata, items } =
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
