//! See [`ctrlmesh_fuzz::intercept`].
#![no_main]

ctrlmesh_fuzz::target!(intercept);
