//! Names for the addresses in `cyg_profile`'s events.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use ichno_ctf::decode::View;
use ichno_ctf::model::Scope;
use ichno_stream::{Batch, Decoders, Item, Notes, Place, Reader, map_batches};
use ichno_symbols::{Binary, source_name};

use crate::circumstances::number;
use crate::error::Error;
use crate::meaning::{Meaning, Naming, Role};
use crate::record::Ids;

const PAGE: u64 = 4096;

/// Stands for the process or, where only threads are named, the thread.
#[inline]
pub(crate) fn address_space(meaning: &Meaning, ids: Ids) -> u64 {
    u64::from(meaning.run) << 32 | u64::from(ids.pid.or(ids.tid).unwrap_or(meaning.trace))
}

#[derive(Default)]
struct Found {
    calls: HashSet<(u64, u64)>,
    /// Where LTTng says that a file was loaded.
    loads: Vec<(PathBuf, u64)>,
}

pub(crate) fn name(
    reader: &Reader,
    meanings: &[Meaning],
    binaries: &[PathBuf],
    notes: Notes<'_>,
) -> Result<HashMap<(u64, u64), String>, Error> {
    let mut names = HashMap::default();
    if binaries.is_empty() {
        return Ok(names);
    }
    let binaries =
        binaries.iter().map(|path| Binary::open(path).map_err(|error| Error::Binary(error.into())));
    let binaries = binaries.collect::<Result<Vec<_>, _>>()?;
    let Found { calls, loads } = gather(reader, meanings);
    let mut processes = BTreeMap::<u64, BTreeSet<u64>>::new();
    for (process, address) in calls {
        processes.entry(process).or_default().insert(address);
    }

    for binary in &binaries {
        let same_file = loads.iter().filter(|(path, _)| is_file(path, binary));
        let known: BTreeSet<_> =
            if binary.is_relocatable { same_file.map(|load| load.1).collect() } else { [0].into() };
        let before = names.len();
        let path = binary.path.display();
        // Threads share a base, so one that called too little takes another's.
        let inferred =
            || processes.values().filter_map(|addresses| infer_base(binary, addresses)).collect();
        let bases = if known.is_empty() { inferred() } else { known.clone() };
        for (&process, addresses) in &processes {
            let base =
                bases.iter().copied().max_by_key(|&base| starts(binary, base, addresses).count());
            for (address, symbol) in
                base.into_iter().flat_map(|base| starts(binary, base, addresses))
            {
                names.entry((process, address)).or_insert_with(|| source_name(symbol));
            }
        }
        if names.len() == before {
            notes(Item::warning(format!(
                "no address in the trace is known to be a function of {path}\n  \
                 is it stripped, or another build?"
            )));
        } else if known.is_empty() {
            notes(Item::warning(format!(
                "the trace does not say where {path} was loaded\n  \
                 names are from the one place at which its functions fit the addresses"
            )));
        }
    }
    Ok(names)
}

fn is_file(loaded: &Path, binary: &Binary) -> bool {
    let real = binary.path.canonicalize().unwrap_or_default();
    [&binary.path, &real].iter().any(|path| path.file_name() == loaded.file_name())
}

/// Those of `addresses` at which a function starts, with its symbol.
fn starts<'a>(
    binary: &'a Binary,
    base: u64,
    addresses: &'a BTreeSet<u64>,
) -> impl Iterator<Item = (u64, &'a str)> {
    let end = binary.functions.last().map_or(0, |last| last.address);
    addresses.range(base..=base.saturating_add(end)).filter_map(move |&address| {
        let function =
            binary.function_at(address - base).filter(|f| f.address == address - base)?;
        Some((address, &*function.symbol))
    })
}

/// The page at which the most addresses start functions, if that is two or more and no other ties.
fn infer_base(binary: &Binary, addresses: &BTreeSet<u64>) -> Option<u64> {
    let mut by_offset = HashMap::<u64, BTreeSet<u64>>::default();
    for f in binary.functions.iter() {
        by_offset.entry(f.address % PAGE).or_default().insert(f.address);
    }
    let mut votes = HashMap::<u64, usize>::default();
    for address in addresses.iter().step_by(addresses.len().div_ceil(256).max(1)) {
        let candidates = by_offset.get(&(address % PAGE)).into_iter().flatten();
        for base in candidates.filter_map(|start| address.checked_sub(*start)) {
            *votes.entry(base).or_default() += 1;
        }
    }
    let (&base, &most) = votes.iter().max_by_key(|(_, count)| **count)?;
    let end = base.saturating_add(binary.functions.last()?.address);
    let all_fit = starts(binary, base, addresses).count() == addresses.range(base..=end).count();
    (most >= 2 && all_fit && votes.values().filter(|&&count| count == most).count() == 1)
        .then_some(base)
}

fn gather(reader: &Reader, meanings: &[Meaning]) -> Found {
    let load = |(trace, class): (&std::sync::Arc<_>, _)| {
        Some([Place::find(trace, class, "baddr")?.0, Place::find(trace, class, "path")?.0])
    };
    let loads: Vec<_> = reader.catalog().classes().map(load).collect();
    let address = |n: usize| match meanings[n].role {
        Role::Call { naming: Naming::Address(place), .. } => Some(place),
        _ => None,
    };
    let mut all = Found::default();
    let new_worker = || {
        let mut decoders = Decoders::default();
        let loads = &loads;
        move |batch: Batch, found: &mut Found| {
            decoders.each(
                &batch,
                |_| Scope::Payload,
                |event| {
                    let class = event.class_number();
                    if let Some(address) = number(event, address(class)) {
                        let meaning = &meanings[class];
                        let id = |place| number(event, place).map(|id| id as u32);
                        let ids = Ids { tid: id(meaning.who.tid), pid: id(meaning.who.pid) };
                        found.calls.insert((address_space(meaning, ids), address));
                    }
                    if let Some([base, path]) = loads[class]
                        && let View::Text(path) = event.get(path).view()
                        && let Some(base) = event.get(base).word()
                    {
                        found.loads.push((OsStr::from_bytes(&path).into(), base));
                    }
                },
            );
        }
    };
    let reader = reader.unselected().0.narrowed(|n| address(n).is_some() || loads[n].is_some());
    let Ok(()) =
        map_batches::<_, std::convert::Infallible, _>(&reader, new_worker, |found: &mut Found| {
            all.calls.extend(found.calls.drain());
            all.loads.append(&mut found.loads);
            Ok(())
        });
    all
}
