//! The library's functions.

mod channels;
mod command;
mod events;
mod refused;
mod sessions;
mod snapshots;
mod types;
