//! Each format, read from real files.

mod discord;
mod fixture;
mod lines;
mod paths;
mod slack;
