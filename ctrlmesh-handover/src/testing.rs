//! What the tests of several modules share.

use ctrlmesh_wire::request::RequestInfo;

/// The resource request of a line such as `GET /api/v1/pods`.
pub fn request(line: &str) -> RequestInfo {
    RequestInfo::of_line(line).unwrap()
}
