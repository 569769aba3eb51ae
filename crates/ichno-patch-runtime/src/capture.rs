//! Evaluates a hook's steps, and writes the payload of a hit.

use ichno_capture::patch::{HIT_BYTES, Head, Hook, Step, flag, role, step};
use ichno_capture::{Arithmetic, SAVES, TEXT_ROOM, machine};
use ichno_ring::thread_variable;

use crate::settings::stamp;
use crate::{memory, saves};

/// By DWARF number.
pub type Registers = [u64; machine::COUNTER as usize + 1];

/// A thread has hit a hook.
#[derive(Clone, Copy)]
pub struct Hit<'a> {
    hook: &'static Hook,
    registers: &'a Registers,
    /// Where the call's return address is; 0 at a mark.
    pub frame: u64,
}

thread_variable!("ichno_hit_count", fn hit_count() -> u32);

/// Whether this hit's steps are timed. That costs about as much as a hit, so few are.
fn is_measured() -> bool {
    const FIRST: u32 = 64;
    /// A prime, so that hits which take turns are all measured.
    const PERIOD: u32 = 61;
    // SAFETY: the count lasts as long as the thread.
    let count = unsafe {
        hit_count().write(hit_count().read().wrapping_add(1));
        hit_count().read()
    };
    count < FIRST || count.is_multiple_of(PERIOD)
}

impl<'a> Hit<'a> {
    /// # Safety
    /// `hook` must lie in an image, unless it has no steps and no links. The stack pointer among
    /// the `registers` must be the calling thread's.
    #[inline(always)]
    pub unsafe fn new(hook: &'static Hook, registers: &'a Registers, frame: u64) -> Self {
        Self { hook, registers, frame }
    }

