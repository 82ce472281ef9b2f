//! A request on its way to the apiserver.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use ctrlmesh_policy::fault::InjectedWatchEnd;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb};
use http::header::{self, HeaderName};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::headers::{header_text, listed_in_connection, strip_hop_by_hop};
use super::reply::{CallResult, read_whole, unless_busy};
use super::route::UpstreamRoute;
use crate::body::RequestBody;
use crate::upload::{StreamingBody, UnreadBody};

const SHORT_BODY_BYTES: u64 = 64 << 10;

/// One request, with what the stages have decided about it so far.
pub struct Call {
    /// The method, the absolute URI, and the headers without those that were meant for this hop.
    pub head: Request<()>,
    pub payload: RequestBody,
    /// What is left of a streaming payload once no stage wants it.
    pub unread: Option<UnreadBody>,
    /// The caller's connection, if it asked to switch protocols.
    pub upgrade: Option<OnUpgrade>,
    /// How an injected fault ends the call, if it is a watch.
    pub watch_end: Option<InjectedWatchEnd>,
    pub is_forced_dry_run: bool,
    /// Whether the call is about a ConfigMap or Endpoints that has a lock's name and has been found to be that lock.
    pub is_lock_by_content: bool,
    /// The name at the top of the chain of controllers of a write's object, if that decides its shard.
    pub top_name: Option<String>,
    /// Whether the call is a get or a list that may be sent twice.
    pub is_plain_read: bool,
    pub route: Arc<UpstreamRoute>,
    /// Set once a log line has needed it.
    pub(super) audit_id: OnceLock<Box<str>>,
}

impl Call {
    pub fn new(request: Request<Incoming>, route: Arc<UpstreamRoute>) -> Self {
        let (mut head, incoming) = request.into_parts();
        let wants_upgrade = listed_in_connection(&head.headers).any(|name| name == header::UPGRADE);
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| wants_upgrade);
        strip_hop_by_hop(&mut head.headers, upgrade.is_some());
        // hyper answers it when the body is first read.
        head.headers.remove(header::EXPECT);

        let host =
            head.headers.remove(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let mut uri = std::mem::take(&mut head.uri).into_parts();
        uri.scheme = Some(Scheme::HTTPS);
        uri.authority = uri.authority.or(host).or(Some(Authority::from_static("kubernetes.default.svc")));
        uri.path_and_query = uri.path_and_query.or(Some(PathAndQuery::from_static("/")));
        head.uri = Uri::from_parts(uri).unwrap_or_default();
        head.version = Version::HTTP_11;

        let (upload, unread) = (!incoming.is_end_stream()).then(|| StreamingBody::new(incoming)).unzip();
        let payload = upload.map_or(RequestBody::Whole(Bytes::new()), RequestBody::Streaming);
        Self { upgrade, unread, ..Self::of(Request::from_parts(head, ()), payload, route) }
    }

    /// A call that no caller's connection is behind.
    pub fn of(head: Request<()>, payload: RequestBody, route: Arc<UpstreamRoute>) -> Self {
        Self {
            head,
            payload,
            unread: None,
            upgrade: None,
            watch_end: None,
            is_forced_dry_run: false,
            is_lock_by_content: false,
            top_name: None,
            is_plain_read: false,
            audit_id: OnceLock::new(),
            route,
        }
    }

    /// Sends the call, and returns once the reply has begun. It does not act on a switch of protocols.
    pub async fn send(&mut self) -> CallResult {
        self.read_short_body().await?;
        self.send_audit_id();
        let outer = self.head_with_prefix()?.map(Box::new);
        let (head, upstream) = (outer.as_deref().unwrap_or(&self.head), &self.route.upstream);
        let read = if self.is_plain_read { upstream.read(head).await } else { None };
        let mut reply = match read {
            Some(reply) => reply,
            None => upstream.send(head, &mut self.payload).await?,
        };
        if reply.version() != Version::HTTP_2 {
            let is_upgrade = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
            strip_hop_by_hop(reply.headers_mut(), is_upgrade);
        }
        *reply.version_mut() = Version::HTTP_11;
        Ok(reply)
    }

    /// Sends a call that changes nothing, such as a look-up or a dry run, and reads all of its reply.
    pub async fn ask(&mut self) -> Result<Response<Bytes>, Refusal> {
        let reply = async { read_whole(Box::pin(self.send()).await?).await };
        reply.await.map_err(|refusal| match refusal {
            // The caller must not be told that its write may have been applied, when only a question about it broke off.
            Refusal::Interrupted(why) => Refusal::Unreachable(why),
            other => other,
        })
    }

    /// Gets `path` as JSON, with this call's credentials.
    pub async fn get_json(&self, path: &str) -> Result<Response<Bytes>, Refusal> {
        unless_busy(self.lookup_call(path, &QueryString::default(), "application/json")?.ask().await?)
    }

    /// The call's head with the gateway's prefix back on, if its route has one.
    fn head_with_prefix(&self) -> Result<Option<Request<()>>, Refusal> {
        if self.route.prefix.is_empty() {
            return Ok(None);
        }
        let mut outer = Self::of(self.head.clone(), RequestBody::Whole(Bytes::new()), self.route.clone());
        outer.set_target(&format!("{}{}", self.route.prefix, self.path()), &self.query())?;
        Ok(Some(outer.head))
    }

