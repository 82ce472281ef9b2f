//! A request on its way to the apiserver.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use ctrlmesh_policy::fault::WatchEnd;
use ctrlmesh_policy::lock::{Certainty, Locks, NamedLock};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::request::{Query, RequestInfo, Verb};
use http::header::{self, HeaderName};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderValue, Method, Request, Uri, Version};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::relist::Reading;
use crate::body::Payload;
use crate::pod::Pod;
use crate::policy::InForce;
use crate::upload::{Unread, Upload};
use crate::upstream::Upstream;

const SHORT_BODY_BYTES: u64 = 64 << 10;

pub struct Call {
    /// With an absolute URI, and without the headers that were meant for this hop.
    pub head: Request<()>,
    pub payload: Payload,
    /// What is left of a streaming payload once no stage wants it.
    pub unread: Option<Unread>,
    /// The caller's connection, if it asked to switch protocols.
    pub upgrade: Option<OnUpgrade>,
    /// How a fault ends it, if it is a watch.
    pub watch_end: Option<WatchEnd>,
    pub is_forced_dry_run: bool,
    /// Whether its ConfigMap or Endpoints, which has a lock's name, has been found to be that lock.
    pub is_lock_by_content: bool,
    pub reading: Reading,
    /// Whether it is a get or a list that may be sent twice.
    pub is_plain_read: bool,
    /// `None` in a pod that knows only its own apiserver.
    pub route: Option<Arc<Route>>,
}

/// Where a call goes.
pub struct Route {
    pub upstream: Arc<Upstream>,
    /// Empty for the pod's own, and for what is no cluster.
    pub cluster: String,
    /// A gateway's path. It is off the call's own until that is sent, so that every stage sees the inner request.
    pub prefix: String,
}

impl Route {
    pub fn to(upstream: Arc<Upstream>) -> Arc<Self> {
        Arc::new(Self { upstream, cluster: String::new(), prefix: String::new() })
    }
}

impl Call {
    pub fn new(request: Request<Incoming>) -> Self {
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

        let (upload, unread) = (!incoming.is_end_stream()).then(|| Upload::new(incoming)).unzip();
        let payload = upload.map_or(Payload::Whole(Bytes::new()), Payload::Streaming);
        Self { upgrade, unread, ..Self::of(Request::from_parts(head, ()), payload) }
    }

    fn of(head: Request<()>, payload: Payload) -> Self {
        Self {
            head,
            payload,
            unread: None,
            upgrade: None,
            watch_end: None,
            is_forced_dry_run: false,
            is_lock_by_content: false,
            reading: Reading::default(),
            is_plain_read: false,
            route: None,
        }
    }

    pub fn upstream<'a>(&'a self, pod: &'a Pod) -> &'a Arc<Upstream> {
        self.route.as_ref().map_or(&pod.upstream, |route| &route.upstream)
    }

    /// Its head with the gateway's prefix back on, if it has one.
    pub fn outer_head(&self) -> Result<Option<Request<()>>, Refusal> {
        let Some(route) = self.route.as_ref().filter(|route| !route.prefix.is_empty()) else {
            return Ok(None);
        };
        let mut outer = Self::of(self.head.clone(), Payload::Whole(Bytes::new()));
        outer.set_target(&format!("{}{}", route.prefix, self.path()), &self.query())?;
        Ok(Some(outer.head))
    }

    /// A GET for JSON that the agent needs in order to serve this call. It is made as the caller.
    pub fn aside(&self, path: &str, query: &Query<'_>, accept: &'static str) -> Result<Self, Refusal> {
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
        let mut call = Self { route: self.route.clone(), ..Self::of(head, Payload::Whole(Bytes::new())) };
        call.set_target(path, query)?;
        Ok(call)
    }

    /// The same call again, body and all.
    pub async fn duplicate(&mut self) -> Result<Self, Refusal> {
        let payload = Payload::Whole(self.body().await?);
        Ok(Self { route: self.route.clone(), ..Self::of(self.head.clone(), payload) })
    }

    pub fn classify(&mut self) -> Option<RequestInfo> {
        let mut request = RequestInfo::classify(self.head.method().as_str(), self.path(), &self.query())?;
        if let Some(route) = &self.route {
            request.cluster.clone_from(&route.cluster);
        }
        self.is_plain_read = matches!(request.verb, Verb::Get | Verb::List)
            && request.subresource.is_empty()
            // Leadership should hang on one connection, and on one that is pinged.
            && !request.is_lease()
            && self.head.method() == Method::GET
            && self.upgrade.is_none()
            && matches!(self.payload, Payload::Whole(_));
        Some(request)
    }

    pub fn is_head(&self) -> bool {
        self.head.method() == Method::HEAD
    }

    pub fn path(&self) -> &str {
        self.head.uri().path()
    }

