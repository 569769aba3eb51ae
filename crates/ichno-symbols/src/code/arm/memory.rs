//! The loads and stores whose address is a register and a constant.

use super::Instruction;

pub(super) struct Access {
    pub is_load: bool,
    /// The general registers that are moved, in the order of their places. `None` is any other register.
    pub moved: Vec<Option<u16>>,
    /// Of each register.
    pub bytes: u8,
    pub base: u16,
    pub offset: i64,
    /// What is added to the base register.
    pub step: i64,
}

impl Access {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        let field = |lowest, count| instruction.field(lowest, count);
        let is_vector = field(26, 1) == 1;
        let is_pair = instruction.is(0x3A00_0000, 0x2800_0000);
        let bytes = match (is_pair, is_vector) {
            (true, true) => 4 << field(30, 2),
            (true, false) => 4 << field(31, 1),
            (false, true) if field(23, 1) == 1 => 16,
            (false, _) => 1 << field(30, 2),
        };
        // Of the modes, 1 changes the base after the access, and 3 before it.
        let (constant, mode) = if is_pair {
            (instruction.signed(15, 7) * bytes, field(23, 2))
        } else if instruction.is(0x3B00_0000, 0x3900_0000) {
            (i64::from(field(10, 12)) * bytes, 0)
        } else if instruction.is(0x3B20_0000, 0x3800_0000) {
            (instruction.signed(12, 9), field(10, 2))
        } else {
            return None;
        };
        let places: &[u32] = if is_pair { &[0, 10] } else { &[0] };
        let general =
            |&lowest| Some(instruction.register(lowest)).filter(|&own| !is_vector && own < 31);
        Some(Self {
            is_load: if is_pair || is_vector { field(22, 1) == 1 } else { field(22, 2) != 0 },
            moved: places.iter().map(general).collect(),
            bytes: bytes as u8,
            base: instruction.register(5),
            offset: if mode == 1 { 0 } else { constant },
            step: if mode % 2 == 1 { constant } else { 0 },
        })
    }
}
