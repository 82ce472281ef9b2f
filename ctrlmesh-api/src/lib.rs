//! What users write: the three custom resources, the pod labels and annotations, and the children that a root yields.

pub mod hash;
pub mod lease;
pub mod meshed_pod;
pub mod pod;
pub mod resource;
pub mod root;
pub mod spelling;
