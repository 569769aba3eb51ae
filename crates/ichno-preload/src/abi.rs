//! The structures that LTTng-UST's headers declare, as far as ichno uses them. Each begins with its
//! own size, and later minor versions only append members.

use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicI32, AtomicPtr};

/// The major versions of providers that these layouts serve. LTTng-UST 2.13 began version 3. Version
/// 4, which 2.16 has, adds the blob types and changes none of these structures.
pub const PROVIDER_MAJORS: RangeInclusive<u32> = 3..=4;

pub const TYPE_INTEGER: c_int = 0;
pub const TYPE_STRING: c_int = 1;
pub const TYPE_FLOAT: c_int = 2;
pub const TYPE_ENUM: c_int = 4;
pub const TYPE_ARRAY: c_int = 5;
pub const TYPE_SEQUENCE: c_int = 6;
pub const TYPE_FIXED_BLOB: c_int = 8;
pub const TYPE_VARIABLE_BLOB: c_int = 9;
pub const ENCODING_NONE: c_int = 0;
/// The option of an enumeration's entry whose value follows that of the entry before it.
pub const ENTRY_IS_AUTOMATIC: c_uint = 1;
pub const DEFAULT_LOG_LEVEL: c_int = 13;

/// Reads the one-bit C bit field that was declared at `index` in the byte `flags`.
pub fn bit(flags: u8, index: u32) -> bool {
    let shift = if cfg!(target_endian = "little") { index } else { 7 - index };
    flags >> shift & 1 != 0
}

