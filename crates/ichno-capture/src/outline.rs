//! What a script must know of a type to print a value whole.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outline {
    Signed,
    Unsigned,
    Character,
    Pointer,
    /// A pointer to characters, or an array of them.
    Text {
        is_in_kernel: bool,
    },
    Array,
    /// With the names of its members.
    Record {
        members: Vec<String>,
        is_pointer: bool,
    },
}
