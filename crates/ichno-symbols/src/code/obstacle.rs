//! Why a function or a mark cannot be probed.

/// Each message follows the word "because".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Obstacle {
    #[error("only this machine's own x86-64 or AArch64 code can be patched")]
    OtherMachine,
    #[error("Go's runtime walks and moves its own stacks")]
    Go,
    #[error("the program is linked statically, and loads no library of ichno's")]
    Static,
    #[error("the loader rewrites this file's code")]
    TextRelocations,
    #[error("it is part of the dynamic loader, which runs before any patch")]
    Loader,
    #[error("its code is chosen for the processor when the program loads")]
    Indirect,
    #[error("a statement or an inlined copy needs the kernel's probes")]
    Statement,
    #[error("V8 copies its built-in code to other addresses")]
    Copied,
    #[error("the JVM knows the faults of this code by their address")]
    FaultIsHandled,
    #[error("its size is not known")]
    SizeUnknown,
    #[error("its code cannot be followed with certainty")]
    NotCode,
    #[error("it is not entered by a call")]
    NotCalled,
    #[error("it switches stacks")]
    SwitchesStacks,
    #[error("it returns to an address of its own making")]
    ReplacesReturnAddress,
    #[error("its exits have no room for a patch, and it may use its own return address")]
    UsesReturnAddress,
    #[error("other functions share its code, and no safe way tells their returns from its own")]
    SharedCode,
    #[error("it is too short")]
    TooShort,
    #[error("other code jumps or returns into its first bytes")]
    Entered,
    #[error("its instructions cannot be moved")]
    Unmovable,
    #[error("the kernel refuses to probe the instruction there")]
    RefusedByKernel,
    #[error("the process has a patch there, which a probe of the kernel would break")]
    Patched,
}
