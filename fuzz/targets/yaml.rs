//! See [`ctrlmesh_fuzz::yaml`].
#![no_main]

ctrlmesh_fuzz::target!(yaml);
