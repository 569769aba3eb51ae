//! Runs the public corpus from `$ICHNO_CORPUS`, or from `../shared` beside the checkout.
//! `docs/development.md` describes its layout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use libtest_mimic::{Arguments, Trial};

/// Disputed cases that break a rule of their specification, or are damaged. The rest are read.
const REFUSED: &[&str] = &[
    "actf-fxd-len-bit-arr",
    "actf-fxd-len-enum-uint64",
    "actf-fxd-len-int-print",
    "actf-pkt-hdr-bad-magic-nok",
    "testsuite-metadata-array-size-keyword",
    "testsuite-metadata-array-size-string",
    "testsuite-metadata-struct-align-huge",
    "testsuite-metadata-struct-align-zero",
    "testsuite-metadata-variant-tag-type-floating",
    "testsuite-metadata-variant-tag-type-string",
    "yactfr-ctf1-meta-clk-type-wrong-absolute-attr-1",
    "yactfr-ctf1-meta-fl-int-type-wrong-map-attr-1",
    "yactfr-ctf1-meta-fl-int-type-wrong-signed-attr-1",
    "yactfr-ctf1-meta-struct-type-min-align-non-pow2",
    "yactfr-ctf1-meta-struct-type-min-align-zero",
    "yactfr-ctf1-meta-var-type-inval-sel-loc-4",
];

fn main() {
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let root = std::env::var_os("ICHNO_CORPUS").map_or(beside, PathBuf::from);
    let groups = [
        ("corpus/valid", valid as fn(&Path)),
        ("recorded", valid),
        ("corpus/invalid", invalid),
        ("corpus/disputed", disputed),
    ];
    let skipped_kinds = std::env::var("ICHNO_TEST_SKIP").unwrap_or_default();
    let is_skipped = skipped_kinds.split(',').any(|kind| kind == "corpus");
    let mut trials = Vec::new();
    for (group, check) in groups {
        let cases = cases_in(&root.join(group));
        if cases.is_empty() {
            let message = format!(
                "no {group} under {}; add `corpus` to ICHNO_TEST_SKIP to skip such tests",
                root.display()
            );
            trials.push(Trial::test(group, move || Err(message.into())));
        }
        for case in cases {
            let name = format!("{group}/{}", case.file_name().unwrap().display());
            trials.push(Trial::test(name, move || {
                check(&case);
                Ok(())
            }));
        }
    }
    let trials = trials.into_iter().map(|trial| trial.with_ignored_flag(is_skipped)).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn cases_in(group: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(group) else { return Vec::new() };
    let paths = entries.map(|entry| entry.unwrap().path().canonicalize().unwrap());
    paths.filter(|case| case.join("trace").is_dir()).collect()
}

fn ichno(case: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ichno"));
    command.args(arguments).arg("trace").current_dir(case).output().unwrap()
}

/// Also checks that the other forms of output agree on the number of events and the status.
fn print(case: &Path) -> Output {
    let text = ichno(case, &["print", "--color=never", "--clock-gmt", "--clock-date"]);
    let json = ichno(case, &["print", "--format=json"]);
    let info = ichno(case, &["info", "--json"]);
    assert_eq!((json.status, info.status), (text.status, text.status));
    let events =
        serde_json::Deserializer::from_slice(&json.stdout).into_iter::<serde_json::Value>();
    let count = events.map(Result::unwrap).count();
    assert_eq!(count, lines(&json.stdout).len());
    if !info.stdout.is_empty() {
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&info.stdout).unwrap()["events"],
            count
        );
    }
    text
}

fn expected(case: &Path, name: &str) -> Option<Vec<u8>> {
    Some(zstd::decode_all(fs::File::open(case.join(name)).ok()?).unwrap())
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

fn assert_same(found: &[u8], expected: &[u8]) {
    for (number, (found, expected)) in lines(found).into_iter().zip(lines(expected)).enumerate() {
        let [found, expected] = [found, expected].map(|line| line.escape_ascii().to_string());
        assert_eq!(found, expected, "line {}", number + 1);
    }
    assert_eq!(found.len(), expected.len());
}

fn assert_status(output: &Output, status: i32) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    assert_eq!(stderr.lines().any(|line| line.starts_with("error: ")), status == 1, "{stderr}");
}

fn valid(case: &Path) {
    let output = print(case);
    assert_status(&output, 0);
    assert_same(&output.stdout, &expected(case, "expected.txt.zst").unwrap());

    let stderr =
        String::from_utf8(output.stderr).unwrap().replace(&format!("{}/", case.display()), "");
    let warnings: Vec<_> = stderr.lines().filter(|line| line.starts_with("WARNING")).collect();
    // Babeltrace 2.0 wrote UUID where 2.1, which ichno follows, writes UID.
    let expected = fs::read_to_string(case.join("expected.stderr")).unwrap_or_default();
    assert_eq!(warnings, expected.replace("(UUID: ", "(UID: ").lines().collect::<Vec<_>>());
}

fn invalid(case: &Path) {
    let output = print(case);
    assert_status(&output, 1);
    let before_the_error = expected(case, "expected.txt.zst").unwrap_or_default();
    assert_same(
        &output.stdout[..before_the_error.len().min(output.stdout.len())],
        &before_the_error,
    );
}

fn disputed(case: &Path) {
    let output = print(case);
    assert_status(&output, REFUSED.iter().any(|name| case.ends_with(name)).into());

    // Babeltrace's order and its rounded times are what is disputed, so only the events must match.
    let mut references = ["babeltrace-2.1.2.txt.zst", "babeltrace-2.0.4.txt.zst"].into_iter();
    let Some(reference) = references.find_map(|name| expected(case, name)) else { return };
    let split = |text: &[u8]| -> (Vec<String>, Vec<String>) {
        let text = String::from_utf8_lossy(text);
        let parts = text.lines().map(|line| match line.split_once(") ") {
            Some((time, event)) if line.starts_with('[') => {
                (time[..31].to_owned(), event.to_owned())
            }
            _ => (String::new(), line.to_owned()),
        });
        let (times, mut events): (Vec<_>, Vec<_>) = parts.unzip();
        events.sort();
        (times, events)
    };
    let ((times, events), (_, reference_events)) = (split(&output.stdout), split(&reference));
    assert!(times.is_sorted());
    assert_same(events.join("\n").as_bytes(), reference_events.join("\n").as_bytes());
}
