//! See [`ctrlmesh_fuzz::protobuf`].
#![no_main]

ctrlmesh_fuzz::target!(protobuf);