    pub fn query(&self) -> Query<'_> {
        Query::new(self.head.uri().query().unwrap_or_default())
    }

    pub fn header(&self, name: HeaderName) -> Option<&str> {
        header_text(self.head.headers(), name)
    }

    pub fn edit_query<T>(&mut self, edit: impl FnOnce(&mut Query<'_>) -> T) -> Result<T, Refusal> {
        let uri = self.head.uri().clone();
        let mut query = Query::new(uri.query().unwrap_or_default());
        let result = edit(&mut query);
        if query.as_str() != uri.query().unwrap_or_default() {
            self.set_target(uri.path(), &query)?;
        }
        Ok(result)
    }

    pub fn set_target(&mut self, path: &str, query: &Query<'_>) -> Result<(), Refusal> {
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
        if let Payload::Streaming(upload) = &self.payload
            && upload.size_hint().exact().is_some_and(|length| length <= SHORT_BODY_BYTES)
        {
            self.body().await?;
        }
        Ok(())
    }

    pub async fn body_within(&mut self, limit: usize) -> Result<Bytes, Refusal> {
        let content = match self.payload.lend() {
            Payload::Whole(content) => return Ok(content),
            Payload::Streaming(incoming) => Limited::new(incoming, limit).collect().await,
        };
        let content = content.map_err(|error| match error.downcast::<LengthLimitError>() {
            Ok(_) => Refusal::BodyTooLarge,
            Err(error) => Refusal::BadRequest(format!("the request body broke off: {error}")),
        })?;
        let content = content.to_bytes();
        self.payload = Payload::Whole(content.clone());
        Ok(content)
    }

    pub fn set_body(&mut self, content: impl Into<Bytes>) {
        let content = content.into();
        self.head.headers_mut().insert(header::CONTENT_LENGTH, content.len().into());
        self.payload = Payload::Whole(content);
    }

    /// The body's encoding, or `None` for one that the apiserver will reject.
    pub fn encoding(&self) -> Option<Encoding> {
        Encoding::of_request(self.header(header::CONTENT_TYPE))
    }

    /// The name of the object that the call is about. A create has it in the body, unless it is to be generated.
    pub async fn object_name(&mut self, request: &RequestInfo) -> Result<Option<String>, Refusal> {
        if request.verb != Verb::Create || !request.name.is_empty() {
            return Ok(Some(request.name.clone()).filter(|name| !name.is_empty()));
        }
        let Some(encoding) = self.encoding() else { return Ok(None) };
        ctrlmesh_wire::body::name(encoding, &self.body().await?).map_err(unreadable)
    }

    /// The lock whose name the call's object has. That alone may not make it the lock.
    pub async fn named_lock(
        &mut self,
        request: &RequestInfo,
        locks: &Locks,
    ) -> Result<Option<NamedLock>, Refusal> {
        if !locks.may_match(request) {
            return Ok(None);
        }
        Ok(locks.find(request, &self.object_name(request).await?.unwrap_or_default()))
    }

    /// The operator's own lock that the call is about, if any. Every stage goes by this.
    pub async fn own_lock(
        &mut self,
        request: &RequestInfo,
        policy: &InForce,
    ) -> Result<Option<NamedLock>, Refusal> {
        let named = self.named_lock(request, &policy.locks).await?;
        Ok(named.filter(|it| it.certainty == Certainty::Certain || self.is_lock_by_content))
    }

    /// `request` with a create's name filled in, if that `matters`. `None` if it is about one of the operator's own
    /// locks: no rule, fault or fence applies to that. A Lease is left to each stage, since a rule may name Leases.
    pub async fn unless_lock<'a>(
        &mut self,
        request: &'a RequestInfo,
        policy: &InForce,
        matters: bool,
    ) -> Result<Option<Cow<'a, RequestInfo>>, Refusal> {
        if !request.is_lease() && self.own_lock(request, policy).await?.is_some() {
            return Ok(None);
        }
        let mut named = Cow::Borrowed(request);
        if request.verb == Verb::Create
            && matters
            && let Some(name) = self.object_name(request).await?
        {
            named.to_mut().name = name;
        }
        Ok(Some(named))
    }
}

/// The refusal for a body that a stage must look into, and cannot.
pub fn unreadable(error: impl std::fmt::Display) -> Refusal {
    Refusal::BadRequest(format!("the request body cannot be read: {error}"))
}

/// A header's first value. One that is not text reads as text that matches nothing, and not as absent.
pub fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| std::str::from_utf8(value.as_bytes()).unwrap_or("?"))
}

/// Removes the headers that describe one connection. HTTP/2 forbids them.
pub fn strip_hop_by_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
    const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");
    for name in [header::TRANSFER_ENCODING, KEEP_ALIVE, PROXY_CONNECTION] {
        headers.remove(name);
    }
    if headers.get_all(header::TE).iter().any(|value| value != "trailers") {
        headers.remove(header::TE);
    }
    // What `Connection` lists stays: the apiserver would have read it, and a stage may have relied on it.
    if !is_upgrade {
        headers.remove(header::CONNECTION);
        headers.remove(header::UPGRADE);
    }
}

fn listed_in_connection(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).filter_map(|name| name.trim().parse().ok())
}
