//! The events of network devices, with lttng-modules' names, fields and packet headers.

use ichno_capture::Arithmetic::{Add, And, Multiply, ShiftLeft, ShiftRightUnsigned, Xor};
use ichno_capture::LocationExpression;
use ichno_ctf::model::*;

use super::class::*;
use super::ids::Ids;
use super::layouts::{Layouts, Reading, argument};
use super::tracepoint::{Family, Subject, Tracepoint, Use};

/// The longest IPv4 header, and a TCP header without its options.
const HEADER_BYTES: usize = 80;
/// The bytes of each transport's header, by its type. The protocols' own numbers come first.
const TRANSPORTS: [(u8, usize); 3] = [(6, 20), (17, 8), (1, 8)];

/// The functions that take a packet from a driver, each with a tracepoint at both ends.
const RECEIVERS: [&str; 5] = [
    "napi_gro_frags",
    "napi_gro_receive",
    "netif_receive_skb",
    "netif_receive_skb_list",
    "netif_rx",
];

fn big(name: &str, bits: u32, display_base: u8) -> Member {
    let bits = FixedLength::new(bits, ByteOrder::Big, if bits.is_multiple_of(8) { 8 } else { 1 });
    Member::new(
        name,
        FieldClass::Integer(IntegerClass { display_base, ..IntegerClass::new(Some(bits), false) }),
    )
}

fn decimals(fields: &[(&str, u32)]) -> Vec<Member> {
    fields.iter().map(|&(name, bits)| big(name, bits, 10)).collect()
}

fn array(element: Member, count: u64) -> Member {
    let length = Length::Static(count);
    let class = FieldClass::Array {
        element: element.class.into(),
        length,
        minimum_alignment: 8,
        cast_from: None,
    };
    Member::new(&element.name, class)
}

/// A field that names one of the options, and the variant that it selects.
fn choice(name: &str, options: Vec<(&str, Vec<Member>)>) -> Vec<Member> {
    let selector =
        labelled(&format!("{name}_type"), &Vec::from_iter(options.iter().map(|option| option.0)));
    let options = options.into_iter().zip(0..).map(|((name, members), value)| VariantOption {
        member: Member::new(name, FieldClass::structure(members)),
        ranges: vec![(value, value)],
    });
    let variant = FieldClass::Variant {
        options: options.collect(),
        selector: FieldLocation::sibling(selector.name.clone()),
    };
    vec![selector, Member::new(name, variant)]
}

fn protocol(name: &str) -> Member {
    let labels = [
        ("_unknown", vec![(0, 0), (2, 5), (7, 16), (18, 255)]),
        ("_icmp", vec![(1, 1)]),
        ("_tcp", vec![(6, 6)]),
        ("_udp", vec![(17, 17)]),
    ];
    let mappings = labels.map(|(label, ranges)| Mapping { label: label.into(), ranges });
    let mappings = Some(Mappings::new(mappings.into()));
    Member::new(name, FieldClass::Integer(IntegerClass { mappings, ..U8.class() }))
}

/// lttng-modules aligns each with an empty structure.
fn addresses(bits: u32, display_base: u8, count: u64) -> impl Iterator<Item = Member> {
    ["saddr", "daddr"].into_iter().flat_map(move |name| {
        let padding = Member::new(&format!("{name}_padding"), FieldClass::structure(Vec::new()));
        [padding, array(big(name, bits, display_base), count)]
    })
}

fn header_members() -> Vec<Member> {
    let mut tcp = decimals(&[
        ("source_port", 16),
        ("dest_port", 16),
        ("seq", 32),
        ("ack_seq", 32),
        ("data_offset", 4),
        ("reserved", 3),
    ]);
    tcp.extend([
        big("flags", 9, 16),
        big("window_size", 16, 10),
        big("checksum", 16, 16),
        big("urg_ptr", 16, 10),
    ]);
    let udp = decimals(&[("source_port", 16), ("dest_port", 16), ("len", 16), ("check", 16)]);
    let icmp = decimals(&[("type", 8), ("code", 8), ("checksum", 16), ("gateway", 32)]);
    let transport = choice(
        "transport_header",
        vec![("_unknown", Vec::new()), ("_tcp", tcp), ("_udp", udp), ("_icmp", icmp)],
    );

    let mut ipv4 = decimals(&[("version", 4), ("ihl", 4), ("tos", 8), ("tot_len", 16)]);
    ipv4.push(big("id", 16, 16));
    ipv4.extend(decimals(&[("frag_off", 16), ("ttl", 8)]));
    ipv4.extend([protocol("protocol"), big("checksum", 16, 16)]);
    ipv4.extend(addresses(8, 10, 4));
    ipv4.extend(transport.clone());

    let mut ipv6 = decimals(&[("version", 4), ("prio", 4)]);
    ipv6.push(array(big("flow_lbl", 8, 16), 3));
    ipv6.extend([big("payload_len", 16, 10), protocol("nexthdr"), big("hop_limit", 8, 10)]);
    ipv6.extend(addresses(16, 16, 8));
    ipv6.extend(transport);
    choice("network_header", vec![("_unknown", Vec::new()), ("_ipv4", ipv4), ("_ipv6", ipv6)])
}

