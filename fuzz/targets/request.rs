//! See [`ctrlmesh_fuzz::request`].
#![no_main]

ctrlmesh_fuzz::target!(request);
