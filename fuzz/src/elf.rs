//! Any bytes as a program's file, of which everything that a probe needs is then asked.

use std::path::Path;
use std::process::Command;

use ichno_capture::{LocationExpression, Outline};
use ichno_symbols::code::{self, ReturnAnalysis, Survey};
use ichno_symbols::dwarf::{Object, Scope};
use ichno_symbols::unwind::{Registers, STACK_POINTER, Table};
use ichno_symbols::{Binary, Pattern, function_values, link_module};

/// A damaged table can name any number of functions and members, and a few show as much.
const FEW: usize = 12;
/// ELF's `e_type`, and its value in a kernel module.
const TYPE_OFFSET: usize = 16;
const RELOCATABLE: u8 = 1;

pub fn run(input: &[u8]) {
    examine(input);
    let loaded_at = |section: &str| (section == ".text").then_some(0xffff_ffff_c000_0000);
    if input.get(TYPE_OFFSET) == Some(&RELOCATABLE)
        && let Some(linked) = link_module(input, &loaded_at)
    {
        examine(&linked);
    }
}

fn examine(input: &[u8]) {
    let mut table = Table::parse(input);
    let Ok(binary) = Binary::parse_alone(Path::new("/fuzzed"), input.to_vec()) else { return };
    let _ = (binary.needed_libraries(), binary.is_static(), binary.unwinds(), binary.build_id());
    let _ = (binary.linkage_entries(), binary.read_only_code(), binary.symbol("total"));
    let _ = (Survey::new(&binary), binary.throws_at_faults());
    for mark in binary.marks().iter().take(FEW) {
        let _ = (binary.mark_argument(mark, 1), binary.mark_argument(mark, 2));
    }
    let mut returns = ReturnAnalysis::new(&binary);
    for (function, _) in binary.find(&Pattern::new(["*"])).iter().take(FEW) {
        let address = function.address;
        let _ = (returns.exits(address), binary.callees(address), code::hazard(&binary, address));
        let _ = (code::probeable_place(&binary, address), function_values(&binary, address, "*"));
        if let Some(table) = &mut table {
            let mut registers = Registers::default();
            registers[STACK_POINTER] = 0x7000;
            table.step(address.wrapping_add(4), &mut registers, &|address| Some(address));
        }
        ask_debug_information(&binary, address);
    }
}

fn ask_debug_information(binary: &Binary, address: u64) {
    let Some(dwarf) = binary.dwarf() else { return };
    let _ =
        (dwarf.line_at(address), dwarf.inlined_at(address), dwarf.inlined(&Pattern::new(["*"])));
    let mut places = vec![address];
    if let Some(function) = dwarf.function_at(address) {
        let _ = (dwarf.declared(function), dwarf.labels(function), dwarf.symbol(function));
        places.extend(dwarf.lines(function).iter().take(FEW).map(|(_, address)| address));
    }
    for scope in places.into_iter().flat_map(|place| Scope::new(binary, place, None)) {
        let variables = scope.variables.iter().chain(&scope.results).take(FEW);
        let own = variables.inspect(|variable| drop(scope.type_name(variable)));
        let others =
            [scope.global("total", None), scope.cast(LocationExpression::Register(0), "item")];
        for object in own.map(|variable| scope.object(variable)).chain(others.into_iter().flatten())
        {
            look_inside(&scope, object, 2);
        }
    }
}

fn look_inside(scope: &Scope<'_>, object: Object, depth: usize) {
    let _ = (scope.value(&object), scope.element(object.clone(), LocationExpression::Constant(1)));
    if let (Outline::Record { members, .. }, 1..) = (scope.outline(&object), depth) {
        for member in members.iter().take(FEW).flat_map(|name| scope.member(object.clone(), name)) {
            look_inside(scope, member, depth - 1);
        }
    }
}

/// One small library, as the C compiler builds it with several options.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let file = folder.path().join("seed");
    let build = |options: [&str; 2]| {
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro"]);
        compiler.args(options).arg(crate::project("fuzz/src/seed.c")).arg("-o").arg(&file);
        assert!(compiler.status().expect("there is a C compiler").success());
        std::fs::read(&file).expect("it was just built")
    };
    [
        ["-O0", "-gdwarf-5"],
        ["-O2", "-gdwarf-5"],
        ["-O2", "-gdwarf-4"],
        ["-O1", "-gdwarf-2"],
        ["-O2", "-s"],
        ["-c", "-g"],
    ]
    .map(build)
    .into()
}
