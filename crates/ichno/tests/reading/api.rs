//! The offered Rust interface.

use ichno_reader::{Item, LossKind, Reader, Value};

use crate::fixture::*;

fn describe(item: Item) -> String {
    match item {
        Item::Event(event) => format!("{:09} {}", event.time_ns().unwrap(), event.name()),
        Item::Loss(loss) => {
            format!("{:?} {} {:?}", loss.kind(), loss.count(), loss.begin_ns().zip(loss.end_ns()))
        }
        Item::Damage(damage) => format!("damage {:?}", damage.offset()),
        other => format!("{other:?}"),
    }
}

#[test]
fn events_outlive_the_iterator_and_give_their_values() {
    let trace = Trace::new();
    trace.stream("ch_3", &regular(3, 0..2));
    let items: Vec<_> =
        Reader::open([trace.root()]).unwrap().begin(1000).unwrap().items().collect();
    let [Item::Event(first), _, _] = &items[..] else { panic!("{items:?}") };
    assert_eq!(
        (first.time_ns(), first.name(), first.stream_path()),
        (Some(1103), "tock", &*trace.path("ch_3"))
    );
    assert_eq!(first.fields(), [("n".to_owned(), Value::Integer(1103))]);
    assert_eq!(first.context(), [("cpu_id".to_owned(), Value::Integer(3))]);
    assert_eq!([first.get("cpu_id"), first.get("x")], [Some(Value::Integer(3)), None]);
}

#[test]
fn a_loss_stands_between_the_events_around_it() {
    let trace = Trace::new();
    trace.stream("ch", &[regular(0, 0..1), regular(0, 4..5)].concat());
    let items: Vec<_> = Reader::open([trace.root()]).unwrap().items().collect();
    let Item::Loss(loss) = &items[3] else { panic!("{items:?}") };
    assert_eq!((loss.kind(), loss.count(), loss.is_clipped()), (LossKind::LostPackets, 3, false));
    assert_eq!((loss.begin_ns(), loss.end_ns()), (Some(900), Some(4000)));
}

#[test]
fn partitions_hold_each_item_once() {
    let trace = Trace::new();
    let mut packets = regular(0, 0..60);
    for packet in packets.iter_mut() {
        packet.discarded = packet.sequence as u32 / 7;
    }
    packets[20].times.push(21_150);
    packets[20].end = 21_200;
    packets.remove(30);
    trace
        .stream("ch_0_0", &packets[..40])
        .stream("ch_0_1", &packets[35..])
        .stream("ch_1", &regular(1, 0..9));
    trace
        .edit("ch_1", |bytes| bytes[1024] = 0)
        .edit("ch_1", |bytes| bytes.extend([1; 9]))
        .write("notes.txt", "x");
    let whole = Reader::open([trace.root()]).unwrap();
    for reader in [whole.clone(), whole.begin(10_200).unwrap().end(40_000).unwrap()] {
        let mut expected: Vec<_> = reader.items().map(describe).collect();
        expected.sort();
        for bytes in [1, 1000, u64::MAX] {
            let read = |part: ichno_reader::Partition| {
                std::thread::spawn(move || part.items().map(describe).collect::<Vec<_>>())
            };
            let threads: Vec<_> = reader.partitions(bytes).map(read).collect();
            assert!(bytes > 1 || threads.len() > 30);
            let mut found: Vec<_> =
                threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
            found.sort();
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn a_file_that_shrinks_is_damage() {
    let trace = Trace::new();
    let reader = Reader::open([trace.stream("ch", &regular(0, 0..9)).root()]).unwrap();
    trace.write("ch", []);
    assert_eq!(reader.items().map(describe).collect::<Vec<_>>(), ["damage Some(0)"]);
}
