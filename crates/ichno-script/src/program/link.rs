//! Adds to a script what it needs of the tapsets: aliases, functions, globals and their probes.

use foldhash::HashSet;

use super::aliases::{Expander, Expansion, Leaf};
use super::rewrite;
use super::tapsets::Tapsets;
use crate::diagnostic::Result;
use crate::syntax::expression::{Expression, Form};
use crate::syntax::script::{Probe, Script};

/// A name that a body uses.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Use {
    /// With its number of arguments, and whether an embedded tapset calls it.
    Function(String, usize, bool),
    Variable(String),
}

pub(super) struct Linker<'a, 'b> {
    script: &'a mut Script,
    tapsets: &'a mut Tapsets<'b>,
    known: HashSet<Use>,
    families: HashSet<String>,
    leaves: Vec<Leaf>,
    /// Those that are not yet expanded.
    probes: Vec<Probe>,
}

fn uses(tree: &Expression, parameters: &[&str], found: &mut Vec<Use>) {
    let mut own: HashSet<&str> = parameters.iter().copied().collect();
    tree.visit(&mut |part| match &part.form {
        Form::Call(name) => {
            found.push(Use::Function(name.clone(), part.parts.len(), part.span.is_embedded()))
        }
        Form::Assign(None)
            if let Form::Name(name) = &part.parts[0].form
                && !part.span.is_embedded() =>
        {
            own.insert(name);
        }
        Form::Name(name) | Form::In(name) if !name.starts_with('$') && own.insert(name) => {
            found.push(Use::Variable(name.clone()));
        }
        _ => {}
    });
}

pub(super) fn link(
    script: &mut Script,
    tapsets: &mut Tapsets<'_>,
) -> Result<(Vec<Leaf>, Expansion)> {
    let functions = script
        .functions
        .iter()
        .map(|own| Use::Function(own.name.clone(), own.parameters.len(), false));
    let globals = script.globals.iter().map(|global| Use::Variable(global.name.clone()));
    let known = functions.chain(globals).collect();
    let probes = std::mem::take(&mut script.probes);
    let mut linker =
        Linker { script, tapsets, known, families: HashSet::default(), leaves: Vec::new(), probes };
    let mut lists = Vec::new();
    let mut linked = (0, 0);
    while !linker.probes.is_empty() {
        let probes = std::mem::take(&mut linker.probes);
        linker.add_aliases(&probes)?;
        let mut expander = Expander::new(linker.script);
        for probe in &probes {
            lists.push((expander.expand(probe, &mut linker.leaves)?, false, false));
        }
        linker.add_used(&mut linked)?;
        linker.follow_target()?;
    }
    Ok((linker.leaves, Expansion::List(lists)))
}

impl Linker<'_, '_> {
    fn add_aliases(&mut self, probes: &[Probe]) -> Result<()> {
        let own = Expander::new(self.script);
        let points = probes.iter().flat_map(|probe| &probe.points);
        let points = points.chain(self.script.aliases.iter().flat_map(|alias| &alias.points));
        let unknown = points.filter(|written| own.matches(&written.point).is_empty());
        let mut wanted: Vec<_> =
            unknown.map(|written| rewrite::family(&written.point).to_owned()).collect();
        while let Some(family) = wanted.pop() {
            if !self.families.insert(family.clone()) {
                continue;
            }
            let own = self.script.aliases.iter().flat_map(|alias| &alias.names);
            let own: HashSet<_> = own.map(ToString::to_string).collect();
            for mut alias in self.tapsets.take_aliases(&family, &mut self.probes)? {
                alias.names.retain(|name| !own.contains(&name.to_string()));
                wanted.extend(
                    alias.points.iter().map(|written| rewrite::family(&written.point).to_owned()),
                );
                self.script.aliases.push(alias);
            }
        }
        Ok(())
    }

    /// `linked` counts the leaves and the functions whose needs have been met.
    fn add_used(&mut self, linked: &mut (usize, usize)) -> Result<()> {
        loop {
            let mut found = Vec::new();
            for leaf in &self.leaves[linked.0..] {
                uses(&leaf.body, &[], &mut found);
            }
            for function in &self.script.functions[linked.1..] {
                let parameters: Vec<_> =
                    function.parameters.iter().map(|parameter| &*parameter.0).collect();
                uses(&function.body, &parameters, &mut found);
            }
            *linked = (self.leaves.len(), self.script.functions.len());
            found.retain(|used| self.known.insert(used.clone()));
            if found.is_empty() {
                return Ok(());
            }
            for used in found {
                match used {
                    Use::Function(name, count, is_embedded) => {
                        let taken = self.tapsets.take_functions(
                            &name,
                            count,
                            is_embedded,
                            &mut self.probes,
                        )?;
                        self.script.functions.extend(taken);
                    }
                    Use::Variable(name) => self
                        .script
                        .globals
                        .extend(self.tapsets.take_global(&name, &mut self.probes)?),
                }
            }
        }
    }

    /// Where probes see the whole machine, only the kernel can tell which processes are the target's.
    fn follow_target(&mut self) -> Result<()> {
        let asks =
            [false, true].map(|is_embedded| Use::Function("target_set_pid".into(), 1, is_embedded));
        if asks.iter().any(|used| self.known.contains(used))
            && self.leaves.iter().any(|leaf| leaf.point.is_in_kernel())
        {
            self.tapsets.take_probes("target_set.stp", &mut self.probes)?;
        }
        Ok(())
    }
}
