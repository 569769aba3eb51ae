//! The running kernel, as a script sees it: its probe points, its types and its symbols.

mod find;
mod objects;
mod point;
mod site;

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

pub use find::Found;
use foldhash::HashMap;
use ichno_bpf::KernelSymbols;
use ichno_bpf::btf::{self, Btf};
use ichno_bpf::events::OwnTask;
use ichno_symbols::Binary;
pub use point::{KernelPoint, syscall_named};
pub use site::{KernelSite, Place, ProcessSite};

const NO_BTF: &str = "this kernel has no BTF (CONFIG_DEBUG_INFO_BTF), which describes its types";

/// Each part is read when it is first needed.
#[derive(Default)]
pub struct Kernel {
    btf: OnceCell<Option<Arc<Btf>>>,
    modules: RefCell<HashMap<String, Option<Arc<Btf>>>>,
    symbols: OnceCell<KernelSymbols>,
    /// With the distance by which the running kernel lies above it.
    debug_file: OnceCell<Result<(Binary, u64), String>>,
    namespace: OnceCell<Result<Option<(u32, u64)>, String>>,
}

impl Kernel {
    pub fn btf(&self) -> Result<&Arc<Btf>, String> {
        self.btf
            .get_or_init(|| Btf::read("vmlinux", None).map(Arc::new))
            .as_ref()
            .ok_or_else(|| NO_BTF.into())
    }

    /// `None` is the kernel itself.
    fn btf_of(&self, module: Option<&str>) -> Result<Arc<Btf>, String> {
        let base = self.btf()?.clone();
        let Some(module) = module else { return Ok(base) };
        let mut modules = self.modules.borrow_mut();
        let own = modules
            .entry(module.to_owned())
            .or_insert_with(|| Btf::read(&module.replace('-', "_"), Some(base)).map(Arc::new));
        own.clone().ok_or_else(|| format!("no module `{module}` with BTF is loaded"))
    }

    /// Those that have BTF.
    fn modules() -> Vec<String> {
        let files = std::fs::read_dir(btf::FOLDER).into_iter().flatten().flatten();
        files
            .filter_map(|file| file.file_name().into_string().ok())
            .filter(|name| name != "vmlinux")
            .collect()
    }

    pub fn symbols(&self) -> &KernelSymbols {
        self.symbols.get_or_init(KernelSymbols::read)
    }

    /// How deep ichno's pid namespace lies and its address, unless it is the machine's.
    fn namespace(&self) -> Result<Option<(u32, u64)>, String> {
        self.namespace
            .get_or_init(|| {
                OwnTask::inner_namespace(self.btf()?).map_err(|error| error.to_string())
            })
            .clone()
    }

    pub fn debug_file(&self) -> Result<&(Binary, u64), String> {
        self.debug_file.get_or_init(|| self.read_debug_file()).as_ref().map_err(Clone::clone)
    }

    fn read_debug_file(&self) -> Result<(Binary, u64), String> {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let paths = [
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            format!("/lib/modules/{release}/build/vmlinux"),
        ];
        let path = paths.iter().find(|path| std::fs::exists(path).unwrap_or(false)).ok_or_else(|| {
            format!("the kernel's debug information is not installed, and only that has files, lines and inlined functions\n it is looked for at {}", paths[0])
        })?;
        let binary = Binary::open(path.as_ref()).map_err(|error| error.to_string())?;
        let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
        if binary.build_id().is_none_or(|id| memchr::memmem::find(&notes, id).is_none()) {
            return Err(format!("{path} is of another build than the running kernel"));
        }
        let both = self.symbols().address("_stext").zip(binary.symbol("_stext"));
        let (running, linked) = both.ok_or(find::HIDDEN)?;
        Ok((binary, running.wrapping_sub(linked)))
    }
}
