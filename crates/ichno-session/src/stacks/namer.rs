//! The thread that turns addresses into the numbers of functions, each with a label `NAME@FILE`.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use foldhash::HashMap;
use ichno_bpf::{KernelSymbol, KernelSymbols};
use ichno_symbols::{Binary, source_name};

use super::collector::Collected;
use super::files::{CodeFile, Content};
use super::jit::{JitMap, JitProcess};
use super::unwinder::Frame;
use crate::{Origin, StackReason, libraries, versions};

/// Past this many functions, further ones are all `[unknown]`.
const FUNCTIONS: usize = 1 << 20;
const KERNEL: &str = "[kernel]";
const GENERATED: &str = "[generated]";
const UNKNOWN: &str = "[unknown]";
const CUT_SHORT: &str = "[cut short]";
/// Stands for all frames in the libraries that ichno has put in the program.
const OWN: &str = "[ichno]";

pub(super) enum Named {
    Function { number: u32, label: String },
    Stack { origin: Origin, reason: StackReason, functions: Vec<u32>, is_cut_short: bool },
    Loss { cpu: u32, count: u64, time: u64 },
}

#[derive(Default)]
struct Labels {
    numbers: HashMap<String, u32>,
    count: u32,
    /// What the session has not been sent yet.
    out: Vec<Named>,
}

/// A label's last `@` divides it, so the path must have none.
fn label(name: &str, file: &str) -> String {
    format!("{name}@{}", file.replace('%', "%25").replace('@', "%40"))
}

impl Labels {
    fn is_full(&self) -> bool {
        self.count as usize >= FUNCTIONS
    }

    fn add(&mut self, label: String) -> u32 {
        self.out.push(Named::Function { number: self.count, label });
        self.count += 1;
        self.count - 1
    }

    fn number(&mut self, name: &str, file: &str) -> u32 {
        let mut own = label(name, file);
        if self.is_full() && !self.numbers.contains_key(&own) {
            own = label(if name == CUT_SHORT { name } else { UNKNOWN }, "");
        }
        if let Some(&number) = self.numbers.get(&own) {
            return number;
        }
        let number = self.add(own.clone());
        self.numbers.insert(own, number);
        number
    }
}

#[derive(Default)]
struct Generated {
    map: JitMap,
    /// By address: the number of a function that the map did not have yet.
    unnamed: HashMap<u64, u32>,
}

#[derive(Default)]
pub(super) struct Namer {
    labels: Labels,
    /// By the file's number.
    binaries: HashMap<usize, Option<Binary>>,
    /// By file and address: the functions there, the innermost first.
    places: HashMap<(usize, u64), Box<[u32]>>,
    kernel: Option<KernelSymbols>,
    /// By address: the function, and whether it only runs a program.
    kernel_places: HashMap<u64, (u32, bool)>,
    /// By the address of each process's description, which they keep alive.
    generated: HashMap<usize, (Arc<JitProcess>, Generated)>,
}

impl Namer {
    pub fn run(mut self, collected: Receiver<Vec<Collected>>, out: &Sender<Vec<Named>>) {
        for batch in collected {
            for item in batch {
                let named = match item {
                    Collected::Loss { cpu, count, time } => Named::Loss { cpu, count, time },
                    Collected::Stack { origin, reason, frames } => {
                        let functions = self.name(&frames, matches!(reason, StackReason::Event(_)));
                        let is_cut_short = matches!(frames.last(), Some(Frame::CutShort))
                            && functions.last() == Some(&self.labels.number(CUT_SHORT, ""));
                        Named::Stack { origin, reason, functions, is_cut_short }
                    }
                };
                self.labels.out.push(named);
            }
            let _ = out.send(std::mem::take(&mut self.labels.out));
        }
        for (process, Generated { map, unnamed }) in self.generated.values_mut() {
            map.update(process, u64::MAX);
            let named =
                unnamed.iter().filter_map(|(&address, &number)| Some((number, map.name(address)?)));
            self.labels.out.extend(
                named.map(|(number, name)| Named::Function {
                    number,
                    label: label(name, GENERATED),
                }),
            );
        }
        let _ = out.send(self.labels.out);
    }

