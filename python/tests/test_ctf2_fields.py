"""Fields that only CTF 2 has, where options and scripts use them."""

import json

from probing import ichno
from traces import printed

VARIABLE = {"type": "variable-length-unsigned-integer"}
# 300, as seven bits in each byte.
THREE_HUNDRED = b"\xac\x02"


def structure(**members):
    listed = [{"name": name, "field-class": own} for name, own in members.items()]
    return {"type": "structure", "member-classes": listed}


def written(folder, data, payload, **stream):
    """One stream of one class of events."""
    fragments = [
        {"type": "preamble", "version": 2},
        {"type": "data-stream-class", **stream},
        {"type": "event-record-class", "name": "e", "payload-field-class": payload},
    ]
    (folder / "metadata").write_text("".join(f"\x1e{json.dumps(own)}\n" for own in fragments))
    (folder / "stream").write_bytes(data)
    return folder


def test_a_variable_length_integer_as_the_time(tmp_path):
    trace = written(tmp_path, b"\5" + THREE_HUNDRED, structure(at=VARIABLE))
    assert [event["time_ns"] for event in printed(trace, "--time-field=at")] == [5, 300]


def test_a_variable_length_integer_as_the_cpu(tmp_path):
    context = {"packet-context-field-class": structure(cpu_id=VARIABLE)}
    trace = written(tmp_path, THREE_HUNDRED + b"\1", structure(n=VARIABLE), **context)
    script = 'probe event("e") { print(cpu()) }'
    assert ichno("probe", "--trace", trace, "--time-field=n", "-e", script).stdout == "300"


def test_a_script_reads_the_bytes_of_a_blob(tmp_path):
    trace = written(
        tmp_path,
        b"\0\7\xff",
        structure(at=VARIABLE, data={"type": "static-length-blob", "length": 2}),
    )
    script = 'probe event("e") { print($data[0], " ", $data[1]) }'
    assert ichno("probe", "--trace", trace, "--time-field=at", "-e", script).stdout == "7 255"


def test_variable_length_integers_tell_threads_apart(tmp_path):
    context = {"event-record-common-context-field-class": structure(vtid=VARIABLE)}
    data = THREE_HUNDRED + b"\1" + b"\7\2"
    trace = written(tmp_path, data, structure(at=VARIABLE), **context)
    script = 'probe event("e") { print(tid(), " ") }'
    assert ichno("probe", "--trace", trace, "--time-field=at", "-e", script).stdout == "300 7 "
