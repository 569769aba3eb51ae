//! Why a file cannot be opened, or a value cannot be read.
//!
//! A message's later lines, which begin with a space, say what to do.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("cannot read {}: it is a script, and no ELF file", path.display())]
    Script { path: PathBuf },
    #[error("cannot read {}: it is no ELF file", path.display())]
    NotElf { path: PathBuf },
}

/// Why no debug information describes a function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MissingDebugInfo {
    #[error(
        "{} has no debug information\n build it with -g or install its debug symbols",
        path.display()
    )]
    File { path: PathBuf },
    #[error("`{function}` has no debug information")]
    Function { function: String },
    #[error(
        "its debug information was split into {}, which is missing\n \
         put that file back, or put a .dwp package beside the program",
        path.display()
    )]
    SplitFileAbsent { path: PathBuf },
    #[error(
        "its debug information was split into {}, which is damaged or from another build\n \
         build the program again",
        path.display()
    )]
    SplitFileStale { path: PathBuf },
}

/// Why a probe cannot capture a variable, an argument or a result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    /// `parameters` are the names that the function does have.
    #[error("`{function}` has no parameter `{name}`")]
    NoSuchParameter { function: String, name: String, parameters: Vec<String> },
    #[error("the function returns nothing")]
    ReturnsNothing,
    #[error("`{text}` names no value\n write a name such as size, request->size, arg1 or return")]
    MalformedName { text: String },
    #[error(transparent)]
    NoDebugInfo(#[from] MissingDebugInfo),

    #[error("the compiler has optimized it away here")]
    OptimizedOut,
    #[error("the compiler describes it in a way that no probe can follow")]
    UnsupportedLocation,
    #[error("it is in a floating-point register, which no probe can read")]
    InVectorRegister,
    #[error("it is thread-local, which no probe can find")]
    ThreadLocal,
    #[error("it has no value yet when the function begins\n probe a statement in the function")]
    NotYetStored,
    #[error(
        "the compiler has rewritten this function's interface (.isra), and may have dropped its result"
    )]
    ResultMayBeDropped,
    #[error("a returned structure cannot be read")]
    ReturnedStructure,

    #[error("it has {bytes} bytes, and a script's numbers have 8")]
    TooWide { bytes: u64 },
    #[error("it is a structure\n name a member with `->`, or take its address with `&`")]
    IsStructure,
    #[error("its type has no value that a script can hold")]
    NoValue,
    #[error("it is not in memory here, so it has no address")]
    NoAddress,
    #[error("what comes before `->` is no structure\n @cast gives an address a type")]
    NotStructure,
    /// `members` are the names that the structure does have.
    #[error("{owner} has no member `{name}`")]
    NoSuchMember { owner: String, name: String, members: Vec<String> },
    #[error("what comes before `[` is no array or pointer")]
    NotArray,
    #[error("the size of its elements is unknown")]
    UnknownElementSize,
    #[error("it is not in memory here, so its index must be a constant")]
    VariableIndex,

    #[error(
        "Go's debug information leaves out some of this function's parameters, so the places of \
         the others are unknown\n read the arguments by their numbers"
    )]
    GoSignatureIncomplete,
    #[error(
        "ichno cannot tell whether this Go function takes its arguments in registers or on the \
         stack\n build the program without -ldflags=-s"
    )]
    GoConventionUnknown,
    #[error(
        "this Go function returns its result on the stack, and no debug information says where"
    )]
    GoResultOnStack,

    #[error("this mark has {count} arguments")]
    NoSuchMarkArgument { count: usize },
    #[error("this argument is in `{operand}`, which no probe can read")]
    UnsupportedOperand { operand: String },
    #[error(
        "this argument is in `{name}`, which is ambiguous: {count} variables have that name\n \
         build the program with -g, or install its debug symbols"
    )]
    AmbiguousSymbol { name: String, count: usize },
}
