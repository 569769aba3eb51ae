//! Finds files: programs, and the libraries that they load.

use std::ffi::OsStr;
use std::io::Read;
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
    let path = |line: &[u8]| {
        let start = line.windows(4).position(|arrow| arrow == b" => ").map_or(1, |at| at + 4);
        let end = line.windows(4).rposition(|address| address == b" (0x")?;
        Some(PathBuf::from(OsStr::from_bytes(line.get(start..end)?))).filter(|path| path.is_file())
    };
    list_libraries(binary).split(|&byte| byte == b'\n').filter_map(path).collect()
}

/// The names of the libraries that `binary` needs and the system's loader cannot find.
pub fn missing_libraries(binary: &Binary) -> Vec<String> {
    let text = list_libraries(binary);
    let text = String::from_utf8_lossy(&text);
    text.lines()
        .filter_map(|line| Some(line.trim().strip_suffix(" => not found")?.to_owned()))
        .collect()
}

/// The loader that the file names could be anything, so `ldd` chooses one. It runs none of the file.
fn list_libraries(binary: &Binary) -> Vec<u8> {
    let mut command = Command::new("ldd");
    command.arg(&binary.path).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut text = Vec::new();
    if let Ok(mut child) = command.spawn() {
        let _ = child.stdout.take().map(|mut output| output.read_to_end(&mut text));
        // A session waits for every child, and may have taken this one's status.
        let _ = child.wait();
    }
    text
}
