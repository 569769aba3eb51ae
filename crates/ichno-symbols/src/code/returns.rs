//! Decides where a return address can be replaced without any code noticing.
//!
//! There are two kinds of replacement. A *stub* of ichno's has unwind information and no state, so
//! only code that looks at the address itself can tell. The *kernel's* return probe has neither
//! virtue, so it also breaks exceptions, fibers and backtraces in any code that runs meanwhile.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::exits::{Callee, Exits, exits, is_called};
use super::imports::{Import, Imports};
use super::{Obstacle, instructions, native};
use crate::{Binary, Pattern, search};

/// Functions that are looked at for one answer. The kernel follows only 64 calls in one another.
const MOST_FUNCTIONS: usize = 48;
/// They act for whichever file their return address lies in, keep that address, or unwind from it.
const RETURN_ADDRESS_USERS: [&str; 10] = [
    "dl*open",
    "dl*sym",
    "dl_iterate_phdr",
    "*setjmp",
    "*context",
    "*vfork",
    "backtrace",
    "*mcount",
    "__fentry__",
    "__cxa_*throw*",
];
/// They call no code of the program's, and never unwind.
const SELF_CONTAINED: [&str; 18] = [
    "mem*",
    "str*",
    "__mem*_chk",
    "__str*_chk",
    "bcmp",
    "__errno_location",
    "__stack_chk_fail",
    "clock_gettime",
    "gettimeofday",
    "sqrt*",
    "sin*",
    "cos*",
    "tan*",
    "atan*",
    "exp*",
    "log?",
    "log",
    "pow*",
];
/// With one of these, a program can unwind, change stacks, or run code that is not in its file.
const STACK_USERS: [&str; 10] = [
    "dl*open",
    "*context",
    "*longjmp*",
    "sigaltstack",
    "backtrace",
    "mprotect",
    "clone",
    "_Z*",
    "__cxa_*throw*",
    "pthread_cancel",
];

pub struct ReturnAnalysis<'a> {
    binary: &'a Binary,
    imports: &'a Imports,
    known: HashMap<u64, Result<Rc<Exits>, Obstacle>>,
    /// For each function of another library: whether it leaves its return address alone.
    foreign: Option<HashMap<String, bool>>,
    /// Whether other libraries are read for that.
    reads_libraries: bool,
    is_plain_c: OnceCell<bool>,
    return_address_users: Pattern,
    self_contained: Pattern,
}

