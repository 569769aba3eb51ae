//! Random metadata and values, written as text and bytes, must decode to the same values.

mod random;

use ichno_ctf::decode::{Decoder, Fault, Field, Flat, FlatReader, Plan, Window};
use ichno_ctf::model::*;
use ichno_ctf::write::{Encoder, to_json, to_tsdl};
use ichno_ctf::{Value, read};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use random::{Random, trace_class};

fn check_flat(mut reader: FlatReader<'_>, layout: &[Flat], payload: Field<'_>) {
    for (flat, (_, field)) in layout.iter().zip(payload.members()) {
        match *flat {
            Flat::Number(number) => assert_eq!(reader.number(number), field.bits()),
            Flat::Terminated => {
                assert_eq!(reader.terminated_length(), field.bytes().len());
                assert!(reader.bytes(field.bytes().len() + 1).starts_with(field.bytes()));
            }
            Flat::Text(_) => assert!(reader.bytes(field.bytes().len()).starts_with(field.bytes())),
            Flat::Numbers(number, _) => {
                reader.align(number);
                for e in field.elements().unwrap() {
                    assert_eq!(reader.number(number), e.bits());
                }
            }
        }
    }
}

fn round_trip(seed: u64, version: Version) {
    let random = &mut Random::new(seed, version);
    let class = trace_class(random);
    let text = if version == Version::Ctf1 { to_tsdl(&class).unwrap() } else { to_json(&class) };
    let parsed =
        read::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{}", error.render("text")));
    assert!(parsed.cut.is_none());
    let plan = Plan::new(parsed.class);

    let mut encoder = Encoder::default();
    let mut encode = |encoder: &mut Encoder, root: &Option<FieldClass>| {
        let value = random.value(root.as_ref()?);
        encoder.encode(root.as_ref()?, &value).unwrap();
        Some(value)
    };
    let stream = &class.streams[0];
    let packet_context = encode(&mut encoder, &stream.packet_context);
    let mut written = Vec::new();
    for number in 0..12_u64 {
        // Nearly every step wraps a 27-bit timestamp.
        let id = number % 3;
        let clock = number * 130_000_000;
        let header =
            Value::Structure(vec![Value::Integer(id.into()), Value::Integer(clock.into())]);
        encoder.encode(stream.event_header.as_ref().unwrap(), &header).unwrap();
        let event = &class.events[id as usize];
        let roots = [&stream.common_context, &event.specific_context, &event.payload];
        written.push((
            id as u32,
            clock,
            roots.map(|root| encode(&mut encoder, root)),
            encoder.position(),
        ));
    }
    let limit = encoder.position();
    let bytes = [encoder.finish(), vec![0xFF; 24]].concat();
    let window = Window::new(&bytes, 0, limit);

    let mut decoder = Decoder::default();
    let mut other = Decoder::default();
    let head = plan.packet_head(&mut decoder, &window).unwrap();
    assert_eq!(
        plan.packet_context(&mut other, &head, &window).map(|field| field.to_value()),
        packet_context
    );
    let mut position = head.length;
    for (id, clock, values, end) in written {
        let before = decoder.clone();
        let stream = plan.stream(0);
        let (record, found_end) = plan.skip_event(&mut decoder, stream, &window, position).unwrap();
        assert_eq!((record.class, decoder.clock, found_end), (id, clock, end));
        let fields = plan.event_fields(&mut other, &head, &window, record);
        assert_eq!(fields.map(|field| field.map(|field| field.to_value())), values);
        if let Some((start, layout)) = plan.flat_payload(id as usize)
            && let Some((_, reader)) = start.open(&window, record.body)
        {
            let fields = plan.event_fields(&mut other, &head, &window, record);
            check_flat(reader, &layout, fields[2].unwrap());
        }

        // The shortcut may decline, but must otherwise agree, also on a record one bit short.
        let mut taken = None;
        let accept = |record: ichno_ctf::decode::Record, now| {
            taken.replace((record.class, record.body, now)).is_none()
        };
        let stop = stream.skip_usual(
            &mut before.clone(),
            &Window::new(&bytes, 0, end),
            position,
            u64::MAX,
            accept,
        );
        assert!(stop == position || (stop, taken) == (end, Some((id, record.body, clock))));
        let short = Window::new(&bytes, 0, end - 1);
        assert_eq!(
            stream.skip_usual(&mut before.clone(), &short, position, u64::MAX, |_, _| true),
            position
        );
        let fault = plan.skip_event(&mut before.clone(), stream, &short, position).unwrap_err();
        assert!(matches!(fault, Fault::Short { .. }), "{fault}");
        position = end;
    }

    // Text cut anywhere gives an error, or the declarations before the cut.
    let cut = random.rng.usize(..text.len());
    if let Ok(part) = read::parse(&text.as_bytes()[..cut]) {
        assert!(plan.class().events.starts_with(&part.class.events));
    } else {
        let events = text.find("\nevent {").or(text.find("\"event-record-class\"")).unwrap();
        assert!(cut < events, "{}", &text[..cut]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn ctf_1(seed: u64) {
        round_trip(seed, Version::Ctf1);
    }

    #[test]
    fn ctf_2(seed: u64) {
        round_trip(seed, Version::Ctf2);
    }
}
