//! The id that a request has in the agent's log and in the apiserver's audit log.
//!
//! The apiserver takes it from the request's `Audit-ID` header or makes one up, and puts it in its reply. The agent
//! makes one up only for a request that it logs before it has a reply, so all others are sent as they came.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::request::Call;

const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
/// As much of a caller's own id as the apiserver puts in its log lines.
const MAX_LOGGED: usize = 64;

impl Call {
    /// The id for a line that is logged before the call is sent.
    pub fn audit_id(&self) -> &str {
        self.audit_id.get_or_init(|| audit_id_in(self.head.headers()).map_or_else(random_uuid, Box::from))
    }

    /// Tells the server the id under which the call has been logged, if it has.
    pub(super) fn send_audit_id(&mut self) {
        if let Some(id) = self.logged_audit_id() {
            self.head.headers_mut().entry(AUDIT_ID).or_insert(id);
        }
    }

    /// Does the same for the caller, in a `reply` that no server has made.
    pub fn return_audit_id(&self, reply: &mut HeaderMap) {
        reply.extend(self.logged_audit_id().map(|id| (AUDIT_ID, id)));
    }

    fn logged_audit_id(&self) -> Option<HeaderValue> {
        HeaderValue::from_str(self.audit_id.get()?).ok()
    }
}

/// The id in the headers of a request or a reply.
pub fn audit_id_in(headers: &HeaderMap) -> Option<&str> {
    let id = headers.get(AUDIT_ID)?.to_str().ok().filter(|it| !it.is_empty())?;
    Some(id.get(..MAX_LOGGED).unwrap_or(id))
}

fn random_uuid() -> Box<str> {
    let (first, second, last) = (fastrand::u32(..), fastrand::u16(..), fastrand::u64(..1 << 48));
    let (version, variant) = (fastrand::u16(0x4000..0x5000), fastrand::u16(0x8000..0xc000));
    format!("{first:08x}-{second:04x}-{version:04x}-{variant:04x}-{last:012x}").into()
}
