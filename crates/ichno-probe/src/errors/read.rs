//! Why a variable, a register or a field cannot be read at a place. "It" is what the script has asked for.

use ichno_capture::PlanError;
use ichno_script::Unreadable;
use ichno_stream::{Nearest, nearest};
use ichno_symbols::{MissingDebugInfo, ValueError};

use super::{KernelError, PointError};

const WITHOUT_TYPES: &str = "use long_arg(1) and returnval()";

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    // In a program or in the kernel.
    #[error("only a `.return` probe has it")]
    OnlyAtReturn,
    #[error("the arguments are gone at a return\n write @entry(long_arg(1))")]
    ArgumentAtReturn,
    #[error("its type is not known\n @cast gives an address a type")]
    Untyped,
    #[error("no probe can read this register")]
    UnknownRegister,

    // In a program.
    #[error("{0}{near}", near = nearest_members(.0))]
    Value(#[from] ValueError),
    #[error("{0}{joint} {WITHOUT_TYPES}", joint = joint(.0))]
    NoDebugInfo(MissingDebugInfo),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    NoCaller(#[from] PointError),
    #[error("only the kernel's probes can capture it, and -o cannot save it")]
    OnlyInKernel,
    #[error("the debug information describes no result\n use returnval()")]
    UndescribedResult,
    #[error("`{function}` has no such variable here{nearest}")]
    NoVariable { function: String, nearest: Nearest },
    #[error("{file} has no global variable `{name}`")]
    NoGlobal { file: String, name: String },
    #[error("only the probed file's variables can be read")]
    GlobalOfOtherFile,
    #[error("the program has no type `{0}`")]
    NoType(String),
    #[error("the program has no type `{0}`\n only the probed file's debug information is searched")]
    TypeOfOtherFile(String),
    #[error("only a function's entry has arguments")]
    NoArguments,
    #[error("an argument's number is a constant from 1 to 64")]
    BadArgumentNumber,

    // In the kernel.
    #[error("{0}\n {WITHOUT_TYPES}")]
    UnknownParameters(KernelError),
    #[error("BTF does not describe `{0}`\n {WITHOUT_TYPES}")]
    FunctionNotInBtf(String),
    #[error(
        "BTF does not describe the kernel's variables\n \
         write @cast(&@var(\"name\"), \"type\"), or kernel_long(&@var(\"name\"))"
    )]
    GlobalNotInBtf,
    #[error("it is a large structure, or comes after one")]
    AfterLargeStructure,
    #[error("`{0}` returns no number")]
    ReturnsNoNumber(String),
    #[error("the type of what `{0}` returns is not known\n use returnval()")]
    UntypedResult(String),
    #[error("there is no such variable here{nearest}\n the variables are:{}", with_dollars(known))]
    NoKernelVariable { nearest: Nearest, known: Vec<String> },
    #[error("the kernel has no type `{0}`")]
    NoKernelType(String),
    #[error("the kernel has no type `{0}`\n a header cannot be read, since ichno has no compiler")]
    TypeOfHeader(String),
    #[error("only a function's entry and a system call have arguments")]
    NoKernelArguments,
    #[error("an argument's number is a constant, from 1 on")]
    BadKernelArgumentNumber,
    #[error("this probe point has no registers\n u_register() gives those of the program")]
    NoRegisters,
    #[error("it is a structure\n name a member with `->`, or take its address with `&`")]
    IsStructure,
    #[error("it is no number of at most 64 bits")]
    NoNumber,
    #[error("it has no address")]
    NoAddress,
    #[error("the structure is in a register")]
    StructureInRegister,
    #[error("it is no structure, and no pointer to one")]
    NoStructure,
    #[error("`{owner}` has no member `{name}`{nearest}")]
    NoMember { owner: String, name: String, nearest: Nearest },
    #[error("it is no array, and no pointer")]
    NoArray,
    #[error("the size of its elements is not known")]
    UnsizedElements,

    // In an event.
    #[error("an event has only its fields, and no registers or memory")]
    OnlyFields,
    #[error("it was not captured when this trace was saved")]
    NotCaptured,
    #[error("{event} has no such field{nearest}")]
    NoField { event: String, nearest: Nearest },
    #[error("the field has no such part")]
    NoPart,
    #[error("it is a structure\n name a member with `->`")]
    FieldIsStructure,
}

impl From<ReadError> for Unreadable {
    fn from(error: ReadError) -> Self {
        Self::AtPlace(error.into())
    }
}

fn nearest_members(error: &ValueError) -> Nearest {
    let ValueError::NoSuchMember { name, members, .. } = error else { return Nearest::default() };
    let members: Vec<_> = members.iter().map(String::as_str).collect();
    nearest(name, &members)
}

/// Most of these reasons end in a hint of their own, which ours continues.
fn joint(reason: &MissingDebugInfo) -> &'static str {
    if matches!(reason, MissingDebugInfo::Function { .. }) { "\n" } else { ", or" }
}

fn with_dollars(names: &[String]) -> String {
    names.iter().map(|name| format!(" ${name}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_keeps_its_hints_on_the_way_to_the_script() {
        let known = vec!["file".to_owned(), "count".to_owned()];
        let error = ReadError::NoKernelVariable { nearest: nearest("fil", &["file"]), known };
        assert_eq!(
            Unreadable::from(error).to_string(),
            "there is no such variable here\n  the nearest names are `file`\n the variables are: $file $count"
        );
    }
}
