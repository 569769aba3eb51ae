//! What a script can ask of running programs and the kernel, and of the losses among their hits.

use foldhash::HashMap;
use ichno_bpf::events::OwnTask;
use ichno_bpf::hooks::Hooks;
use ichno_capture::Captured;
use ichno_capture::routine::{Context, Folded, Frame, KERNEL_FRAMES, Machine, Routine, Step};
use ichno_script::{Diagnostic, Host, Program, Symbol, Unreadable, Value};
use ichno_session::maps::Mapping;
use ichno_session::{Mappings, Spaces};
use ichno_symbols::{Binary, source_name};

use crate::errors::KernelError;
use crate::kernel::Kernel;
use crate::{Console, Files};

pub struct Surroundings<'a> {
    program: &'a Program,
    pub console: &'a mut dyn Console,
    files: Files,
    pub kernel: Kernel,
    pub hooks: Option<Hooks>,
    /// What turns the kernel's times into the script's.
    pub kernel_offset: i64,
    own_task: Option<OwnTask>,
    /// Where a script unwinds stacks, or names the addresses of any process.
    pub spaces: Option<Spaces>,
    pub mappings: Mappings,
    /// By pid, as they were last asked for.
    known_mappings: HashMap<u32, Vec<Mapping>>,
    /// When the last loss ended, for each thread or for any.
    pub losses: HashMap<Option<u32>, i64>,
    pub cut_stacks: u64,
}

fn hexadecimal(addresses: impl Iterator<Item = u64>, is_whole: bool) -> Value {
    let mut words: Vec<_> = addresses.map(|address| format!("{address:#x}")).collect();
    words.extend((!is_whole).then(|| "...".to_owned()));
    Value::text(words.join(" "))
}

fn line(binary: &Binary, address: u64) -> Option<(String, u64)> {
    binary.dwarf()?.line_at(address).map(|line| (line.file, line.number))
}

impl<'a> Surroundings<'a> {
    pub fn new(
        program: &'a Program,
        console: &'a mut dyn Console,
        files: Files,
        kernel: Kernel,
    ) -> Self {
        Self {
            program,
            console,
            files,
            kernel,
            hooks: None,
            kernel_offset: 0,
            own_task: None,
            spaces: None,
            mappings: Mappings::default(),
            known_mappings: HashMap::default(),
            losses: HashMap::default(),
            cut_stacks: 0,
        }
    }

    /// Appends a routine's outputs. A stack becomes the addresses of its frames.
    #[inline]
    pub fn unpack(
        &mut self,
        (routine, frame): &(Routine, Frame),
        payload: &[u8],
        thread: (u32, u32),
        values: &mut Vec<Value>,
    ) {
        for (output, captured) in routine.outputs.iter().zip(frame.unpack(routine, payload)) {
            values.push(match (captured, routine.step(output.value)) {
                (Captured::Text(bytes), Step::Context(Context::KernelStack)) => {
                    self.kernel_stack(bytes)
                }
                (Captured::Fault, Step::Context(Context::KernelStack)) => Value::text(""),
                (Captured::Text(copy), Step::Context(Context::UserStack)) => {
                    let (addresses, is_whole) =
                        self.spaces.get_or_insert_default().unwind(thread.0, thread.1, copy);
                    self.cut_stacks += u64::from(!is_whole);
                    hexadecimal(addresses.into_iter(), is_whole)
                }
                _ => captured.into(),
            });
        }
    }

    /// It begins with the frames of the probe's own program, which may have no names.
    fn kernel_stack(&self, bytes: &[u8]) -> Value {
        let symbols = self.kernel.symbols();
        let is_own = |address: &u64| {
            symbols.at(*address).is_none_or(|(symbol, _)| symbol.is_tracing() || !symbol.is_code)
        };
        let frames = bytes.as_chunks().0;
        let addresses = frames.iter().copied().map(u64::from_ne_bytes).skip_while(is_own);
        hexadecimal(addresses, frames.len() < KERNEL_FRAMES)
    }

