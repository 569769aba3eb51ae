//! Walks a copy of a thread's stack, from the innermost frame outwards.

use std::sync::Arc;

use ichno_bpf::perf::Sample;
use ichno_capture::machine;
use ichno_symbols::unwind::{
    FRAME_POINTER, PROGRAM_COUNTER, RETURN_COLUMN, Registers, STACK_POINTER, Step, UNKNOWN_STACK,
};

use super::files::{CodeFile, Files};
use super::jit::JitProcess;
use super::space::Space;
use crate::images::Images;

pub(super) const MOST_FRAMES: usize = 1024;

/// For all but the innermost, the address is that of the call's last byte.
pub(super) enum Frame {
    Kernel(u64),
    /// The address is as the file counts them.
    File(Arc<CodeFile>, u64),
    /// With the length that the process's map had just after the stack was taken.
    Generated(Arc<JitProcess>, u64, u64),
    /// The rest is not known.
    CutShort,
}

pub(super) struct Unwinder<'a> {
    pub space: &'a mut Space,
    pub files: &'a mut Files,
    pub images: &'a Images,
    pub pid: u32,
    pub tid: u32,
    /// `None` until the stack has had generated code.
    pub map_bytes: Option<u64>,
    /// It gets the address of each frame in the process.
    pub addresses: Option<&'a mut Vec<u64>>,
}

impl Unwinder<'_> {
    pub fn unwind(&mut self, sample: &Sample) -> Vec<Frame> {
        let mut frames =
            Vec::from_iter(sample.kernel_frames.iter().map(|&address| Frame::Kernel(address)));
        // A thread of the kernel has no registers of its own, or has zeros.
        if let Some(registers) =
            sample.registers.filter(|registers| registers[PROGRAM_COUNTER] != 0)
            && self.walk(registers, &sample.stack, &mut frames).is_none()
        {
            frames.push(Frame::CutShort);
        }
        frames
    }

    /// `None` unless it reaches the thread's first frame.
    fn walk(
        &mut self,
        mut registers: Registers,
        stack: &[u8],
        frames: &mut Vec<Frame>,
    ) -> Option<()> {
        let bottom = registers[STACK_POINTER];
        let read = |address: u64| {
            let rest = stack.get(usize::try_from(address.checked_sub(bottom)?).ok()?..)?;
            Some(u64::from_ne_bytes(*rest.first_chunk()?))
        };
        let mut is_return_address = false;
        for _ in 0..MOST_FRAMES {
            let address = self.own_address(&mut registers, is_return_address, &read)?;
            let before = registers[STACK_POINTER];
            if let Some(addresses) = &mut self.addresses {
                addresses.push(registers[PROGRAM_COUNTER]);
            }
            let (frame, step) = self.step(address, &mut registers, &read)?;
            frames.push(frame);
            match step.unwrap_or_else(|| {
                self.follow_frame_pointer(&mut registers, is_return_address, &read)
            }) {
                Step::Outermost => return Some(()),
                Step::Unreadable => return None,
                Step::Caller if registers[PROGRAM_COUNTER] == 0 => return Some(()),
                Step::Caller if (1..before).contains(&registers[STACK_POINTER]) => return None,
                step => is_return_address = step == Step::Caller,
            }
        }
        None
    }

    /// Where the thread would be without patches. It also takes off what a trampoline has pushed.
    fn own_address(
        &mut self,
        registers: &mut Registers,
        is_return_address: bool,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let address = registers[PROGRAM_COUNTER];
        if self.space.region(address).is_some_and(|region| !region.is_generated()) {
            return address.checked_sub(is_return_address.into());
        }
        self.space.images.extend(self.images.take(self.pid, self.space.start));
        if self.space.is_stub(address) {
            registers[PROGRAM_COUNTER] = self.space.caller_of_stub(address, self.tid)?;
            return registers[PROGRAM_COUNTER].checked_sub(1);
        }
        if let Some((own, pushed)) =
            self.space.images.iter().rev().find_map(|image| image.origin(address))
        {
            registers[STACK_POINTER] = registers[STACK_POINTER].checked_add(pushed)?;
            if machine::IS_ARM && pushed > 0 {
                registers[RETURN_COLUMN] = read(registers[STACK_POINTER] - 8)?;
            }
            return Some(own);
        }
        address.checked_sub(is_return_address.into())
    }

    /// The frame at `address`, and the step to its caller where its file has a rule for that.
    fn step(
        &mut self,
        address: u64,
        registers: &mut Registers,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<(Frame, Option<Step>)> {
        if self.space.is_stale && self.space.region(address).is_none() {
            self.space.refresh(self.pid);
        }
        let region = self.space.region(address)?;
        if region.is_generated() {
            let process = self.space.jit.get_or_insert_with(|| JitProcess::new(self.pid).into());
            let map_bytes = *self.map_bytes.get_or_insert_with(|| process.map_bytes());
            return Some((Frame::Generated(process.clone(), address, map_bytes), None));
        }
        region.mapping.tid = self.tid;
        let number = *region.file.get_or_insert_with(|| self.files.find(&region.mapping));
        let offset = address - region.mapping.addresses.start + region.mapping.offset;
        let (file, table) = &mut self.files.all[number];
        let Some((own, table)) =
            table.as_mut().and_then(|table| Some((table.address(offset)?, table)))
        else {
            return Some((Frame::File(file.clone(), offset), Some(Step::Unreadable)));
        };
        let step = table.step(own, registers, read);
        // A handler returns to the first byte of the code that ends a signal, which nothing has called.
        let own = own + u64::from(step == Some(Step::Interrupted));
        Some((Frame::File(file.clone(), own), step))
    }

    /// For code without rules, as a runtime generates. Only a step that leads to code is taken.
    fn follow_frame_pointer(
        &mut self,
        registers: &mut Registers,
        is_return_address: bool,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Step {
        let mut is_code =
            |address: &u64| self.space.region(*address).is_some() || self.space.is_stub(*address);
        let top = registers[STACK_POINTER];
        let frame = registers[FRAME_POINTER];
        let saved = read(frame.wrapping_add(8)).map(|caller| caller & machine::ADDRESS_BITS);
        let above = |address: u64| if machine::IS_ARM { UNKNOWN_STACK } else { address };
        // The innermost function may not have made its frame yet.
        let link = registers[RETURN_COLUMN] & machine::ADDRESS_BITS;
        let unsaved =
            if machine::IS_ARM { Some(link).filter(|_| saved != Some(link)) } else { read(top) };
        if let Some(caller) = unsaved.filter(|caller| !is_return_address && is_code(caller)) {
            registers[PROGRAM_COUNTER] = caller;
            registers[STACK_POINTER] = above(top + 8);
            return Step::Caller;
        }
        let caller = saved.filter(|caller| frame >= top && is_code(caller));
        let Some((caller, outer)) = caller.zip(read(frame)) else { return Step::Unreadable };
        registers[PROGRAM_COUNTER] = caller;
        registers[FRAME_POINTER] = outer;
        registers[STACK_POINTER] = above(frame + 16);
        Step::Caller
    }
}
