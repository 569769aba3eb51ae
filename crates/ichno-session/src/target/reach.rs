//! Whether a program will load ichno's libraries, as far as its file tells.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use ichno_symbols::code::Obstacle;
use ichno_symbols::{Binary, Layout, search};
use rustix::fs::Mode;

use super::processes::living_process;
use crate::Remark;
use crate::remark::Unreached;

/// What a program built with LTTng-UST before 2.13 links, and what its tracepoints try to load.
const OLD_LTTNG: [&str; 2] = ["liblttng-ust.so.0", "liblttng-ust-tracepoint.so.0"];
/// The exit status with which the loader gives up.
const NOT_LOADED: i32 = 127;

/// Whether the loader will ignore the environment, because the process `pid` gains privileges.
fn gains_privileges(file: &File, pid: u32) -> bool {
    let Ok(status) = file.metadata() else { return false };
    let mode = Mode::from_raw_mode(status.mode());
    let has_capabilities =
        rustix::fs::fgetxattr(file, "security.capability", &mut [0_u8; 64]).is_ok();
    if !mode.intersects(Mode::SUID | Mode::SGID) && !has_capabilities {
        return false;
    }
    let Some(process) = living_process(pid).and_then(|process| process.status().ok()) else {
        return false;
    };
    (mode.contains(Mode::SUID) && status.uid() != process.ruid)
        || (mode.contains(Mode::SGID) && status.gid() != process.rgid)
        || (has_capabilities && process.ruid != 0)
}

/// The command's program, by its real path.
pub(crate) fn open_command(words: &[OsString]) -> Option<(PathBuf, File)> {
    let path = search::program(words.first()?)?.canonicalize().ok()?;
    let file = File::open(&path).ok()?;
    Some((path, file))
}

/// Why the program will not load the libraries when the process `pid` runs it, if so.
pub(crate) fn loader_refusal(file: &File, pid: u32) -> Option<Unreached> {
    let mut magic = [0; 4];
    if file.read_exact_at(&mut magic, 0).is_err() || magic != *b"\x7FELF" {
        return None;
    }
    match Layout::read(file).map(|layout| layout.interpreter) {
        None => Some(Unreached::OtherMachine),
        Some(None) => Some(Unreached::Obstacle(Obstacle::Static)),
        Some(Some(loader)) if memchr::memmem::find(&loader, b"ld-musl").is_some() => {
            Some(Unreached::Musl)
        }
        Some(Some(_)) => gains_privileges(file, pid).then_some(Unreached::Privileged),
    }
}

/// Why a command has given no event, if its file tells.
pub(crate) fn why_silent(program: &OsStr, exit_code: Option<i32>) -> Option<Remark> {
    let program = search::program(program)?;
    let is_loader_failure = exit_code == Some(NOT_LOADED);
    let content = std::fs::read(&program).ok()?;
    let is_named = |library: &&str| {
        memchr::memmem::find(&content, format!("{library}\0").as_bytes()).is_some()
    };
    let library = if is_loader_failure {
        let binary = Binary::open(&program).ok()?;
        search::missing_libraries(&binary).into_iter().find(|name| OLD_LTTNG.contains(&&**name))?
    } else {
        // If the library were there, the stand-in would have seen it loaded and said so.
        OLD_LTTNG.into_iter().find(is_named)?.to_owned()
    };
    Some(Remark::OldLttng { program, library })
}
