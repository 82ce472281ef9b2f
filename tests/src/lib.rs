//! A private cluster with stand-in pods.