impl<'a> ReturnAnalysis<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        Self {
            binary,
            imports: binary.imports(),
            known: HashMap::default(),
            foreign: None,
            reads_libraries: true,
            is_plain_c: OnceCell::new(),
            return_address_users: Pattern::new(RETURN_ADDRESS_USERS),
            self_contained: Pattern::new(SELF_CONTAINED),
        }
    }

    /// Of the function that `address` lies in.
    pub fn exits(&mut self, address: u64) -> Result<Rc<Exits>, Obstacle> {
        let found = self.known.entry(address);
        found.or_insert_with(|| exits(self.binary, self.imports, address).map(Rc::new)).clone()
    }

    /// The address of `callee` if it is in this file.
    pub fn address_of(&self, callee: &Callee) -> Option<u64> {
        match callee {
            Callee::Code(address) => Some(*address),
            Callee::Import(slot) if let Some(Import::Own(address)) = self.imports.0.get(slot) => {
                Some(*address)
            }
            _ => None,
        }
    }

    /// Whether neither `callee` nor any code that it jumps to looks at its return address.
    pub fn ignores_return_address(&mut self, callee: &Callee) -> bool {
        let mut waiting = vec![callee.clone()];
        let mut seen = HashSet::default();
        while let Some(callee) = waiting.pop() {
            let Some(address) = self.address_of(&callee) else {
                if self.import_ignores_return_address(&callee) {
                    continue;
                }
                return false;
            };
            if !seen.insert(address) {
                continue;
            }
            match self.exits(address) {
                Ok(exits) if !exits.may_use_return_address && seen.len() <= MOST_FUNCTIONS => {
                    waiting
                        .extend(exits.tail_calls.iter().map(|tail_call| tail_call.callee.clone()));
                }
                _ => return false,
            }
        }
        true
    }

    fn import(&self, callee: &Callee) -> Option<&Import> {
        if let Callee::Import(slot) = callee { self.imports.0.get(slot) } else { None }
    }

    fn import_ignores_return_address(&mut self, callee: &Callee) -> bool {
        match self.import(callee).cloned() {
            Some(Import::Indirect) => true,
            Some(Import::Runtime(name)) => !self.return_address_users.matches(&name),
            Some(Import::Foreign(name)) if self.reads_libraries => {
                let foreign =
                    self.foreign.get_or_insert_with(|| judge_libraries(self.binary, self.imports));
                foreign.get(&name) == Some(&true)
            }
            _ => false,
        }
    }

    /// The functions to which a tail call can be followed with a stub, by address.
    pub fn safe_targets(&mut self) -> Vec<u64> {
        let binary = self.binary;
        let mut starts: Vec<_> = binary.frames().extents().map(|extent| extent.start).collect();
        starts.dedup();
        starts.retain(|&start| {
            is_called(binary, start) && self.ignores_return_address(&Callee::Code(start))
        });
        starts
    }

    /// Whether the kernel's return probe is safe, and sure to fire, for a call of `callee`.
    pub fn suits_kernel_return_probe(&mut self, callee: &Callee) -> bool {
        self.is_self_contained(callee, &mut Vec::new(), &mut HashSet::default())
    }

    /// Whether the program is plain C, so that the kernel's return probe is safe for `callee`, though it
    /// may miss deep recursion.
    pub fn tolerates_kernel_return_probe(&mut self, callee: &Callee) -> bool {
        self.is_plain_c() && self.ignores_return_address(callee)
    }

    /// Whether direct calls may lead from the function back to itself.
    pub fn may_recurse(&mut self, address: u64) -> bool {
        const MOST_SEARCHED: usize = 1024;
        let mut waiting = vec![address];
        let mut seen = HashSet::default();
        while let Some(Ok(exits)) = waiting.pop().map(|function| self.exits(function)) {
            let callees =
                exits.calls.iter().chain(exits.tail_calls.iter().map(|jump| &jump.callee));
            waiting.extend(
                callees
                    .filter_map(|callee| self.address_of(callee))
                    .filter(|&callee| seen.insert(callee)),
            );
            if seen.contains(&address) || seen.len() > MOST_SEARCHED {
                return true;
            }
        }
        !waiting.is_empty()
    }

    /// Whether all code that a call can reach is known, has no recursion and leaves the stack alone.
    fn is_self_contained(
        &mut self,
        callee: &Callee,
        callers: &mut Vec<u64>,
        seen: &mut HashSet<u64>,
    ) -> bool {
        let Some(address) = self.address_of(callee) else {
            return match self.import(callee) {
                Some(Import::Indirect) => true,
                Some(Import::Runtime(name)) => self.self_contained.matches(name),
                _ => false,
            };
        };
        if !seen.insert(address) {
            return !callers.contains(&address);
        }
        let Ok(exits) = self.exits(address) else { return false };
        if exits.may_use_return_address || exits.makes_system_call || seen.len() > MOST_FUNCTIONS {
            return false;
        }
        callers.push(address);
        let mut callees =
            exits.calls.iter().chain(exits.tail_calls.iter().map(|jump| &jump.callee));
        let is_contained = callees.all(|callee| self.is_self_contained(callee, callers, seen));
        callers.pop();
        is_contained
    }

    /// Whether the file is a program that uses only the C library, and no means of walking or changing stacks.
    fn is_plain_c(&self) -> bool {
        *self.is_plain_c.get_or_init(|| {
            let binary = self.binary;
            let stack_users = Pattern::new(STACK_USERS);
            // Every program has these weak references, which nothing defines.
            let unused = Pattern::new(["__gmon_start__", "_ITM_*"]);
            let is_plain = |import: &Import| match import {
                Import::Runtime(name) => !stack_users.matches(name),
                Import::Foreign(name) => unused.matches(name),
                _ => true,
            };
            let mut code = binary.functions.iter().flat_map(|function| {
                instructions(
                    binary,
                    function.address..function.address.saturating_add(function.size),
                )
            });
            binary.interpreter().is_some()
                && !binary.is_stripped
                && !binary.is_go()
                && !binary.unwinds()
                && self.imports.0.values().all(is_plain)
                && !code.any(|instruction| native::switches_stack(binary, &instruction))
        })
    }
}

/// For each function that `binary` takes from a library: whether every definition of it leaves its
/// return address alone.
fn judge_libraries(binary: &Binary, imports: &Imports) -> HashMap<String, bool> {
    let foreign = imports.0.values().filter_map(|import| match import {
        Import::Foreign(name) => Some(name.as_str()),
        _ => None,
    });
    let wanted: HashSet<_> = foreign.collect();
    let mut verdicts = HashMap::default();
    for library in search::libraries(binary).iter().filter_map(|path| Binary::open(path).ok()) {
        let mut analysis =
            ReturnAnalysis { reads_libraries: false, ..ReturnAnalysis::new(&library) };
        for function in
            library.functions.iter().filter(|function| wanted.contains(&*function.symbol))
        {
            let is_safe = function.is_indirect
                || analysis.ignores_return_address(&Callee::Code(function.address));
            *verdicts.entry(function.symbol.clone()).or_insert(true) &= is_safe;
        }
    }
    verdicts
}
