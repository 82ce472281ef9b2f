//! See [`ctrlmesh_fuzz::body`].
#![no_main]

ctrlmesh_fuzz::target!(body);
