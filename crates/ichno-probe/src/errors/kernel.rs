//! What ichno cannot find out about the running kernel.

use std::path::PathBuf;
use std::sync::Arc;

use ichno_script::Unreadable;

const ONLY_THERE: &str = "and only that has files, lines and inlined functions";

/// It can be cloned, since each part of the kernel is read once and its outcome is kept.
#[derive(Clone, Debug, thiserror::Error)]
pub enum KernelError {
    #[error("the kernel hides its addresses\n run as root, with kernel.kptr_restrict below 2")]
    HiddenAddresses,
    #[error("the kernel has no symbol `{0}`")]
    NoSymbol(String),
    #[error("this kernel has no BTF (CONFIG_DEBUG_INFO_BTF), which describes its types")]
    NoBtf,
    #[error("no module `{0}` with BTF is loaded")]
    NoModuleBtf(String),
    #[error("the compiler has changed the parameters of `{0}`")]
    ChangedParameters(String),
    #[error("several functions are called `{0}`")]
    SharedName(String),
    #[error(
        "the kernel's debug information is not installed, {ONLY_THERE}\n it is looked for at {0}"
    )]
    NoDebugInfo(String),
    #[error(
        "the debug information of the module `{module}` is not installed, {ONLY_THERE}\n \
         it is looked for under {folder}; module(\"PATH.ko\") names another file"
    )]
    NoModuleDebugInfo { module: String, folder: String },
    #[error("{0} is of another build than the running kernel")]
    OtherKernel(PathBuf),
    #[error("{0} is of another build than the loaded module")]
    OtherModule(PathBuf),
    #[error("cannot read {0}: it is no kernel module")]
    NoModuleFile(PathBuf),
    #[error(transparent)]
    File(Arc<ichno_symbols::Error>),
    #[error(transparent)]
    Bpf(Arc<ichno_bpf::Error>),
}

impl From<ichno_symbols::Error> for KernelError {
    fn from(error: ichno_symbols::Error) -> Self {
        Self::File(error.into())
    }
}

impl From<ichno_bpf::Error> for KernelError {
    fn from(error: ichno_bpf::Error) -> Self {
        Self::Bpf(error.into())
    }
}

impl From<KernelError> for Unreadable {
    fn from(error: KernelError) -> Self {
        Self::AtPlace(error.into())
    }
}
