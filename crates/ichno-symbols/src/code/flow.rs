//! Where control goes after an instruction.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump(u64),
    /// A jump on a condition.
    Branch(u64),
    Call(u64),
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
    /// The kernel takes over, as a rule for good.
    Trap,
    /// These bytes are no instruction.
    Invalid,
}

impl Flow {
    /// Of a direct jump or call.
    pub fn target(self) -> Option<u64> {
        if let Self::Call(target) = self { Some(target) } else { self.jump_target() }
    }

    pub fn jump_target(self) -> Option<u64> {
        if let Self::Jump(target) | Self::Branch(target) = self { Some(target) } else { None }
    }
}
