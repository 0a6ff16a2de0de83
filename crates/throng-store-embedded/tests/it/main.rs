//! The embedded store, on real files.

mod conformance;
mod crashes;
mod data_directory;
mod disk_space;
mod harness;
