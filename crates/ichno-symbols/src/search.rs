//! Finds files: programs, and the libraries that they load.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::Binary;

/// Finds a program as a shell would.
pub fn program(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(PathBuf::from(name)).filter(|path| path.is_file());
    }
    let runs = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(runs)
}

/// What the system's loader would load with `binary`, each under the name that it is asked for.
pub fn libraries(binary: &Binary) -> Vec<PathBuf> {
    // The loader that the file names could be anything, so `ldd` chooses one. It runs none of the file.
    let listed = Command::new("ldd").arg(&binary.path).stdin(Stdio::null()).output();
    let text = listed.map(|output| output.stdout).unwrap_or_default();
    let path = |line: &[u8]| {
        let start = line.windows(4).position(|arrow| arrow == b" => ").map_or(1, |at| at + 4);
        let end = line.windows(4).rposition(|address| address == b" (0x")?;
        Some(PathBuf::from(OsStr::from_bytes(line.get(start..end)?))).filter(|path| path.is_file())
    };
    text.split(|&byte| byte == b'\n').filter_map(path).collect()
}

/// A stretch of a running process's memory that holds a file.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub addresses: std::ops::Range<u64>,
    pub offset: u64,
    pub path: PathBuf,
}

/// Empty once the process has ended.
pub fn mappings(pid: u32) -> Vec<Mapping> {
    let text = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mapping = |line: &[u8]| {
        let (head, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let mut words = str::from_utf8(head).ok()?.split(' ');
        let number = |word| u64::from_str_radix(word, 16).ok();
        let (start, end) = words.next()?.split_once('-')?;
        let (addresses, offset) = (number(start)?..number(end)?, number(words.nth(1)?)?);
        Some(Mapping { addresses, offset, path: OsStr::from_bytes(path).into() })
    };
    text.split(|&byte| byte == b'\n').filter_map(mapping).collect()
}
