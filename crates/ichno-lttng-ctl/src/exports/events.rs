//! Event rules, and the lists of what can be enabled.

use std::ffi::{OsString, c_int};

use super::command::Call;
use super::types::{self, Event, Handle, Text, number};
use crate::codes;

const ALL: c_int = -1;
const TRACEPOINT: c_int = 0;
const SYSCALL: c_int = 5;
const UP_TO_LEVEL: c_int = 1;
const ONE_LEVEL: c_int = 2;

#[unsafe(no_mangle)]
extern "C" fn lttng_event_create<'a>() -> Option<&'a mut Event> {
    types::allocate_one()
}

fn about(subcommand: &str, handle: Option<&Handle>, event: Option<&Event>, channel: Text) -> Call {
    let call = Call::on(&[subcommand], handle).option("channel", channel.get());
    let Some(event) = event else { return call.refused(codes::INVALID) };
    let name = types::read(&event.name);
    let call = if name.is_empty() { call.flag("all", true) } else { call.operand(Some(name)) };
    match event.kind {
        ALL => call,
        TRACEPOINT => call.flag("tracepoint", true),
        SYSCALL => call.flag("syscall", true),
        _ => call.refused(codes::NOT_SUPPORTED),
    }
}

fn enable(handle: Option<&Handle>, event: Option<&Event>, channel: Text) -> Call {
    let level = |kind| event.filter(|event| event.level_kind == kind).map(|event| event.level);
    about("enable-event", handle, event, channel)
        .number("loglevel", level(UP_TO_LEVEL))
        .number("loglevel-only", level(ONE_LEVEL))
}

#[unsafe(no_mangle)]
extern "C" fn lttng_enable_event(
    handle: Option<&Handle>,
    event: Option<&Event>,
    channel: Text,
) -> c_int {
    enable(handle, event, channel).status()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_enable_event_with_filter(
    handle: Option<&Handle>,
    event: Option<&Event>,
    channel: Text,
    filter: Text,
) -> c_int {
    enable(handle, event, channel).option("filter", filter.get()).status()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lttng_enable_event_with_exclusions(
    handle: Option<&Handle>,
    event: Option<&Event>,
    channel: Text,
    filter: Text,
    count: c_int,
    exclusions: *const Text,
) -> c_int {
    let mut call = enable(handle, event, channel).option("filter", filter.get());
    for index in 0..if exclusions.is_null() { 0 } else { count } {
        // SAFETY: the caller's array has that many strings.
        call = call.option("exclude", unsafe { *exclusions.add(index as usize) }.get());
    }
    call.status()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_disable_event(handle: Option<&Handle>, name: Text, channel: Text) -> c_int {
    let call = Call::on(&["disable-event"], handle).option("channel", channel.get());
    if name.get().is_some() { call.operand(name.get()) } else { call.flag("all", true) }.status()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_disable_event_ext(
    handle: Option<&Handle>,
    event: Option<&Event>,
    channel: Text,
    _filter: Text,
) -> c_int {
    about("disable-event", handle, event, channel).status()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_list_events(
    handle: Option<&Handle>,
    channel: Text,
    out: Option<&mut *mut Event>,
) -> c_int {
    let values = Call::on(&["values", "rules"], handle).option("channel", channel.get()).values();
    types::list(values, out, |event, [name, is_syscall, is_enabled, least, most]| {
        types::write(&mut event.name, name);
        event.kind = if is_syscall == "1" { SYSCALL } else { TRACEPOINT };
        event.is_enabled = number(is_enabled);
        (event.level_kind, event.level) = match [least, most].map(|level| number::<u8>(level)) {
            [_, u8::MAX] => (0, -1),
            [0, most] => (UP_TO_LEVEL, most.into()),
            [_, only] => (ONE_LEVEL, only.into()),
        };
    })
}

fn available(call: Call, kind: c_int, out: Option<&mut *mut Event>) -> c_int {
    types::list(call.values(), out, |event, [name, pid]: &[OsString; 2]| {
        types::write(&mut event.name, name);
        event.kind = kind;
        event.pid = number(pid);
        event.is_enabled = -1;
    })
}

#[unsafe(no_mangle)]
extern "C" fn lttng_list_tracepoints(
    handle: Option<&Handle>,
    out: Option<&mut *mut Event>,
) -> c_int {
    available(Call::on(&["values", "tracepoints"], handle), TRACEPOINT, out)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_list_syscalls(out: Option<&mut *mut Event>) -> c_int {
    available(Call::new(&["values", "syscalls"]), SYSCALL, out)
}
