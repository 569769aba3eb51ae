//! Metadata that parses must compile, and must parse again after it is written.

use ichno_ctf::decode::Plan;
use ichno_ctf::model::{TraceClass, Version};
use ichno_ctf::read::parse;
use ichno_ctf::write::{to_json, to_tsdl};

use crate::random::{Random, trace_class};

const BY_HAND: &str = r#"/* CTF 1.8 */
typedef integer { size = 010; align = 0x8; signed = TRUE; base = hex; encoding = ASCII; } byte[2];
typealias enum : integer { size = 3; } { a, "b c" = 2 ... 5, d, } := unsigned kind;
struct pair { unsigned kind k; variant <k> { string a; byte d; } v; } align(16);
trace { major = 1; minor = 8; byte_order = be; uuid = "2a6422d0-6cee-11e0-8c08-cb07d7b3a564"; };
env { size = 2; name = "\x41\101\n"; }; // note
clock { name = c; freq = 3; offset = -7; offset_s = 1; absolute = false; };
callsite { name = "e"; func = "f"; file = "f.c"; line = 1; ip = 0x10; };
stream { event.header := struct { integer { size = 9; map = clock.c.value; } timestamp; }; };
event { name = e; loglevel = 3; context := struct { integer { size = 8; } n; };
  fields := struct { struct pair p[env.size], q[event.context.n]; floating_point { exp_dig = 5; mant_dig = 11; } f; }; };"#;

pub fn run(input: &[u8]) {
    let class = match parse(input) {
        Ok(metadata) => metadata.class,
        Err(error) => return drop(error.render("metadata")),
    };
    let written =
        if class.version == Version::Ctf1 { to_tsdl(&class).ok() } else { Some(to_json(&class)) };
    if let Some(Err(error)) = written.map(|text| parse(text.as_bytes())) {
        let error = error.render("written");
        assert!(error.contains("limit"), "{error}");
    }
    let plan = Plan::new(class);
    for event in 0..plan.class().events.len() {
        drop(plan.flat_payload(event));
    }
}

pub(crate) fn random(seed: u64, version: Version) -> (Random, TraceClass, String) {
    let mut random = Random::new(seed, version);
    let class = trace_class(&mut random);
    let text = if version == Version::Ctf1 {
        to_tsdl(&class).expect("it is of that version")
    } else {
        to_json(&class)
    };
    (random, class, text)
}

pub(crate) fn seeds(version: Version) -> Vec<Vec<u8>> {
    let mut all: Vec<_> = (0..60).map(|seed| random(seed, version).2.into_bytes()).collect();
    if version == Version::Ctf1 {
        all.extend([BY_HAND.into(), crate::read("examples/trace/metadata")]);
    } else {
        all.push(crate::read("fixtures/1/recorded-2/metadata"));
        // Blanks waste mutations, and the target adds the first separator.
        for text in all.iter_mut() {
            text.retain(|byte| !b" \n".contains(byte));
        }
        for text in all.iter_mut() {
            _ = text.remove(0);
        }
    }
    all.retain(|text| text.len() < 12 << 10);
    all
}
