//! Functions, their inlined copies, and their lines.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use gimli::{AttributeValue, constants as dw};

use super::units::Role;
use super::{Die, Dwarf};
use crate::{Pattern, source_name};

/// A function's own code, or one place where it is inlined.
#[derive(Clone, Debug)]
pub struct Instance {
    pub(super) die: Die,
    /// The index of the function that it is inlined in at any depth, or else its own index.
    pub(super) outermost: usize,
    pub(super) ranges: Vec<Range<u64>>,
    pub entry: u64,
    pub is_inlined: bool,
}

#[derive(Default)]
pub(super) struct Instances {
    /// Each function is followed by what is inlined in it.
    pub all: Vec<Instance>,
    /// The code of the functions, by address.
    by_address: Vec<(Range<u64>, usize)>,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    address: u64,
    file: u64,
    line: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub file: String,
    pub number: u64,
}

impl Instance {
    pub(super) fn contains(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}

impl Dwarf {
    pub(super) fn instances(&self, unit: usize) -> &Instances {
        self.units.all[unit].instances.get_or_init(|| self.read_instances(unit).unwrap_or_default())
    }

    fn read_instances(&self, index: usize) -> Option<Instances> {
        // Clang may repeat functions in a skeleton, without their variables.
        if matches!(self.units.all[index].role, Role::Skeleton(_)) {
            return None;
        }
        let unit = self.unit(index)?;
        let mut entries = unit.entries();
        let mut found = Instances::default();
        let mut outermost = None;
        while let Ok(Some((_, entry))) = entries.next_dfs() {
            let is_inlined = entry.tag() == dw::DW_TAG_inlined_subroutine;
            if !is_inlined && entry.tag() != dw::DW_TAG_subprogram {
                continue;
            }
            let die = Die { unit: index, offset: entry.offset() };
            let ranges = self.ranges(die);
            let Some(first) = ranges.first().map(|range| range.start) else { continue };
            if !is_inlined {
                outermost = Some(found.all.len());
                found.by_address.extend(ranges.iter().map(|r| (r.clone(), found.all.len())));
            }
            let stated = self.own(die, dw::DW_AT_entry_pc);
            let entry = stated.and_then(|value| unit.attr_address(value).ok()?).unwrap_or(first);
            let instance = |outermost| Instance { die, outermost, ranges, entry, is_inlined };
            found.all.extend(outermost.map(instance));
        }
        found.by_address.sort_by_key(|(range, _)| range.start);
        Some(found)
    }

    /// The function whose own code holds `address`.
    pub fn function_at(&self, address: u64) -> Option<&Instance> {
        let Instances { all, by_address } = self.instances(self.unit_at(address)?);
        let before = &by_address[..by_address.partition_point(|(range, _)| range.start <= address)];
        before.last().filter(|(range, _)| range.contains(&address)).map(|&(_, index)| &all[index])
    }

    /// Where the functions that match are inlined, with their names. This reads every unit.
    pub fn inlined(&self, pattern: &Pattern) -> Vec<(&Instance, String)> {
        let all = (0..self.units.all.len()).flat_map(|unit| &self.instances(unit).all);
        let named = all.filter_map(|instance| Some((instance, self.inlined_name(instance)?)));
        named
            .filter(|(instance, name)| pattern.matches(name) && !self.is_own_part(instance))
            .collect()
    }

    /// The functions that are inlined at `address`, the outermost first.
    pub fn inlined_at(&self, address: u64) -> Vec<String> {
        let Some(function) = self.function_at(address) else { return Vec::new() };
        let inside = self.instances(function.die.unit).all[function.outermost..].iter();
        let inside = inside.take_while(|instance| instance.outermost == function.outermost);
        let here =
            inside.filter(|instance| instance.contains(address) && !self.is_own_part(instance));
        here.filter_map(|instance| self.inlined_name(instance)).collect()
    }

    /// `None` for a function's own code.
    fn inlined_name(&self, instance: &Instance) -> Option<String> {
        if !instance.is_inlined {
            return None;
        }
        let symbol = self.linkage_name(instance.die);
        let mangled = symbol.filter(|symbol| symbol.starts_with("_Z") || symbol.starts_with("_R"));
        mangled.map(|symbol| source_name(&symbol)).or_else(|| self.name(instance.die))
    }

