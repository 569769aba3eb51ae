//! The distinct stacks of samples and events, and the functions in them.

use foldhash::HashMap;
use ichno_ctf::model::FieldClass;
use ichno_stream::Place;

use crate::survey::Survey;

/// Past this many stacks, each new one is only `[cut short]`.
const STACKS: usize = 1 << 20;
const KERNEL: &str = "[kernel]";
const CUT_SHORT: &str = "[cut short]";
/// What the kernel puts before the name of a system call's own function.
const SYSCALL_PREFIXES: [&str; 4] = ["__x64_sys_", "__do_sys_", "__ia32_sys_", "__arm64_sys_"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    /// The program or library, `[kernel]`, `[generated]`, or empty.
    pub file: String,
}

impl Function {
    /// A label is `NAME@FILE`, where the file's `@` and `%` are escaped as in a URL.
    fn from_label(label: &str) -> Self {
        let (name, file) = label.rsplit_once('@').unwrap_or((label, ""));
        Self { name: name.to_owned(), file: file.replace("%40", "@").replace("%25", "%") }
    }

    pub fn in_kernel(name: &str) -> Self {
        Self { name: name.to_owned(), file: KERNEL.to_owned() }
    }

    pub fn is_in_kernel(&self) -> bool {
        self.file == KERNEL
    }

    pub fn is_cut_short(&self) -> bool {
        self.name == CUT_SHORT
    }
}

/// What a trace's own numbers stand for.
#[derive(Clone, Default)]
struct OfTrace {
    functions: HashMap<u32, u32>,
    stacks: HashMap<Box<[u8]>, u32>,
}

#[derive(Default)]
pub struct CallStacks {
    pub functions: Vec<Function>,
    function_numbers: HashMap<Function, u32>,
    /// The innermost function of each comes first.
    stacks: Vec<Box<[u32]>>,
    stack_numbers: HashMap<Box<[u32]>, u32>,
    traces: Vec<OfTrace>,
    user_parts: HashMap<u32, (u32, bool)>,
}

impl CallStacks {
    pub fn new(survey: &Survey) -> Self {
        let catalog = survey.reader().catalog();
        let mut all =
            Self { traces: vec![Default::default(); catalog.traces.len()], ..Self::default() };
        for ((trace, class), _) in
            catalog.classes().zip(&survey.meanings).filter(|(_, meaning)| meaning.is_stack())
        {
            if let Some((_, FieldClass::Array { element, .. })) = Place::find(trace, class, "stack")
                && all.traces[trace.number].functions.is_empty()
            {
                for mapping in element.mappings().map_or(&[][..], |mappings| mappings.all()) {
                    let function = all.function(Function::from_label(&mapping.label));
                    all.traces[trace.number]
                        .functions
                        .extend(mapping.ranges.iter().map(|range| (range.0 as u32, function)));
                }
            }
        }
        all
    }

    pub fn function(&mut self, function: Function) -> u32 {
        *self.function_numbers.entry(function).or_insert_with_key(|function| {
            self.functions.push(function.clone());
            self.functions.len() as u32 - 1
        })
    }

    /// The number of a stack, as [`Happening::Stack`](crate::Happening::Stack) gives it.
    pub fn find(&mut self, trace: u32, functions: &[u8]) -> u32 {
        if let Some(&number) = self.traces[trace as usize].stacks.get(functions) {
            return number;
        }
        if self.stacks.len() >= STACKS {
            let only = self.function(Function::from_label(CUT_SHORT));
            return self.add(vec![only]);
        }
        let mut own = Vec::new();
        for bytes in functions.as_chunks().0 {
            let known =
                self.traces[trace as usize].functions.get(&u32::from_le_bytes(*bytes)).copied();
            own.push(known.unwrap_or_else(|| self.function(Function::from_label("[unknown]"))));
        }
        let number = self.add(own);
        self.traces[trace as usize].stacks.insert(functions.into(), number);
        number
    }

    /// The first of `functions`, which are as for [`find`](Self::find).
    pub fn innermost(&self, trace: u32, functions: &[u8]) -> Option<u32> {
        let number = u32::from_le_bytes(*functions.first_chunk()?);
        self.traces[trace as usize].functions.get(&number).copied()
    }

    pub fn add(&mut self, functions: Vec<u32>) -> u32 {
        *self.stack_numbers.entry(functions.into()).or_insert_with_key(|functions| {
            self.stacks.push(functions.clone());
            self.stacks.len() as u32 - 1
        })
    }

    /// The numbers of its functions, the innermost first.
    pub fn numbers(&self, stack: u32) -> &[u32] {
        &self.stacks[stack as usize]
    }

    pub fn frames(&self, stack: u32) -> impl DoubleEndedIterator<Item = &Function> {
        self.numbers(stack).iter().map(|&function| &self.functions[function as usize])
    }

    /// The stack without the kernel's frames, and whether those serve a page fault.
    pub fn user_part(&mut self, stack: u32) -> (u32, bool) {
        if let Some(&part) = self.user_parts.get(&stack) {
            return part;
        }
        let kernel = || self.frames(stack).take_while(|function| function.is_in_kernel());
        let is_page_fault = kernel().any(|function| {
            function.name.ends_with("_page_fault") || function.name == "handle_mm_fault"
        });
        let part = (self.add(self.numbers(stack)[kernel().count()..].to_vec()), is_page_fault);
        self.user_parts.insert(stack, part);
        part
    }

    /// The system call that the kernel's frames are in.
    pub fn syscall(&self, stack: u32) -> Option<&str> {
        let mut kernel = self.frames(stack).rev().filter(|function| function.is_in_kernel());
        kernel.find_map(|function| {
            SYSCALL_PREFIXES.iter().find_map(|prefix| function.name.strip_prefix(prefix))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_frames_tell_the_system_call_and_the_page_fault() {
        let mut all = CallStacks::default();
        let labels = ["asm_exc_page_fault@[kernel]", "__x64_sys_read@[kernel]", "f@plt@/a%40b"];
        let functions = labels.map(|label| all.function(Function::from_label(label)));
        let stack = all.add(functions.into());
        assert_eq!(all.syscall(stack), Some("read"));
        let (user, is_page_fault) = all.user_part(stack);
        assert!(is_page_fault);
        assert_eq!(
            Vec::from_iter(all.frames(user)),
            [&Function { name: "f@plt".into(), file: "/a@b".into() }]
        );
    }
}
