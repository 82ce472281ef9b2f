//! Follows the writes that other shards may make too, so that shards which fight over an object can be reported.

use std::time::Instant;

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::stuck::WritePreview;
use ctrlmesh_wire::request::RequestInfo;
use http::StatusCode;

use crate::call::{Call, dry_run, lookup};
use crate::stuck::StuckDetector;

/// A write that other shards may make too, before the apiserver has answered it.
pub struct SharedWrite {
    write: RequestInfo,
    preview: Option<WritePreview>,
}

impl SharedWrite {
    /// `None` for a write that cannot overwrite anything.
    pub async fn observe(
        stuck: &StuckDetector,
        call: &mut Call,
        write: &RequestInfo,
    ) -> Result<Option<Box<Self>>, Refusal> {
        let is_of_object = !write.name.is_empty() && matches!(write.subresource.as_str(), "" | "status");
        if !is_of_object || dry_run::is_callers_own(call, write).await? {
            return Ok(None);
        }
        let mut preview = None;
        if stuck.lock().overwrites.wants_preview(write, Instant::now())
            && let Some(result) = dry_run::try_copy(call, write).await?
            // The write itself does not depend on this.
            && let Ok(stored) = lookup::before_write(call, write).await
        {
            preview = WritePreview::new(stored.body(), result.body());
        }
        Ok(Some(Box::new(Self { write: write.clone(), preview })))
    }

    /// Notes how the apiserver has answered `call`.
    pub fn conclude(&self, stuck: &StuckDetector, call: &Call, status: StatusCode) {
        if status.is_success() && !call.is_forced_dry_run {
            stuck.lock().overwrites.record(&self.write, self.preview.as_ref(), Instant::now());
        }
    }
}