/// Declares each structure, and lists its offsets for the test that checks them against the headers.
/// A member whose name begins with `_` is not checked by name.
macro_rules! structures {
    ($($name:ident = $c_name:literal { $($member:ident: $type:ty,)* })*) => {
        $(#[repr(C)] pub struct $name { $(pub $member: $type,)* })*

        #[cfg(test)]
        const LAYOUTS: &[(&str, usize, &[(&str, usize)])] =
            &[$(($c_name, size_of::<$name>(), &[$((stringify!($member), std::mem::offset_of!($name, $member)),)*]),)*];
    };
}

structures! {
    Tracepoint = "tracepoint" {
        struct_size: u32,
        provider_name: *const c_char,
        event_name: *const c_char,
        state: AtomicI32,
        probes: AtomicPtr<Probe>,
        tracepoint_provider_ref: *const c_int,
        signature: *const c_char,
    }
    Probe = "tracepoint_probe" {
        func: *const c_void,
        data: *const c_void,
    }
    Provider = "probe_desc" {
        struct_size: u32,
        provider_name: *const c_char,
        event_desc: *const *const EventDescription,
        nr_events: c_uint,
        major: u32,
        minor: u32,
    }
    EventDescription = "event_desc" {
        struct_size: u32,
        event_name: *const c_char,
        probe_desc: *const Provider,
        tp_class: *const TracepointClass,
        loglevel: *const *const c_int,
        model_emf_uri: *const *const c_char,
    }
    TracepointClass = "tracepoint_class" {
        struct_size: u32,
        fields: *const *const Field,
        nr_fields: usize,
        probe_callback: *const c_void,
        signature: *const c_char,
        probe_desc: *const Provider,
    }
    Field = "event_field" {
        struct_size: u32,
        name: *const c_char,
        r#type: *const c_int,
        _nowrite_nofilter: u8,
    }
    IntegerType = "type_integer" {
        parent: c_int,
        struct_size: u32,
        size: c_uint,
        alignment: u16,
        _signed_reversed: u8,
        base: c_uint,
    }
    FloatType = "type_float" {
        parent: c_int,
        struct_size: u32,
        exp_dig: c_uint,
        mant_dig: c_uint,
        alignment: u16,
        _reversed: u8,
    }
    EnumType = "type_enum" {
        parent: c_int,
        struct_size: u32,
        desc: *const EnumDescription,
        container_type: *const c_int,
    }
    ArrayType = "type_array" {
        parent: c_int,
        struct_size: u32,
        elem_type: *const c_int,
        length: c_uint,
        alignment: c_uint,
        encoding: c_int,
    }
    SequenceType = "type_sequence" {
        parent: c_int,
        struct_size: u32,
        length_name: *const c_char,
        elem_type: *const c_int,
        alignment: c_uint,
        encoding: c_int,
    }
    FixedBlobType = "type_fixed_length_blob" {
        parent: c_int,
        struct_size: u32,
        length: c_ulong,
        media_type: *const c_char,
    }
    EnumDescription = "enum_desc" {
        struct_size: u32,
        name: *const c_char,
        entries: *const *const EnumEntry,
        nr_entries: c_uint,
        probe_desc: *const Provider,
    }
    EnumValue = "enum_value" {
        value: u64,
        _signed: u8,
    }
    EnumEntry = "enum_entry" {
        struct_size: u32,
        start: EnumValue,
        end: EnumValue,
        string: *const c_char,
        options: c_uint,
    }
    Event = "event_common" {
        struct_size: u32,
        r#priv: usize,
        r#type: c_int,
        child: *const EventRecorder,
        enabled: c_int,
        eval_filter: c_int,
        run_filter: usize,
    }
    EventRecorder = "event_recorder" {
        struct_size: u32,
        parent: *const Event,
        r#priv: usize,
        chan: *const ChannelBuffer,
    }
    ChannelBuffer = "channel_buffer" {
        struct_size: u32,
        parent: &'static Channel,
        r#priv: usize,
        ops: &'static ChannelOperations,
    }
    Channel = "channel_common" {
        struct_size: u32,
        r#priv: usize,
        r#type: c_int,
        child: usize,
        enabled: c_int,
        session: &'static Session,
    }
    Session = "session" {
        struct_size: u32,
        r#priv: usize,
        active: c_int,
    }
    ChannelOperations = "channel_buffer_ops" {
        struct_size: u32,
        r#priv: usize,
        event_reserve: unsafe extern "C" fn(&mut WriteContext) -> c_int,
        event_commit: unsafe extern "C" fn(&mut WriteContext),
        event_write: unsafe extern "C" fn(&mut WriteContext, *const u8, usize, usize),
        event_strcpy: unsafe extern "C" fn(&mut WriteContext, *const c_char, usize),
        event_pstrcpy_pad: unsafe extern "C" fn(&mut WriteContext, *const c_char, usize),
    }
    WriteContext = "ring_buffer_ctx" {
        struct_size: u32,
        client_priv: *mut u8,
        data_size: usize,
        largest_align: c_int,
        probe_ctx: *const c_void,
        r#priv: *const c_void,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Bit fields have no offset in C, so the program sets each and looks at the byte.
    #[test]
    fn layouts_match_the_installed_headers() {
        let mut checks = Vec::new();
        for (name, size, members) in LAYOUTS {
            checks.push(format!("sizeof(struct lttng_ust_{name}) == {size}"));
            for (member, offset) in members.iter().filter(|(member, _)| !member.starts_with('_')) {
                let member = member.trim_start_matches("r#");
                checks.push(format!("offsetof(struct lttng_ust_{name}, {member}) == {offset}"));
            }
        }
        let bits = [
            ("event_field", "nowrite", std::mem::offset_of!(Field, _nowrite_nofilter), 0),
            ("type_integer", "signedness", std::mem::offset_of!(IntegerType, _signed_reversed), 0),
            (
                "type_integer",
                "reverse_byte_order",
                std::mem::offset_of!(IntegerType, _signed_reversed),
                1,
            ),
            ("type_float", "reverse_byte_order", std::mem::offset_of!(FloatType, _reversed), 0),
        ];
        for (name, member, offset, index) in bits {
            let byte = (0..8).map(|shift| 1_u8 << shift).find(|&byte| bit(byte, index)).unwrap();
            checks.push(format!(
                "((unsigned char *)&(struct lttng_ust_{name}){{.{member} = 1}})[{offset}] == {byte}"
            ));
        }
        let constants = [
            ("lttng_ust_type_integer", TYPE_INTEGER),
            ("lttng_ust_type_string", TYPE_STRING),
            ("lttng_ust_type_float", TYPE_FLOAT),
            ("lttng_ust_type_enum", TYPE_ENUM),
            ("lttng_ust_type_array", TYPE_ARRAY),
            ("lttng_ust_type_sequence", TYPE_SEQUENCE),
            ("lttng_ust_type_fixed_length_blob", TYPE_FIXED_BLOB),
            ("lttng_ust_type_variable_length_blob", TYPE_VARIABLE_BLOB),
            ("LTTNG_UST_PROVIDER_MAJOR_OLDEST_COMPATIBLE", *PROVIDER_MAJORS.start() as c_int),
            ("LTTNG_UST_TRACEPOINT_LOGLEVEL_DEBUG_LINE", DEFAULT_LOG_LEVEL),
            ("LTTNG_UST_ENUM_ENTRY_OPTION_IS_AUTO", ENTRY_IS_AUTOMATIC as c_int),
            ("LTTNG_UST_EVENT_TYPE_RECORDER", 0),
            ("lttng_ust_string_encoding_none", ENCODING_NONE),
        ];
        checks.extend(constants.map(|(name, value)| format!("{name} == {value}")));
        checks.push(format!("LTTNG_UST_PROVIDER_MAJOR <= {}", PROVIDER_MAJORS.end()));

        let folder = tempfile::tempdir().unwrap();
        let assertion = |check: &String| {
            // Older headers have no blobs. `CPATH` can name newer ones.
            let major = if check.contains("_blob") { 4 } else { 3 };
            format!("#if LTTNG_UST_PROVIDER_MAJOR >= {major}\nassert(({check}));\n#endif\n")
        };
        let asserts: String = checks.iter().map(assertion).collect();
        let includes = [
            "assert",
            "stddef",
            "lttng/tracepoint",
            "lttng/ust-events",
            "lttng/ust-ringbuffer-context",
        ];
        let includes = includes.map(|name| format!("#include <{name}.h>\n")).concat();
        std::fs::write(
            folder.path().join("check.c"),
            format!("{includes}int main(void) {{\n{asserts}}}"),
        )
        .unwrap();
        let mut shell = std::process::Command::new("sh");
        let output = shell
            .args(["-c", "cc check.c && ./a.out"])
            .current_dir(folder.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
