//! The headers and contexts of the traces that ichno writes: as classes, and as bytes.
//! `docs/formats.md` describes them.

use ichno_capture::Thread;
use ichno_ctf::PACKET_MAGIC;
use ichno_ctf::model::*;
use smallvec::SmallVec;

use crate::clock::epoch_offset_ns;

/// Raised whenever a reader would need to know; it is in the trace's environment.
const FORMAT_VERSION: i128 = 2;
/// The most that a packet's header and context take.
pub(super) const HEAD_BYTES: usize = 108;
/// Values of an event header's first byte that are no id: a 16-bit id follows, then a 32-bit or a
/// 64-bit timestamp.
const WIDE_ID: u8 = 254;
const FULL_TIME: u8 = 255;

pub(super) const NATIVE: ByteOrder =
    if cfg!(target_endian = "big") { ByteOrder::Big } else { ByteOrder::Little };

/// What can be added to every event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Context {
    Vpid,
    Vtid,
    Procname,
    CpuId,
}

/// What the packets and events of programs carry, besides the events' fields.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Of each event.
    pub contexts: Vec<Context>,
    pub has_cpu_in_packets: bool,
}

impl Layout {
    /// Adds what the tools for LTTng's traces look for, where they look for it.
    pub fn like_lttng(mut self) -> Self {
        for context in [Context::Vpid, Context::Vtid, Context::Procname] {
            if !self.contexts.contains(&context) {
                self.contexts.push(context);
            }
        }
        Self { has_cpu_in_packets: true, ..self }
    }
}

/// Whose events a packet holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    /// All zeros stands for threads that are not told apart.
    Thread(Thread),
    /// In LTTng's layout, where a packet is also of one CPU.
    ThreadOnCpu(Thread, u32),
    /// In the kernel's trace, with the id of the stream's class.
    Cpu { cpu: u32, class: u32 },
}

impl Default for Owner {
    fn default() -> Self {
        Self::Thread(Thread::default())
    }
}

impl Owner {
    pub fn head_bytes(self) -> usize {
        match self {
            Self::Thread(_) => 104,
            Self::ThreadOnCpu(..) => HEAD_BYTES,
            Self::Cpu { .. } => 84,
        }
    }

    /// The one of its kind that stands for all who are not told apart.
    pub fn anonymous(self) -> Self {
        match self {
            Self::Thread(_) => Self::default(),
            Self::ThreadOnCpu(..) => Self::ThreadOnCpu(Thread::default(), 0),
            Self::Cpu { class, .. } => Self::Cpu { cpu: 0, class },
        }
    }

    /// The same on any CPU.
    pub fn without_cpu(self) -> Self {
        if let Self::ThreadOnCpu(thread, _) = self { Self::ThreadOnCpu(thread, 0) } else { self }
    }

    pub fn stream_class(self) -> u32 {
        if let Self::Cpu { class, .. } = self { class } else { 0 }
    }
}

/// A packet's header and context.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Head {
    pub uuid: Uuid,
    pub stream: u64,
    pub begin: u64,
    pub end: u64,
    pub content_bytes: u64,
    pub bytes: u64,
    pub sequence: u64,
    pub discarded: u64,
    pub owner: Owner,
}

impl Head {
    pub fn to_bytes(self) -> SmallVec<[u8; HEAD_BYTES]> {
        let Self { stream, begin, end, content_bytes, bytes, sequence, discarded, owner, .. } =
            self;
        let words = [stream, begin, end, 8 * content_bytes, 8 * bytes, sequence, discarded]
            .map(u64::to_ne_bytes);
        let mut head = [0; HEAD_BYTES];
        head[..4].copy_from_slice(&PACKET_MAGIC.to_ne_bytes());
        head[4..20].copy_from_slice(self.uuid.as_bytes());
        head[20..24].copy_from_slice(&owner.stream_class().to_ne_bytes());
        head[24..80].copy_from_slice(words.as_flattened());
        match owner {
            Owner::Thread(Thread { pid, tid, name })
            | Owner::ThreadOnCpu(Thread { pid, tid, name }, _) => {
                head[80..88].copy_from_slice([pid, tid].map(u32::to_ne_bytes).as_flattened());
                head[88..104].copy_from_slice(&name);
            }
            Owner::Cpu { cpu, .. } => head[80..84].copy_from_slice(&cpu.to_ne_bytes()),
        }
        if let Owner::ThreadOnCpu(_, cpu) = owner {
            head[104..].copy_from_slice(&cpu.to_ne_bytes());
        }
        SmallVec::from_buf_and_len(head, owner.head_bytes())
    }
}

/// Appends an event header. The short timestamp is used only where it cannot be ambiguous.
#[inline(always)]
pub(super) fn event_header(out: &mut Vec<u8>, id: u16, time: u64, previous: u64) {
    if let Some(header) = short_header(id, time, previous) {
        return out.extend_from_slice(&header);
    }
    let is_near = time - previous <= u32::MAX.into();
    out.push(if is_near { WIDE_ID } else { FULL_TIME });
    out.extend(id.to_ne_bytes());
    if is_near { out.extend((time as u32).to_ne_bytes()) } else { out.extend(time.to_ne_bytes()) }
}

/// The header of nearly every event.
#[inline(always)]
pub(super) fn short_header(id: u16, time: u64, previous: u64) -> Option<[u8; 5]> {
    let [a, b, c, d] = (time as u32).to_ne_bytes();
    (time - previous <= u32::MAX.into() && id < WIDE_ID.into()).then_some([id as u8, a, b, c, d])
}