    fn name(&mut self, frames: &[Frame], is_of_event: bool) -> Vec<u32> {
        let mut functions = Vec::with_capacity(frames.len());
        let mut is_in_own = false;
        for (frame, depth) in frames.iter().zip(0..) {
            let was_in_own = std::mem::take(&mut is_in_own);
            match frame {
                Frame::Kernel(address) => {
                    // All but the innermost are return addresses.
                    let (number, is_tracing) = self.kernel_function(address - u64::from(depth > 0));
                    if is_tracing && is_of_event {
                        functions.clear();
                    } else if functions.last() != Some(&number) {
                        functions.push(number);
                    }
                }
                Frame::File(file, address) => {
                    let here = self.functions_at(file, *address);
                    is_in_own = here.is_empty();
                    functions.extend_from_slice(here);
                    if is_in_own && !was_in_own {
                        functions.push(self.labels.number(OWN, ""));
                    }
                }
                Frame::Generated(process, address, map_bytes) => {
                    functions.push(self.generated_function(process, *address, *map_bytes))
                }
                // ichno patches on a stack of its own, which begins there.
                Frame::CutShort if was_in_own => {}
                Frame::CutShort => functions.push(self.labels.number(CUT_SHORT, "")),
            }
        }
        functions
    }

    fn kernel_function(&mut self, address: u64) -> (u32, bool) {
        *self.kernel_places.entry(address).or_insert_with(|| {
            let symbol = self
                .kernel
                .get_or_insert_with(KernelSymbols::read)
                .at(address)
                .map(|(symbol, _)| symbol);
            let name = symbol.map_or(UNKNOWN, KernelSymbol::name);
            (self.labels.number(name, KERNEL), symbol.is_some_and(KernelSymbol::is_tracing))
        })
    }

    /// There are none in ichno's own libraries.
    fn functions_at(&mut self, file: &CodeFile, address: u64) -> &[u32] {
        self.places.entry((file.number, address)).or_insert_with(|| {
            if libraries::is_own(&file.path) {
                return Box::default();
            }
            let binary = self.binaries.entry(file.number).or_insert_with(|| read(file)).as_ref();
            let symbol = binary.and_then(|binary| binary.function_at(address));
            let outermost =
                symbol.map(|function| source_name(&function.symbol)).unwrap_or_else(|| {
                    // A function that has lost its name still has its frame information.
                    let start = binary
                        .and_then(|binary| binary.extent(address))
                        .map_or(address, |extent| extent.start);
                    format!("{}+{start:#x}", file.path.file_name().unwrap_or_default().display())
                });
            let inlined = binary
                .and_then(Binary::dwarf)
                .map(|dwarf| dwarf.inlined_at(address))
                .unwrap_or_default();
            let path = file.path.to_string_lossy();
            inlined
                .iter()
                .rev()
                .chain([&outermost])
                .map(|name| self.labels.number(name, &path))
                .collect()
        })
    }

    fn generated_function(
        &mut self,
        process: &Arc<JitProcess>,
        address: u64,
        map_bytes: u64,
    ) -> u32 {
        let known = self.generated.entry(Arc::as_ptr(process) as usize);
        let (_, Generated { map, unnamed }) =
            known.or_insert_with(|| (process.clone(), Generated::default()));
        map.update(process, map_bytes);
        match map.name(address) {
            Some(name) => self.labels.number(name, GENERATED),
            None if self.labels.is_full() => self.labels.number(UNKNOWN, GENERATED),
            None => *unnamed
                .entry(address)
                .or_insert_with(|| self.labels.add(label(UNKNOWN, GENERATED))),
        }
    }
}

fn read(file: &CodeFile) -> Option<Binary> {
    let bytes = match &file.content {
        Content::Open(open) => versions::read(open).ok()?,
        Content::Copied(bytes) => bytes.clone(),
        Content::Unreadable => return None,
    };
    Binary::parse(&file.path, bytes, &file.root).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_name_can_have_the_sign_that_divides_a_label() {
        assert_eq!(
            super::label("f@plt", "/node_modules/@x/100%.so"),
            "f@plt@/node_modules/%40x/100%25.so"
        );
    }
}
