//! Finds the debug information of the running kernel and of its modules.

use std::path::{Path, PathBuf};

use ichno_bpf::KernelSymbols;
use ichno_symbols::{Binary, link_module};

use crate::errors::KernelError;

pub struct DebugFile {
    pub binary: Binary,
    /// The distance by which the running code lies above the file's addresses.
    pub slide: u64,
}

fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// `notes` is the file in which the kernel shows the notes of what it runs.
fn is_running(binary: &Binary, notes: &str) -> bool {
    let notes = std::fs::read(notes).unwrap_or_default();
    binary.build_id().is_some_and(|id| memchr::memmem::find(&notes, id).is_some())
}

/// The name that the kernel gives the module in this file.
pub(super) fn module_name(path: &Path) -> String {
    path.file_prefix().unwrap_or_default().to_string_lossy().replace('-', "_")
}

impl DebugFile {
    pub(super) fn of_kernel(symbols: &KernelSymbols) -> Result<Self, KernelError> {
        let release = release();
        let paths = [
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            format!("/lib/modules/{release}/build/vmlinux"),
        ];
        let Some(path) = paths.iter().find(|path| Path::new(path).exists()) else {
            return Err(KernelError::NoDebugInfo(paths[0].clone()));
        };
        let binary = Binary::open(path.as_ref())?;
        if !is_running(&binary, "/sys/kernel/notes") {
            return Err(KernelError::OtherKernel(path.into()));
        }
        let (running, linked) = symbols
            .address("_stext")
            .zip(binary.symbol("_stext"))
            .ok_or(KernelError::HiddenAddresses)?;
        Ok(Self { binary, slide: running.wrapping_sub(linked) })
    }

    /// `given` is the module's file, if the script has named one.
    pub(super) fn of_module(name: &str, given: Option<&Path>) -> Result<Self, KernelError> {
        let release = release();
        let folders =
            [format!("/usr/lib/debug/lib/modules/{release}"), format!("/lib/modules/{release}")];
        let mut reason =
            KernelError::NoModuleDebugInfo { module: name.to_owned(), folder: folders[0].clone() };
        let installed = folders
            .iter()
            .filter(|_| given.is_none())
            .flat_map(|folder| module_files(folder, name));
        for path in given.map(Path::to_owned).into_iter().chain(installed) {
            let binary = open_module(&path, name)?;
            if !is_running(&binary, &format!("/sys/module/{name}/notes/.note.gnu.build-id")) {
                reason = KernelError::OtherModule(path);
            } else if binary.dwarf().is_some() {
                return Ok(Self { binary, slide: 0 });
            }
        }
        Err(reason)
    }
}

fn module_files(folder: &str, name: &str) -> Vec<PathBuf> {
    let stem = name.replace('_', "[-_]");
    let patterns = ["ko", "ko.debug"].map(|ending| format!("{folder}/**/{stem}.{ending}"));
    patterns.iter().flat_map(|pattern| glob::glob(pattern)).flatten().flatten().collect()
}

fn open_module(path: &Path, name: &str) -> Result<Binary, KernelError> {
    let loaded_at = |section: &str| {
        // The kernel frees these once the module has started, but still shows their addresses.
        if section.starts_with(".init") {
            return None;
        }
        let text =
            std::fs::read_to_string(format!("/sys/module/{name}/sections/{section}")).ok()?;
        u64::from_str_radix(text.trim().strip_prefix("0x")?, 16)
            .ok()
            .filter(|&address| address != 0)
    };
    if loaded_at(".gnu.linkonce.this_module").is_none() {
        return Err(KernelError::HiddenAddresses);
    }
    let bytes = std::fs::read(path)
        .map_err(|cause| ichno_symbols::Error::Unreadable { path: path.into(), cause })?;
    let linked =
        link_module(&bytes, &loaded_at).ok_or_else(|| KernelError::NoModuleFile(path.into()))?;
    Ok(Binary::parse_alone(path, linked)?)
}
