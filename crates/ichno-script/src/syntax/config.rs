//! How the running kernel was built.

use std::fs::File;
use std::io;
use std::sync::LazyLock;

use flate2::read::GzDecoder;

pub(super) fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

fn read() -> Option<String> {
    let packed =
        File::open("/proc/config.gz").and_then(|file| io::read_to_string(GzDecoder::new(file)));
    let release = release();
    let paths =
        [format!("/boot/config-{release}"), format!("/lib/modules/{release}/build/.config")];
    packed.ok().or_else(|| paths.iter().find_map(|path| std::fs::read_to_string(path).ok()))
}

/// The values of the options that match, or `None` if the kernel's configuration cannot be found.
pub(super) fn values(glob: &str) -> Option<Vec<&'static str>> {
    static TEXT: LazyLock<Option<String>> = LazyLock::new(read);
    Some(find(TEXT.as_ref()?, glob))
}

/// An option that is not set is the empty string.
fn find<'a>(text: &'a str, glob: &str) -> Vec<&'a str> {
    let pattern = wildmatch::WildMatch::new(glob);
    let options = text.lines().filter_map(|line| line.split_once('='));
    let values =
        options.filter(|(name, _)| pattern.matches(name)).map(|(_, value)| value.trim_matches('"'));
    let values: Vec<_> = values.collect();
    if values.is_empty() { vec![""] } else { values }
}

#[cfg(test)]
mod tests {
    #[test]
    fn options_are_found_by_name_or_glob() {
        let text =
            "CONFIG_HZ=250\nCONFIG_HZ_250=y\n# CONFIG_HZ_100 is not set\nCONFIG_NAME=\"a=b\"\n";
        let found = ["CONFIG_HZ", "CONFIG_HZ_100", "CONFIG_HZ*", "CONFIG_NAME"]
            .map(|glob| super::find(text, glob));
        assert_eq!(found, [&["250"][..], &[""], &["250", "y"], &["a=b"]]);
    }
}
