//! See [`ctrlmesh_fuzz::files`].
#![no_main]

ctrlmesh_fuzz::target!(files);
