//! Numbers threads as ichno's own pid namespace does, and so as the recorded programs do.

use foldhash::HashMap;

/// A thread that the namespace does not show has the machine's id for it, plus this.
pub const OUTSIDE: u32 = 1_000_000_000;

pub struct Ids {
    /// How deep ichno's namespace lies; 0 if it is the machine's.
    pub level: u32,
    /// By the machine's id. The kernel forgets a thread's other ids before its last switch.
    known: HashMap<u32, u32>,
}

impl Ids {
    pub fn new(level: u32) -> Self {
        Self { level, known: HashMap::default() }
    }

    /// `both` has the machine's id in its low half, and in the other the namespace's, or 0.
    #[inline]
    pub fn own(&mut self, both: u64) -> u32 {
        let machine = both as u32;
        let own = (both >> 32) as u32;
        if self.level == 0 || machine == 0 {
            machine
        } else if own == 0 {
            self.known.get(&machine).copied().unwrap_or(OUTSIDE + machine)
        } else {
            self.known.insert(machine, own);
            own
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_remembered_and_an_outsider_cannot_be_taken_for_a_member() {
        let mut ids = Ids::new(1);
        assert_eq!([7 << 32 | 900, 900, 7, 0].map(|both| ids.own(both)), [7, 7, OUTSIDE + 7, 0]);
        assert_eq!(Ids::new(0).own(900), 900);
    }
}