    /// A GET that the agent needs in order to serve this call. It has this call's credentials and route.
    pub fn lookup_call(
        &self,
        path: &str,
        query: &QueryString<'_>,
        accept: &'static str,
    ) -> Result<Self, Refusal> {
        let mut head = Request::new(());
        *head.uri_mut() = self.head.uri().clone();
        let identifies = |name: &HeaderName| {
            name == header::AUTHORIZATION
                || name == header::USER_AGENT
                || name == header::SEC_WEBSOCKET_PROTOCOL
                || name.as_str().starts_with("impersonate-")
        };
        for (name, value) in self.head.headers().iter().filter(|(name, _)| identifies(name)) {
            head.headers_mut().append(name, value.clone());
        }
        head.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(accept));
        let mut call = Self::of(head, RequestBody::Whole(Bytes::new()), self.route.clone());
        call.set_target(path, query)?;
        Ok(call)
    }

    /// A copy of the call, with its body. It may be sent in the call's place, so it has the same audit id.
    pub async fn duplicate(&mut self) -> Result<Self, Refusal> {
        self.send_audit_id();
        let payload = RequestBody::Whole(self.body().await?);
        Ok(Self::of(self.head.clone(), payload, self.route.clone()))
    }

    pub fn classify(&mut self) -> Option<RequestInfo> {
        let mut request = RequestInfo::classify(self.head.method().as_str(), self.path(), &self.query())?;
        request.cluster.clone_from(&self.route.cluster);
        self.is_plain_read = matches!(request.verb, Verb::Get | Verb::List)
            && request.subresource.is_empty()
            // A leader's renewals should depend on one connection only, and on one that is pinged.
            && !request.is_lease()
            && self.head.method() == Method::GET
            && self.upgrade.is_none()
            && matches!(self.payload, RequestBody::Whole(_));
        Some(request)
    }

    /// Whether a watch begins with every object. One over a WebSocket counts as a plain watch, since the agent does not
    /// look for the end of those there.
    pub fn is_streaming_list(&self) -> bool {
        self.query().flag("sendInitialEvents") && self.upgrade.is_none()
    }

    pub fn is_head(&self) -> bool {
        self.head.method() == Method::HEAD
    }

    pub fn path(&self) -> &str {
        self.head.uri().path()
    }

    pub fn query(&self) -> QueryString<'_> {
        QueryString::new(self.head.uri().query().unwrap_or_default())
    }

    pub fn header(&self, name: HeaderName) -> Option<&str> {
        header_text(self.head.headers(), name)
    }

    pub fn edit_query<T>(&mut self, edit: impl FnOnce(&mut QueryString<'_>) -> T) -> Result<T, Refusal> {
        let uri = self.head.uri().clone();
        let mut query = QueryString::new(uri.query().unwrap_or_default());
        let result = edit(&mut query);
        if query.as_str() != uri.query().unwrap_or_default() {
            self.set_target(uri.path(), &query)?;
        }
        Ok(result)
    }

    pub fn set_target(&mut self, path: &str, query: &QueryString<'_>) -> Result<(), Refusal> {
        let separator = if query.as_str().is_empty() { "" } else { "?" };
        let uri = http::uri::Builder::from(self.head.uri().clone());
        let uri = uri.path_and_query(format!("{path}{separator}{}", query.as_str())).build();
        *self.head.uri_mut() =
            uri.map_err(|error| Refusal::BadRequest(format!("the edited URL is unusable: {error}")))?;
        Ok(())
    }

    /// The whole body, read if it has not been.
    pub async fn body(&mut self) -> Result<Bytes, Refusal> {
        self.body_within(ctrlmesh_wire::body::MAX_BYTES).await
    }

    /// Reads the body if it is known to be short. It can then be sent again after a GOAWAY.
    pub async fn read_short_body(&mut self) -> Result<(), Refusal> {
        if let RequestBody::Streaming(upload) = &self.payload
            && upload.size_hint().exact().is_some_and(|length| length <= SHORT_BODY_BYTES)
        {
            self.body().await?;
        }
        Ok(())
    }

    pub async fn body_within(&mut self, limit: usize) -> Result<Bytes, Refusal> {
        let content = match self.payload.lend() {
            RequestBody::Whole(content) => return Ok(content),
            RequestBody::Streaming(incoming) => Limited::new(incoming, limit).collect().await,
        };
        let content = content.map_err(|error| match error.downcast::<LengthLimitError>() {
            Ok(_) => Refusal::BodyTooLarge,
            Err(error) => Refusal::BadRequest(format!("the request body broke off: {error}")),
        })?;
        let content = content.to_bytes();
        self.payload = RequestBody::Whole(content.clone());
        Ok(content)
    }

    pub fn set_body(&mut self, content: impl Into<Bytes>) {
        let content = content.into();
        self.head.headers_mut().insert(header::CONTENT_LENGTH, content.len().into());
        self.payload = RequestBody::Whole(content);
    }

    /// The body's encoding, or `None` for one that the apiserver will reject.
    pub fn encoding(&self) -> Option<Encoding> {
        Encoding::of_request(self.header(header::CONTENT_TYPE))
    }
}

/// The refusal for a body that a stage must look into, and cannot.
pub fn unreadable(error: impl std::fmt::Display) -> Refusal {
    Refusal::BadRequest(format!("the request body cannot be read: {error}"))
}
