//! What a script can ask of running programs, and of the losses among their hits.

use foldhash::HashMap;
use ichno_script::{Diagnostic, Host, Program};
use ichno_session::Mappings;
use ichno_session::maps::Mapping;
use ichno_symbols::source_name;

use crate::{Console, Files};

pub struct Surroundings<'a> {
    program: &'a Program,
    pub console: &'a mut dyn Console,
    files: Files,
    pub mappings: Mappings,
    /// By pid, as they were last asked for.
    known_mappings: HashMap<u32, Vec<Mapping>>,
    /// When the last loss ended, for each thread or for any.
    pub losses: HashMap<Option<u32>, i64>,
}

impl<'a> Surroundings<'a> {
    pub fn new(program: &'a Program, console: &'a mut dyn Console, files: Files) -> Self {
        Self {
            program,
            console,
            files,
            mappings: Mappings::default(),
            known_mappings: HashMap::default(),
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
        let known = self.known_mappings.entry(pid).or_default();
        let holds = |mapping: &&Mapping| mapping.addresses.contains(&address);
        if !known.iter().any(|mapping| holds(&mapping)) {
            *known = self.mappings.of(pid);
        }
        let function = match known.iter().find(holds) {
            Some(mapping) => {
                let index = self.files.open_mapping(mapping).ok()?;
                let binary = &self.files.all[index].binary;
                binary.function_at(
                    binary.address(address - mapping.addresses.start + mapping.offset)?,
                )
            }
            // The process has ended unseen, and only a file with fixed addresses can still tell.
            None => {
                let mut fixed = self.files.all.iter().filter(|file| !file.binary.is_relocatable);
                fixed.find_map(|file| file.binary.function_at(address))
            }
        };
        Some(source_name(&function?.symbol))
    }

    #[inline]
    fn is_broken(&mut self, tid: u32, begin: i64, _: i64) -> bool {
        !self.losses.is_empty()
            && [None, Some(tid)].iter().any(|whose| self.losses.get(whose) > Some(&begin))
    }
}
