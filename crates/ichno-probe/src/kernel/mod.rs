//! The running kernel, as a script sees it: its probe points, its types and its symbols.

mod debug_files;
mod find;
mod objects;
mod point;
mod site;

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use debug_files::DebugFile;
pub use find::Found;
use foldhash::HashMap;
use ichno_bpf::KernelSymbols;
use ichno_bpf::btf::{self, Btf};
use ichno_bpf::events::OwnTask;
pub use point::{KernelPoint, syscall_named};
pub use site::{KernelSite, Place, ProcessSite};

use crate::errors::KernelError;

/// A module, and the file that the script has named for it.
type DebugKey = (Option<String>, Option<PathBuf>);

/// Each part is read when it is first needed.
#[derive(Default)]
pub struct Kernel {
    btf: OnceCell<Option<Arc<Btf>>>,
    modules: RefCell<HashMap<String, Option<Arc<Btf>>>>,
    symbols: OnceCell<KernelSymbols>,
    debug_files: RefCell<HashMap<DebugKey, Result<Arc<DebugFile>, KernelError>>>,
    namespace: OnceCell<Result<Option<(u32, u64)>, KernelError>>,
}

impl Kernel {
    pub fn btf(&self) -> Result<&Arc<Btf>, KernelError> {
        self.btf
            .get_or_init(|| Btf::read("vmlinux", None).map(Arc::new))
            .as_ref()
            .ok_or(KernelError::NoBtf)
    }

    /// `None` is the kernel itself.
    fn btf_of(&self, module: Option<&str>) -> Result<Arc<Btf>, KernelError> {
        let base = self.btf()?.clone();
        let Some(module) = module else { return Ok(base) };
        let mut modules = self.modules.borrow_mut();
        let own = modules
            .entry(module.to_owned())
            .or_insert_with(|| Btf::read(&module.replace('-', "_"), Some(base)).map(Arc::new));
        own.clone().ok_or_else(|| KernelError::NoModuleBtf(module.to_owned()))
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

    fn address_of(&self, symbol: &str) -> Result<u64, KernelError> {
        self.symbols().address(symbol).ok_or_else(|| KernelError::NoSymbol(symbol.to_owned()))
    }

    /// How deep ichno's pid namespace lies and its address, unless it is the machine's.
    fn namespace(&self) -> Result<Option<(u32, u64)>, KernelError> {
        self.namespace.get_or_init(|| Ok(OwnTask::inner_namespace(self.btf()?)?)).clone()
    }

    /// `None` is the kernel itself. `path` is the module's file, if the script has named one.
    pub fn debug_file(
        &self,
        module: Option<&str>,
        path: Option<&Path>,
    ) -> Result<Arc<DebugFile>, KernelError> {
        let read = || match module {
            Some(name) => DebugFile::of_module(name, path),
            None => DebugFile::of_kernel(self.symbols()),
        };
        let key = (module.map(str::to_owned), path.map(Path::to_owned));
        self.debug_files.borrow_mut().entry(key).or_insert_with(|| read().map(Arc::new)).clone()
    }
}
