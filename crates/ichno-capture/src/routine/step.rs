//! One operation of a routine.

use crate::Arithmetic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub(super) u32);

impl StepId {
    /// Every routine begins with the constants 0 and 1.
    pub const FALSE: Self = Self(0);
    pub const TRUE: Self = Self(1);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    User,
    Kernel,
}

/// What is known of the moment of a hit, wherever the probe is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Context {
    /// The tid, with the pid in the upper half.
    Ids,
    Time,
    Cpu,
    /// The address of the thread's `task_struct`.
    Task,
    /// The address of the registers with which the thread has entered the kernel.
    UserRegisters,
    /// The thread's name, in two words.
    Name,
    KernelStack,
    /// The user's registers, and then a copy of the stack.
    UserStack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    /// With a sign.
    Less,
    /// Without a sign.
    Below,
}

/// A read is made only where its `when` is not 0. It gives zeros if it is not made, or fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Constant(i64),
    /// By its DWARF number. At a tracepoint or a system call, it is the argument with this index.
    Register(u16),
    /// Where this address of the probed file is in memory.
    Address(u64),
    Context(Context),
    /// A number that is fixed once the script has begun.
    Setting(u16),
    /// The value of this step of the routine at the call's entry.
    Saved(StepId),
    /// One of the words that the kernel keeps for each thread, as it was before this hit.
    Thread(u16),
    /// Whether this process is one of the target's.
    IsMember(StepId),
    Binary(Arithmetic, StepId, StepId),
    /// Without a sign. It is 0 where the divisor is.
    Divide(StepId, StepId),
    Compare(Comparison, StepId, StepId),
    /// How many bits a number below 2^32 needs.
    BitLength(StepId),
    /// A condition, the value where that is not 0, and the value where it is.
    Select(StepId, StepId, StepId),
    Load {
        address: StepId,
        bytes: u8,
        space: Space,
        when: StepId,
    },
    /// A string in an array of the kernel's that has so many bytes. It is padded to whole words.
    ShortText {
        address: StepId,
        bytes: u8,
        when: StepId,
    },
    /// A string or, with a length, so many bytes.
    Text {
        address: StepId,
        length: Option<StepId>,
        space: Space,
        when: StepId,
    },
    /// Whether this read has failed.
    Failed(StepId),
    /// One word of a short text or of the thread's name.
    Word(StepId, u8),
}

impl Step {
    pub fn operands(mut self) -> impl Iterator<Item = StepId> {
        self.operands_mut().map(|operand| operand.copied()).into_iter().flatten()
    }

    pub(super) fn operands_mut(&mut self) -> [Option<&mut StepId>; 3] {
        match self {
            Self::IsMember(a) | Self::BitLength(a) | Self::Failed(a) | Self::Word(a, _) => {
                [Some(a), None, None]
            }
            Self::Binary(_, a, b)
            | Self::Divide(a, b)
            | Self::Compare(_, a, b)
            | Self::Load { address: a, when: b, .. }
            | Self::ShortText { address: a, when: b, .. } => [Some(a), Some(b), None],
            Self::Select(a, b, c) => [Some(a), Some(b), Some(c)],
            Self::Text { address, length, when, .. } => {
                [Some(address), Some(when), length.as_mut()]
            }
            _ => [None, None, None],
        }
    }

    /// The words that its value takes.
    pub fn words(self) -> usize {
        match self {
            Self::Constant(_) => 0,
            Self::Context(Context::Name) => 2,
            Self::ShortText { bytes, .. } => usize::from(bytes).div_ceil(8),
            _ => 1,
        }
    }

    /// Whether its bytes follow the cells. Its one word then tells where they are.
    pub fn has_any_length(self) -> bool {
        matches!(self, Self::Text { .. } | Self::Context(Context::KernelStack | Context::UserStack))
    }
}

impl Comparison {
    pub fn holds(self, a: i64, b: i64) -> bool {
        match self {
            Self::Equal => a == b,
            Self::Less => a < b,
            Self::Below => (a as u64) < b as u64,
        }
    }
}
