//! Samples in the form from which Perfetto draws its flame graphs.

use std::collections::{HashMap, HashSet};

use ichno_model::{CallStacks, Entities, Step, Survey};

use super::output::Output;
use super::schema::*;

pub struct Samples {
    stacks: CallStacks,
    /// By run, since each has its own ids: what it has been told.
    told_stacks: HashSet<(u32, u32)>,
    told_functions: HashSet<(u32, u32)>,
    files: HashMap<(u32, String), u64>,
}

/// Perfetto's ids begin at 1.
fn id(number: u32) -> u64 {
    u64::from(number) + 1
}

impl Samples {
    pub fn new(survey: &Survey) -> Self {
        Self {
            stacks: CallStacks::new(survey),
            told_stacks: HashSet::new(),
            told_functions: HashSet::new(),
            files: HashMap::new(),
        }
    }

    pub fn write(
        &mut self,
        (trace, functions): (u32, &[u8]),
        step: &Step,
        entities: &Entities,
        out: &mut Output<'_>,
    ) {
        let stack = self.stacks.find(trace, functions);
        let thread = entities.thread(step.thread);
        let tid = thread.tid().unwrap_or(0);
        let sample = PerfSample {
            cpu: step.cpu.map_or(0, |cpu| entities.cpus[cpu as usize].number),
            pid: thread.pid.unwrap_or(tid),
            tid,
            callstack_iid: id(stack),
        };
        let is_new = self.told_stacks.insert((thread.run, stack));
        let packet = TracePacket {
            timestamp: Some(step.time as u64),
            interned_data: is_new.then(|| self.describe(thread.run, stack).into()),
            sequence_flags: NEEDS_STATE,
            perf_sample: Some(sample),
            ..TracePacket::default()
        };
        out.packet(thread.run, packet);
    }

    /// The stack, and those of its functions and files that are new.
    fn describe(&mut self, run: u32, stack: u32) -> InternedData {
        let mut data = InternedData::default();
        let numbers = self.stacks.numbers(stack);
        for &number in numbers.iter().filter(|&&number| self.told_functions.insert((run, number))) {
            let function = &self.stacks.functions[number as usize];
            let next = self.files.len() as u64 + 1;
            let mapping_id = *self.files.entry((run, function.file.clone())).or_insert_with(|| {
                let name = function.file.trim_start_matches('/').to_owned();
                data.mapping_paths.push(InternedName { iid: next, name });
                data.mappings.push(Mapping { iid: next, path_string_ids: vec![next] });
                next
            });
            let iid = id(number);
            data.function_names.push(InternedName { iid, name: function.name.clone() });
            // Perfetto tells frames apart by their addresses, which the trace does not have.
            data.frames.push(StackFrame { iid, function_name_id: iid, mapping_id, rel_pc: iid });
        }
        let frame_ids = numbers.iter().rev().map(|&number| id(number)).collect();
        data.callstacks.push(Callstack { iid: id(stack), frame_ids });
        data
    }
}