/// The common context of `owner`'s events, and where the CPU goes in it.
pub(super) fn context_bytes(contexts: &[Context], owner: &Thread) -> (Vec<u8>, Option<usize>) {
    let mut bytes = Vec::new();
    let mut cpu_at = None;
    for context in contexts {
        match context {
            Context::Vpid => bytes.extend(owner.pid.to_ne_bytes()),
            Context::Vtid => bytes.extend(owner.tid.to_ne_bytes()),
            Context::Procname => bytes.extend(owner.name),
            Context::CpuId => {
                cpu_at = Some(bytes.len());
                bytes.extend([0; 4]);
            }
        }
    }
    (bytes, cpu_at)
}

fn integer(name: &str, bits: u32, signed: bool, role: Option<Role>) -> Member {
    let class = IntegerClass::new(Some(FixedLength::new(bits, NATIVE, 8)), signed);
    Member::new(
        name,
        FieldClass::Integer(IntegerClass { roles: role.into_iter().collect(), ..class }),
    )
}

fn role(scope: Scope, role: Role, bits: u32) -> Member {
    integer(role.tsdl_name(scope).expect("the scope has this role"), bits, false, Some(role))
}

pub(super) fn context(context: Context) -> Member {
    let text = FieldClass::String { length: Some(Length::Static(16)), encoding: Encoding::Utf8 };
    match context {
        Context::Vpid => integer("vpid", 32, true, None),
        Context::Vtid => integer("vtid", 32, true, None),
        Context::Procname => Member::new("procname", text),
        Context::CpuId => integer("cpu_id", 32, false, None),
    }
}

fn event_header_class() -> FieldClass {
    let id = |bits| role(Scope::EventHeader, Role::EventRecordClassId, bits);
    let time = |bits| role(Scope::EventHeader, Role::Timestamp, bits);
    let forms = [
        ("compact", (0, WIDE_ID - 1), vec![time(32)]),
        ("wide", (WIDE_ID, WIDE_ID), vec![id(16), time(32)]),
        ("extended", (FULL_TIME, FULL_TIME), vec![id(16), time(64)]),
    ];
    let options = forms.map(|(name, (low, high), members)| VariantOption {
        member: Member::new(name, FieldClass::structure(members)),
        ranges: vec![(low.into(), high.into())],
    });
    let labels =
        options.iter().map(|o| Mapping { label: o.member.name.clone(), ranges: o.ranges.clone() });
    let mut first = id(8);
    if let FieldClass::Integer(class) = &mut first.class {
        class.mappings = Some(Mappings::new(labels.collect()));
    }
    let variant = FieldClass::Variant {
        options: options.into(),
        selector: FieldLocation::sibling("id".into()),
    };
    FieldClass::structure(vec![first, Member::new("v", variant)])
}

pub(super) fn new_identity(trace: &mut TraceClass) {
    let uuid = Uuid::new_v4();
    trace.uuid = Some(uuid);
    trace.identity = Identity {
        namespace: Some("ichno".into()),
        name: Some("trace".into()),
        uid: Some(uuid.to_string()),
    };
}

/// A new trace, with no event classes yet.
pub(super) fn trace_class(version: Version, layout: &Layout) -> TraceClass {
    let header = |name, bits| role(Scope::PacketHeader, name, bits);
    let uuid_field =
        Member::new("uuid", FieldClass::Blob { length: Length::Static(16), is_uuid: true });
    let packet_header = vec![
        header(Role::Magic, 32),
        uuid_field,
        header(Role::DataStreamClassId, 32),
        header(Role::DataStreamId, 64),
    ];
    let roles = [
        Role::Timestamp,
        Role::EndTimestamp,
        Role::ContentLength,
        Role::TotalLength,
        Role::SequenceNumber,
        Role::DiscardedEvents,
    ];
    let mut packet_context = Vec::from(roles.map(|name| role(Scope::PacketContext, name, 64)));
    packet_context.extend([Context::Vpid, Context::Vtid, Context::Procname].map(context));
    packet_context.extend(layout.has_cpu_in_packets.then(|| context(Context::CpuId)));
    let common_context: Vec<_> = layout.contexts.iter().copied().map(context).collect();

    // As in LTTng, the clock is named after the boot, so that its kernel traces are known to share it.
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    let offset = epoch_offset_ns();
    let clock = ClockClass {
        identity: Identity {
            namespace: None,
            name: Some("monotonic".into()),
            uid: boot.map(|id| id.trim().into()),
        },
        description: Some("Monotonic Clock".into()),
        offset_seconds: offset.div_euclid(1_000_000_000),
        offset_cycles: offset.rem_euclid(1_000_000_000),
        unix_epoch: true,
        ..ClockClass::new("monotonic")
    };
    let text = |text: &str| EnvironmentValue::Text(text.into());
    let number = |number: &str| EnvironmentValue::Integer(number.parse().unwrap_or(0));
    let environment = [
        ("domain", text("ust")),
        ("hostname", text(&rustix::system::uname().nodename().to_string_lossy())),
        ("tracer_name", text("ichno")),
        ("tracer_major", number(env!("CARGO_PKG_VERSION_MAJOR"))),
        ("tracer_minor", number(env!("CARGO_PKG_VERSION_MINOR"))),
        ("ichno_format", EnvironmentValue::Integer(FORMAT_VERSION)),
    ];
    let mut trace = TraceClass {
        version,
        environment: environment.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        packet_header: Some(FieldClass::structure(packet_header)),
        clocks: vec![clock],
        streams: vec![DataStreamClass {
            id: 0,
            clock: Some(0),
            packet_context: Some(FieldClass::structure(packet_context)),
            event_header: Some(event_header_class()),
            common_context: (!common_context.is_empty())
                .then(|| FieldClass::structure(common_context)),
        }],
        ..TraceClass::default()
    };
    new_identity(&mut trace);
    trace
}
