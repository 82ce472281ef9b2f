//! See [`ctrlmesh_fuzz::cbor`].
#![no_main]

ctrlmesh_fuzz::target!(cbor);
