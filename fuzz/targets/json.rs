//! See [`ctrlmesh_fuzz::json`].
#![no_main]

ctrlmesh_fuzz::target!(json);
