//! Arithmetic on the registers and memory of a thread that has hit a probe.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    ShiftLeft,
    /// Keeps the sign.
    ShiftRight,
    ShiftRightUnsigned,
}

impl Arithmetic {
    /// By number.
    pub const ALL: [Self; 9] = [
        Self::Add,
        Self::Subtract,
        Self::Multiply,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::ShiftLeft,
        Self::ShiftRight,
        Self::ShiftRightUnsigned,
    ];

    #[inline]
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.wrapping_shl(b as u32),
            Self::ShiftRight => a.wrapping_shr(b as u32),
            Self::ShiftRightUnsigned => (a as u64).wrapping_shr(b as u32) as i64,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LocationExpression {
    Constant(i64),
    /// By its DWARF number.
    Register(u16),
    /// Where this address of the site's file is in memory.
    Address(u64),
    /// So many bytes at an address, without a sign.
    Load(Box<LocationExpression>, u8),
    Binary(Arithmetic, Box<[LocationExpression; 2]>),
    /// As it was when the call began. A capture plan holds this as `Saved`.
    AtEntry(Box<LocationExpression>),
    /// Index into the [`saves`](crate::CapturePlan::saves) of the call's entry.
    Saved(u8),
    /// The value of a step of the [routine](crate::routine) that the expression becomes part of.
    Step(crate::routine::StepId),
}

impl LocationExpression {
    pub fn binary(self, operator: Arithmetic, right: Self) -> Self {
        use Arithmetic::{Add, Subtract};
        match (self, operator, right) {
            (Self::Constant(a), _, Self::Constant(b)) => Self::Constant(operator.apply(a, b)),
            (left, Subtract, Self::Constant(b)) => left.plus(b.wrapping_neg()),
            (left, Add, Self::Constant(0)) => left,
            (Self::Address(a), Add, Self::Constant(b)) => Self::Address(a.wrapping_add_signed(b)),
            (Self::Binary(Add, both), Add, Self::Constant(b))
                if let Self::Constant(a) = both[1] =>
            {
                let [left, _] = *both;
                left.plus(a.wrapping_add(b))
            }
            (left, _, right) => Self::Binary(operator, [left, right].into()),
        }
    }

    pub fn with(self, operator: Arithmetic, constant: i64) -> Self {
        self.binary(operator, Self::Constant(constant))
    }

    pub fn plus(self, offset: i64) -> Self {
        self.with(Arithmetic::Add, offset)
    }

    pub fn load(self, bytes: u8) -> Self {
        Self::Load(self.into(), bytes)
    }

    /// The integer in the `count` bits from bit `lowest` up.
    pub fn bits(self, lowest: u32, count: u32, is_signed: bool) -> Self {
        let is_whole = |bytes: u8| !is_signed && lowest == 0 && u32::from(bytes) * 8 <= count;
        if count >= 64 || matches!(self, Self::Load(_, bytes) if is_whole(bytes)) {
            return self;
        }
        let down = if is_signed { Arithmetic::ShiftRight } else { Arithmetic::ShiftRightUnsigned };
        let above = 64_u32.saturating_sub(lowest.saturating_add(count));
        self.with(Arithmetic::ShiftLeft, above.into()).with(down, (64 - count).into())
    }

    /// What is evaluated at the same moment, before it.
    pub fn operands(&self) -> &[Self] {
        match self {
            Self::Load(address, _) => std::slice::from_ref(address),
            Self::Binary(_, both) => &both[..],
            _ => &[],
        }
    }

    /// For a return, which may be seen in the caller: only the entry knows where the file is.
    pub fn read_addresses_at_entry(&mut self) {
        match self {
            Self::Address(address) => {
                *self = Self::AtEntry(Self::Address(0).into()).plus(*address as i64)
            }
            Self::Load(address, _) => address.read_addresses_at_entry(),
            Self::Binary(_, both) => {
                for operand in both.iter_mut() {
                    operand.read_addresses_at_entry();
                }
            }
            _ => {}
        }
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.operands().iter().any(|operand| operand.any(test))
    }

    /// How many values its evaluation holds at once.
    pub fn depth(&self) -> usize {
        let operands = self.operands().iter().enumerate();
        operands.map(|(held, operand)| held + operand.depth()).max().unwrap_or(1)
    }

    /// The register and the offset, if it is no more than their sum.
    pub fn offset(&self) -> Option<(u16, i64)> {
        match self {
            Self::Register(register) => Some((*register, 0)),
            Self::Binary(Arithmetic::Add, both) => match **both {
                [Self::Register(register), Self::Constant(offset)] => Some((register, offset)),
                _ => None,
            },
            _ => None,
        }
    }
}
