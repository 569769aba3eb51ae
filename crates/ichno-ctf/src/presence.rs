//! The marks by which ichno's recorder and the followers of its trace know of each other.

/// Each holds a shared lock of an open file description on its byte of the recording's folder.
pub const RECORDER_BYTE: i64 = 0;
pub const FOLLOWER_BYTE: i64 = 1;
/// While the recording is followed, this file in its folder holds a value of its clock, twice. Every event
/// up to that has been written. Each is 64 bits, little-endian.
pub const PROGRESS_FILE: &str = ".progress";
