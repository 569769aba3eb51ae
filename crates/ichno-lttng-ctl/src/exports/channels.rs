//! Channels and their contexts.

use std::ffi::c_int;

use super::command::Call;
use super::types::{self, Attributes, Channel, Domain, Handle, KERNEL, Text};
use crate::codes;

const BUFFERS_PER_PROCESS: c_int = 0;
const SPLICE: c_int = 0;
const MMAP: c_int = 1;

#[unsafe(no_mangle)]
extern "C" fn lttng_channel_set_default_attr(
    domain: Option<&Domain>,
    attributes: Option<&mut Attributes>,
) {
    let Some((domain, attributes)) = domain.zip(attributes) else { return };
    let is_kernel = domain.kind == KERNEL;
    attributes.overwrite = -1;
    attributes.subbuffer_bytes = match domain.buffers {
        _ if is_kernel => 1 << 20,
        BUFFERS_PER_PROCESS => 16 << 10,
        _ => 512 << 10,
    };
    attributes.subbuffers = 4;
    attributes.switch_timer = 0;
    attributes.read_timer = if is_kernel { 200_000 } else { 0 };
    attributes.output = if is_kernel { SPLICE } else { MMAP };
    attributes.file_bytes = 0;
    attributes.files = 0;
    attributes.blocking_timeout = 0;
}

#[unsafe(no_mangle)]
extern "C" fn lttng_channel_create<'a>(domain: Option<&Domain>) -> Option<&'a mut Channel> {
    domain?;
    let channel = types::allocate_one::<Channel>()?;
    lttng_channel_set_default_attr(domain, Some(&mut channel.attributes));
    Some(channel)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_channel_set_blocking_timeout(
    channel: Option<&mut Channel>,
    timeout_us: i64,
) -> c_int {
    let Some(channel) = channel.filter(|_| timeout_us >= -1) else { return -codes::INVALID };
    channel.attributes.blocking_timeout = timeout_us;
    0
}

#[unsafe(no_mangle)]
extern "C" fn lttng_channel_get_blocking_timeout(
    channel: Option<&Channel>,
    out: Option<&mut i64>,
) -> c_int {
    let Some((channel, out)) = channel.zip(out) else { return -codes::INVALID };
    *out = channel.attributes.blocking_timeout;
    0
}

#[unsafe(no_mangle)]
extern "C" fn lttng_enable_channel(handle: Option<&Handle>, channel: Option<&Channel>) -> c_int {
    let Some(Channel { name, attributes, .. }) = channel else { return -codes::INVALID };
    let given = |value: u64| Some(value).filter(|&value| value != 0 && value != u64::MAX);
    let timeout = match attributes.blocking_timeout {
        -1 => "inf".to_owned(),
        timeout => timeout.to_string(),
    };
    let name = Some(types::read(name)).filter(|name| !name.is_empty());
    Call::on(&["enable-channel"], handle)
        .number("subbuf-size", given(attributes.subbuffer_bytes))
        .number("num-subbuf", given(attributes.subbuffers))
        .number("tracefile-size", given(attributes.file_bytes))
        .number("tracefile-count", given(attributes.files))
        .option("blocking-timeout", Some(timeout))
        .operand(name.or(Some("channel0".as_ref())))
        .status()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_disable_channel(handle: Option<&Handle>, name: Text) -> c_int {
    Call::on(&["disable-channel"], handle).operand(name.get()).status()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_list_channels(
    handle: Option<&Handle>,
    out: Option<&mut *mut Channel>,
) -> c_int {
    types::list(
        Call::on(&["values", "channels"], handle).values(),
        out,
        |channel, [name, is_enabled]| {
            types::write(&mut channel.name, name);
            channel.is_enabled = types::number(is_enabled);
            lttng_channel_set_default_attr(
                handle.map(|handle| &handle.domain),
                Some(&mut channel.attributes),
            );
        },
    )
}

/// A context's structure begins with its kind.
#[unsafe(no_mangle)]
extern "C" fn lttng_add_context(
    handle: Option<&Handle>,
    kind: Option<&c_int>,
    _event: Text,
    channel: Text,
) -> c_int {
    let name = match kind {
        None => return -codes::INVALID,
        Some(0) => "pid".to_owned(),
        Some(2) => "procname".to_owned(),
        Some(5) => "vpid".to_owned(),
        Some(6) => "tid".to_owned(),
        Some(7) => "vtid".to_owned(),
        Some(20) => "callstack-kernel".to_owned(),
        Some(21) => "callstack-user".to_owned(),
        Some(other) => format!("number {other}"),
    };
    Call::on(&["add-context"], handle)
        .option("type", Some(name))
        .option("channel", channel.get())
        .status()
}
