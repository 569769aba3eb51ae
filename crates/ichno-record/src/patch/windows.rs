//! Finds the instructions that a jump can replace.

use std::collections::BTreeMap;

use iced_x86::{Instruction, Mnemonic, Register};
use ichno_symbols::Binary;
use ichno_symbols::code::{Survey, ends_flow, instructions, target};

const LONG: u64 = 5;
const SHORT: u64 = 2;

const TOO_SHORT: &str = "it is too short";
const ENTERED: &str = "other code jumps or returns into its first bytes";
const FIXED: &str = "its first instructions cannot be moved";

/// Instructions that move to a trampoline. Nothing arrives at any but the first.
pub struct Window {
    pub instructions: Vec<Instruction>,
    /// Padding nearby that holds the long jump, where only a short one fits here.
    pub island: Option<u64>,
}

impl Window {
    pub fn end(&self) -> u64 {
        self.instructions.last().map_or(0, Instruction::next_ip)
    }
}

pub struct Windows<'a> {
    binary: &'a Binary,
    survey: Survey,
    /// By start.
    pub all: BTreeMap<u64, Window>,
}

fn is_movable(instruction: &Instruction) -> bool {
    let is_direct = instruction.is_jcc_short_or_near()
        || instruction.is_jmp_short_or_near()
        || instruction.is_call_near();
    // A thread that is cancelled in a system call must be in code that the unwinder knows.
    !matches!(
        instruction.mnemonic(),
        Mnemonic::INVALID | Mnemonic::Syscall | Mnemonic::Int3 | Mnemonic::Int | Mnemonic::Xbegin
    ) && (is_direct || target(instruction).is_none())
        && !(instruction.is_call_near_indirect()
            && [instruction.memory_base(), instruction.op0_register()].contains(&Register::RSP))
        && !instruction.is_call_far_indirect()
}

impl<'a> Windows<'a> {
    pub fn new(binary: &'a Binary, survey: Survey) -> Self {
        Self { binary, survey, all: BTreeMap::new() }
    }

    /// Makes some window hold the instruction at `address`. Those that `may_hop` come last, since they
    /// take padding that a neighbour may need.
    pub fn cover(
        &mut self,
        address: u64,
        is_entry: bool,
        may_hop: bool,
    ) -> Result<(), &'static str> {
        let before =
            self.all.range(..=address).next_back().map(|(&start, window)| (start, window.end()));
        if before.is_some_and(|(_, end)| address < end) {
            return Ok(());
        }
        let extent = self.binary.extent(address).ok_or("its size is not known")?;
        let ceiling = self
            .all
            .range(address..)
            .next()
            .map_or(extent.end, |(&start, _)| start.min(extent.end));
        let floor =
            if is_entry { address } else { before.map_or(0, |(start, _)| start).max(extent.start) };
        let code: Vec<_> = instructions(self.binary, floor..ceiling)
            .skip_while(|i| i.next_ip() + 32 < address)
            .take_while(|i| i.ip() < address + LONG)
            .collect();
        let own = code.iter().position(|instruction| instruction.ip() == address).ok_or(FIXED)?;
        if !is_movable(&code[own]) {
            return Err(FIXED);
        }
        let is_opaque = !is_entry && self.survey.is_opaque(address);
        let obstacle = |next: usize| match (&code[next - 1], &code[next]) {
            (first, second)
                if ends_flow(first)
                    || is_opaque
                    || self.survey.has_target(second.ip()..second.ip() + 1) =>
            {
                Some(ENTERED)
            }
            (first, second) => (!is_movable(first) || !is_movable(second)).then_some(FIXED),
        };
        let needed = if may_hop { SHORT } else { LONG };
        let (mut first, mut last, mut reason) = (own, own, TOO_SHORT);
        let size = |first: usize, last: usize| code[last].next_ip() - code[first].ip();
        while size(first, last) < needed && last + 1 < code.len() {
            if let Some(found) = obstacle(last + 1) {
                reason = found;
                break;
            }
            last += 1;
        }
        let taken = before.map_or(0, |(_, end)| end);
        while size(first, last) < needed && first > 0 && obstacle(first).is_none() {
            if code[first].ip() == taken
                && let Some((_, window)) = self.all.range_mut(..address).next_back()
            {
                window.instructions.extend(&code[first..=last]);
                return Ok(());
            }
            first -= 1;
        }
        let (start, end) = (code[first].ip(), code[last].next_ip());
        let borrowed = (start + needed).saturating_sub(end);
        if borrowed > 0 && self.survey.padding.get(&end).is_none_or(|&limit| limit < end + borrowed)
        {
            return Err(reason);
        }
        self.take_padding(end, borrowed);
        let island = may_hop.then(|| self.island(start + SHORT).ok_or(reason)).transpose()?;
        self.all.insert(start, Window { instructions: code[first..=last].to_vec(), island });
        Ok(())
    }

    fn take_padding(&mut self, start: u64, bytes: u64) {
        let rest = self.survey.padding.remove(&start).map(|end| (start + bytes, end));
        self.survey.padding.extend(rest.filter(|(start, end)| start < end));
    }

    /// Takes padding that a short jump ending at `from` can reach.
    fn island(&mut self, from: u64) -> Option<u64> {
        let mut near = self.survey.padding.range(from.saturating_sub(128)..from + 128);
        let (&start, _) = near.find(|(start, end)| **end - **start >= LONG)?;
        self.take_padding(start, LONG);
        Some(start)
    }
}