    /// A function's split-off part is described as that function, inlined in itself.
    fn is_own_part(&self, instance: &Instance) -> bool {
        let outer = &self.instances(instance.die.unit).all[instance.outermost];
        outer.entry == instance.entry && self.declared(outer) == self.declared(instance)
    }

    /// The line at which the function is declared.
    pub fn declared(&self, instance: &Instance) -> Option<Line> {
        let (die, AttributeValue::FileIndex(file)) =
            self.attribute(instance.die, dw::DW_AT_decl_file)?
        else {
            return None;
        };
        let number = self.number(instance.die, dw::DW_AT_decl_line)?;
        Some(Line { file: self.file_name(die.unit, file)?, number })
    }

    fn file_name(&self, index: usize, file: u64) -> Option<String> {
        let index = self.line_unit(index);
        let unit = self.unit(index)?;
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(file)?;
        let root = self.own(self.root(index), dw::DW_AT_comp_dir);
        let parts = [root, file.directory(header), Some(file.path_name())].into_iter().flatten();
        let path: PathBuf = parts.filter_map(|part| self.text(index, part)).collect();
        Some(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
    }

    /// The rows at which statements begin, in address order.
    fn rows(&self, index: usize) -> &[Row] {
        let index = self.line_unit(index);
        self.units.all[index].lines.get_or_init(|| {
            let program = self.unit(index).and_then(|unit| unit.line_program.clone());
            let mut rows = program.map(|program| program.rows());
            let mut all = Vec::new();
            while let Some(Ok(Some((_, row)))) = rows.as_mut().map(|rows| rows.next_row()) {
                if let Some(line) = row.line().filter(|_| row.is_stmt() && !row.end_sequence()) {
                    all.push(Row {
                        address: row.address(),
                        file: row.file_index(),
                        line: line.get(),
                    });
                }
            }
            all.sort_by_key(|row| row.address);
            all
        })
    }

    /// The line of the code at `address`.
    pub fn line_at(&self, address: u64) -> Option<Line> {
        let unit = self.unit_at(address)?;
        let rows = self.rows(unit);
        let row = rows[..rows.partition_point(|row| row.address <= address)].last()?;
        Some(Line { file: self.file_name(unit, row.file)?, number: row.line })
    }

    /// The symbol of its function, where that has a mangled one.
    pub fn symbol(&self, instance: &Instance) -> Option<String> {
        self.linkage_name(instance.die)
    }

    /// The instance's labels that still have code, each with its address.
    pub fn labels(&self, instance: &Instance) -> Vec<(String, u64)> {
        let mut labels = Vec::new();
        let mut waiting = self.children(instance.die);
        while let Some(die) = waiting.pop() {
            let address =
                || self.unit(die.unit)?.attr_address(self.own(die, dw::DW_AT_low_pc)?).ok()?;
            match self.tag(die) {
                dw::DW_TAG_label => labels.extend(self.name(die).zip(address())),
                dw::DW_TAG_lexical_block => waiting.extend(self.children(die)),
                _ => {}
            }
        }
        labels
    }

    /// Each of the instance's own lines, with the address at which it is first met.
    pub fn lines(&self, instance: &Instance) -> Vec<(Line, u64)> {
        let Some(own) = self.declared(instance) else { return Vec::new() };
        let unit = instance.die.unit;
        let rows = self.rows(unit);
        let others = self.instances(unit).all[instance.outermost..].iter();
        let others = others.take_while(|other| other.outermost == instance.outermost);
        // The lines of a function that is defined further down are not its own.
        let later: Vec<_> = others
            .filter(|other| other.die.offset > instance.die.offset)
            .filter_map(|other| Some((other, self.declared(other)?)))
            .filter(|(_, line)| line.file == own.file && line.number > own.number)
            .collect();
        let mut firsts = BTreeMap::new();
        let mut files = BTreeMap::new();
        for range in &instance.ranges {
            let from = rows.partition_point(|row| row.address < range.start);
            for row in rows[from..].iter().take_while(|row| row.address < range.end) {
                let is_same = || self.file_name(unit, row.file).as_ref() == Some(&own.file);
                let is_later = |(other, line): &(&Instance, Line)| {
                    line.number <= row.line && other.contains(row.address)
                };
                if row.line >= own.number
                    && *files.entry(row.file).or_insert_with(is_same)
                    && !later.iter().any(is_later)
                {
                    firsts.entry(row.line).or_insert(row.address);
                }
            }
        }
        firsts.into_iter().map(|(number, at)| (Line { number, ..own.clone() }, at)).collect()
    }
}