    fn mapping(&mut self, pid: u32, address: u64) -> Option<Mapping> {
        if let Some(mapping) = self.spaces.as_mut().and_then(|spaces| spaces.mapping(pid, address))
        {
            return Some(mapping);
        }
        let known = self.known_mappings.entry(pid).or_default();
        let holds = |mapping: &&Mapping| mapping.addresses.contains(&address);
        if !known.iter().any(|mapping| holds(&mapping)) {
            *known = self.mappings.of(pid);
        }
        known.iter().find(holds).cloned()
    }

    fn user_symbol(&mut self, pid: u32, address: u64, wants_line: bool) -> Symbol {
        let mapping = self.mapping(pid, address);
        let place = match &mapping {
            Some(mapping) => self.files.open_mapping(mapping).ok().and_then(|index| {
                let binary = &self.files.all[index].binary;
                Some((binary, binary.address(address - mapping.addresses.start + mapping.offset)?))
            }),
            // The process has ended unseen, and only a file with fixed addresses can still tell.
            None => {
                let mut binaries = self.files.all.iter().map(|file| &file.binary);
                binaries
                    .find(|binary| !binary.is_relocatable && binary.function_at(address).is_some())
                    .map(|binary| (binary, address))
            }
        };
        let function = place.and_then(|(binary, own)| {
            let function = binary.function_at(own)?;
            Some((source_name(&function.symbol), own - function.address, function.size))
        });
        let path =
            mapping.as_ref().map(|mapping| &mapping.path).or(place.map(|(binary, _)| &binary.path));
        let line = place.filter(|_| wants_line).and_then(|(binary, own)| line(binary, own));
        Symbol { function, module: path.map(|path| path.to_string_lossy().into_owned()), line }
    }

    fn kernel_symbol(&self, address: u64, wants_line: bool) -> Symbol {
        let Some((symbol, size)) = self.kernel.symbols().at(address) else {
            return Symbol::default();
        };
        let debug_file = wants_line
            .then(|| self.kernel.debug_file(symbol.module.as_deref(), None).ok())
            .flatten();
        Symbol {
            function: Some((symbol.name().to_owned(), address - symbol.address, size)),
            module: Some(symbol.module.as_deref().unwrap_or("kernel").to_owned()),
            line: debug_file.and_then(|file| line(&file.binary, address.wrapping_sub(file.slide))),
        }
    }
}

impl Host for Surroundings<'_> {
    fn write(&mut self, output: &[u8]) -> bool {
        self.console.write(output)
    }

    fn warn(&mut self, warning: &Diagnostic) {
        self.console.warn(&self.program.source.render(warning));
    }

    #[inline]
    fn is_broken(&mut self, tid: u32, begin: i64, _: i64) -> bool {
        !self.losses.is_empty()
            && [None, Some(tid)].iter().any(|whose| self.losses.get(whose) > Some(&begin))
    }

    fn symbol(&mut self, pid: Option<u32>, address: u64, wants_line: bool) -> Symbol {
        match pid {
            Some(pid) => self.user_symbol(pid, address, wants_line),
            None => self.kernel_symbol(address, wants_line),
        }
    }

    fn machine(&mut self) -> Result<&mut dyn Machine, Unreadable> {
        let own_task = match self.own_task.take() {
            Some(own_task) => own_task,
            None => ichno_bpf::missing_privilege()
                .map_or_else(OwnTask::new, Err)
                .map_err(KernelError::from)?,
        };
        Ok(self.own_task.insert(own_task))
    }

    fn folded(&mut self, time: i64, take: &mut dyn FnMut(&Folded<'_>) -> bool) {
        if let Some(hooks) = &mut self.hooks {
            hooks.folded((time - self.kernel_offset) as u64, take);
        }
    }

    fn switch_file(&mut self) {
        self.console.switch_file();
    }
}
