//! Why a handler cannot have a value. The later lines of a message are hints.

use crate::program::Type;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// The reason lies in the probed program, the kernel or the trace.
    #[error(transparent)]
    AtPlace(Box<dyn std::error::Error + Send + Sync>),
    #[error("it is {}, where {} is needed{}", found.name(), wanted.name(), hint(*wanted))]
    WrongType { found: Type, wanted: Type },
    #[error("an address or index must be an integer")]
    NoInteger,
    #[error("this probe point is in no program")]
    NoProgram,
    #[error("this probe point has no stack")]
    NoStack,
    #[error("a trace has no memory")]
    NoMemory,
    #[error("it is not known here")]
    NotKnownHere,
    #[error("only a whole register can be read here")]
    PartOfRegister,
    #[error("it is read at the call's entry, where this index is not known yet")]
    IndexAfterEntry,
    #[error("a whole structure can be printed through only one address in a handler")]
    SeveralAddresses,
}

fn hint(wanted: Type) -> &'static str {
    if wanted == Type::Text { "\n user_string() reads the string at an address" } else { "" }
}