    #[inline(always)]
    pub fn hook(&self) -> &'static Hook {
        self.hook
    }

    fn linked(&self, distance: i32) -> &'static Hook {
        // SAFETY: a link leads to a hook of the same image, or is 0.
        unsafe { &*std::ptr::from_ref(self.hook).byte_offset(distance as isize) }
    }

    /// That of the call's return, which stands for the function.
    #[inline(always)]
    pub fn return_hook(&self) -> &'static Hook {
        self.linked(self.hook.to_return)
    }

    /// The same moment, as the end of a call that cannot be followed further.
    pub fn fallback(&self) -> Self {
        Self { hook: self.linked(self.hook.to_fallback), ..*self }
    }

    pub fn head(&self) -> &'static Head {
        // SAFETY: the head begins the hook's image.
        unsafe { &*std::ptr::from_ref(self.hook).byte_sub(self.hook.offset as usize).cast() }
    }

    /// The value of its one output. Memory is read directly, as the program is about to read it itself.
    pub fn trusted_value(&self) -> u64 {
        let mut word = [0; HIT_BYTES + 16];
        let mut cursor = Some(&mut word[..]);
        self.evaluate(&mut cursor, true);
        let start = if self.hook.flags & flag::CAN_FAULT == 0 { 0 } else { 8 };
        u64::from_ne_bytes(word[start..].first_chunk().copied().unwrap_or_default())
    }

    /// Fills the start of `payload`, which has the hook's size, and returns how many bytes that took.
    /// Without a payload, it only makes the hook's saves.
    #[inline(always)]
    pub fn capture(&self, mut payload: Option<&mut [u8]>) -> usize {
        let size = payload.as_ref().map_or(0, |payload| payload.len());
        put(&mut payload, self.hook.site.to_ne_bytes());
        put(&mut payload, self.frame.to_ne_bytes());
        if self.hook.steps > 0 {
            let start = is_measured().then(stamp);
            self.evaluate(&mut payload, self.hook.role == role::UNWIND);
            let spent =
                start.map_or(0, |start| stamp().wrapping_sub(start).clamp(1, u32::MAX.into()));
            put(&mut payload, (spent as u32).to_ne_bytes());
        }
        size - payload.map_or(0, |rest| rest.len())
    }

    #[inline(never)]
    fn evaluate(&self, cursor: &mut Option<&mut [u8]>, is_trusted: bool) {
        let hook = self.hook;
        // SAFETY: the steps follow the hook.
        let steps = unsafe {
            std::slice::from_raw_parts(
                std::ptr::from_ref(hook).add(1).cast::<Step>(),
                hook.steps as usize,
            )
        };
        let key = std::ptr::from_ref(self.return_hook()) as u64;
        let is_saving = hook.flags & flag::SAVING != 0;
        let saved = (is_saving && hook.role == role::RETURN)
            .then(|| saves::take(self.frame, key))
            .flatten();
        let mut saving = [0; SAVES];
        let mut operands = Operands::default();
        let mut faults = 0_u64;
        let mut has_fault = false;
        let faults_place = cursor
            .as_mut()
            .filter(|_| hook.flags & flag::CAN_FAULT != 0)
            .and_then(|rest| rest.split_off_mut(..8));
        for &Step { code, operand } in steps {
            match code {
                step::SAVE => saving[operand as usize % SAVES] = operands.pop(),
                step::NUMBER | step::TEXT if cursor.is_none() => break,
                step::NUMBER => put(cursor, operands.pop().to_ne_bytes()),
                step::TEXT => has_fault |= !put_text(cursor, operands.pop() as u64),
                _ => {
                    let value = self.compute(
                        Step { code, operand },
                        &mut operands,
                        saved.as_ref(),
                        is_trusted,
                    );
                    has_fault |= value.is_none();
                    operands.push(value.unwrap_or(0));
                    continue;
                }
            }
            if std::mem::take(&mut has_fault) && code != step::SAVE {
                faults |= 1 << operand;
            }
        }
        if is_saving && hook.role == role::ENTRY {
            saves::put(self.frame, key, saving);
        }
        if let Some(place) = faults_place.and_then(|place| place.first_chunk_mut()) {
            *place = faults.to_ne_bytes();
        }
    }

    /// `None` for a value that cannot be read.
    #[inline(always)]
    fn compute(
        &self,
        Step { code, operand }: Step,
        operands: &mut Operands,
        saved: Option<&[i64; SAVES]>,
        is_trusted: bool,
    ) -> Option<i64> {
        match code {
            step::CONSTANT => Some(operand),
            step::REGISTER
                if operand == machine::COUNTER.into() && self.hook.role != role::RETURN =>
            {
                Some(self.head().base.wrapping_add(self.hook.address) as i64)
            }
            step::REGISTER => self.registers.get(operand as usize).map(|&value| value as i64),
            step::ADDRESS => Some(self.head().base.wrapping_add(operand as u64) as i64),
            step::LOAD if is_trusted => {
                // SAFETY: the program is about to read that word, or has just written it.
                Some(unsafe { (operands.pop() as *const i64).read_unaligned() })
            }
            step::LOAD => {
                let on_stack = self.registers[usize::from(machine::STACK)] - 8;
                // SAFETY: the word below the stack pointer is in use by this very hit.
                unsafe { memory::load(operands.pop() as u64, operand as u64, on_stack) }
                    .map(|word| word as i64)
            }
            step::SAVED => saved?.get(operand as usize).copied(),
            _ => {
                let right = operands.pop();
                let left = operands.pop();
                Arithmetic::ALL.get(operand as usize).map(|operator| operator.apply(left, right))
            }
        }
    }
}

#[derive(Default)]
struct Operands {
    values: [i64; 8],
    height: usize,
}

impl Operands {
    fn push(&mut self, value: i64) {
        self.values[self.height % self.values.len()] = value;
        self.height += 1;
    }

    fn pop(&mut self) -> i64 {
        self.height = self.height.wrapping_sub(1);
        self.values[self.height % self.values.len()]
    }
}

#[inline(always)]
fn put<const N: usize>(cursor: &mut Option<&mut [u8]>, bytes: [u8; N]) {
    if let Some(place) = cursor.as_mut().and_then(|rest| rest.split_off_mut(..N)?.first_chunk_mut())
    {
        *place = bytes;
    }
}

/// Returns whether it could be read.
fn put_text(cursor: &mut Option<&mut [u8]>, address: u64) -> bool {
    const MOST: usize = TEXT_ROOM - 1;
    let Some(rest) = cursor.as_mut().filter(|rest| rest.len() >= TEXT_ROOM) else { return false };
    let read = memory::read(address, &mut rest[..MOST], true);
    let length = rest[..read].iter().position(|&byte| byte == 0).or((read == MOST).then_some(MOST));
    rest[length.unwrap_or(0)] = 0;
    let _ = rest.split_off_mut(..length.unwrap_or(0) + 1);
    length.is_some()
}