/// The cells are the packet's protocol, and its first bytes.
fn write_header(cells: &[u8], _: &mut Ids, out: &mut Vec<u8>) {
    let packet = &cells[8..8 + HEADER_BYTES];
    let (kind, bytes, protocol, transport) = match u16::from_be(word(cells, 0) as u16).into() {
        libc::ETH_P_IP => {
            // Only the first fragment has a transport header.
            let is_first = u16::from_be_bytes([packet[6], packet[7]]) & 0x1FFF == 0;
            (1, 20, is_first.then_some(packet[9]), 4 * usize::from(packet[0] & 0xF))
        }
        libc::ETH_P_IPV6 => (2, 40, Some(packet[6]), 40),
        _ => return out.push(0),
    };
    out.push(kind);
    out.extend(&packet[..bytes]);
    match TRANSPORTS.iter().zip(1..).find(|((own, _), _)| Some(*own) == protocol) {
        Some(((_, bytes), kind)) => {
            out.push(kind);
            out.extend(&packet[transport..transport + bytes]);
        }
        None => out.push(0),
    }
}

/// A number for a packet's two ports that is the same in both directions.
fn connection(header: LocationExpression) -> LocationExpression {
    let first = header.clone().load(1);
    let is_six = first.clone().with(ShiftRightUnsigned, 5).with(And, 1);
    let words = first.with(And, 0xF).binary(Multiply, is_six.clone().with(Xor, 1));
    let ports = header.binary(Add, words.binary(Add, is_six.with(Multiply, 10)).with(ShiftLeft, 2));
    let source = ports.clone().load(2);
    let destination = ports.plus(2).load(2);
    let product = source.clone().binary(Multiply, destination.clone());
    product.with(ShiftLeft, 17).binary(Add, source).binary(Add, destination)
}

pub fn tracepoints(layouts: &Layouts) -> Vec<Tracepoint> {
    let member = |path| layouts.member(&argument(0), "sk_buff", path);
    let packet = |own, name, header: Reading, usage| {
        let mut class = Class::new(name);
        class.number("skbaddr", POINTER, argument(0)).number("len", U32, member("len"));
        let captures = member("protocol").zip(header.clone()).map(|(protocol, header)| {
            vec![Capture::Word(protocol), Capture::Bytes(header, HEADER_BYTES)]
        });
        class.text("name", member("dev.name")).custom(header_members(), captures, write_header);
        Tracepoint::new(own, Family::Other, Subject::object(header.map(connection), usage), &class)
    };
    let sent =
        member("head").zip(member("network_header")).map(|(head, offset)| head.binary(Add, offset));
    let mut transmitted = Class::new("net_dev_xmit");
    transmitted.number("skbaddr", POINTER, argument(0)).number("rc", I32, argument(1));
    transmitted
        .number("len", U32, argument(3))
        .text("name", layouts.member(&argument(2), "net_device", "name"));
    let mut all = vec![
        packet("net_dev_queue", "net_dev_queue", sent, Use::Touches),
        // The driver has taken the link's header off a packet that arrives.
        packet("netif_receive_skb", "net_if_receive_skb", member("data"), Use::Mentions),
        packet("netif_rx", "net_if_rx", member("data"), Use::Mentions),
        Tracepoint::new("net_dev_xmit", Family::Other, Subject::RUNNING, &transmitted),
    ];
    for stem in RECEIVERS {
        let name = stem
            .strip_prefix("netif_")
            .map_or(format!("net_{stem}"), |rest| format!("net_if_{rest}"));
        let mut entry = Class::new(&format!("{name}_entry"));
        entry.number("skbaddr", POINTER, argument(0));
        let mut exit = Class::new(&format!("{name}_exit"));
        exit.number("ret", I32, argument(0));
        for (end, class) in [("entry", entry), ("exit", exit)] {
            all.push(Tracepoint::new(
                &format!("{stem}_{end}"),
                Family::Other,
                Subject::RUNNING,
                &class,
            ));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transport_header_follows_the_options_of_ipv4() {
        let mut cells = vec![0; 8 + HEADER_BYTES];
        cells[..2].copy_from_slice(&[0x08, 0x00]);
        cells[8] = 0x46;
        cells[8 + 9] = 17;
        cells[8 + 24..][..8].copy_from_slice(b"datagram");
        let mut out = Vec::new();
        write_header(&cells, &mut Ids::new(0), &mut out);
        assert_eq!((out[0], &out[21..]), (1, &b"\x02datagram"[..]));
    }
}
