//! What a script can ask of running programs, and of the losses among their hits.

use foldhash::HashMap;
use ichno_record::probe::Memories;
use ichno_script::{Diagnostic, Host, Program};
use ichno_symbols::search::Mapping;
use ichno_symbols::source_name;

use crate::{Console, Files};

pub struct Surroundings<'a> {
    program: &'a Program,
    pub console: &'a mut dyn Console,
    files: Files,
    memories: Memories,
    mappings: HashMap<u32, Vec<Mapping>>,
    /// When the last loss ended, for each thread or for any.
    pub losses: HashMap<Option<u32>, i64>,
}

impl<'a> Surroundings<'a> {
    pub fn new(
        program: &'a Program,
        console: &'a mut dyn Console,
        files: Files,
        memories: Memories,
    ) -> Self {
        Self {
            program,
            console,
            files,
            memories,
            mappings: HashMap::default(),
            losses: HashMap::default(),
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

    fn symbol(&mut self, pid: u32, address: u64) -> Option<String> {
        let known = self.mappings.entry(pid).or_default();
        let holds = |mapping: &&Mapping| mapping.addresses.contains(&address);
        if !known.iter().any(|mapping| holds(&mapping)) {
            *known = self.memories.of(pid);
        }
        let mapping = known.iter().find(holds)?;
        let file = self.files.open(&mapping.path).ok()?;
        let binary = &self.files.all[file];
        Some(source_name(
            &binary
                .function_at(binary.address(address - mapping.addresses.start + mapping.offset)?)?
                .symbol,
        ))
    }

    #[inline]
    fn is_broken(&mut self, tid: u32, begin: i64, _: i64) -> bool {
        !self.losses.is_empty()
            && [None, Some(tid)].iter().any(|whose| self.losses.get(whose) > Some(&begin))
    }
}
