//! Finds the debug information that lies outside a file, where GDB would look. Nothing is downloaded.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// Linux follows as many symbolic links.
const MAX_LINKS: usize = 40;
/// Symbol tables shrink about tenfold under xz, so a greater ratio means a damaged file.
const MAX_XZ_RATIO: u64 = 256;
/// `xz -9` needs 65 MiB to decompress.
const MAX_XZ_MEMORY_KIB: u32 = 128 << 10;

/// The file systems in which one binary's debug files are looked for.
pub(crate) struct DebugSearch {
    /// The root of the process that maps the binary, and then ichno's own.
    roots: Vec<PathBuf>,
    /// The binary's absolute name within a root, with symbolic links followed.
    binary: PathBuf,
}

pub(crate) struct DebugFile {
    /// Its name within the root that holds it, with symbolic links followed.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl DebugSearch {
    pub fn new(binary: &Path, root: &Path) -> Self {
        let mut roots = vec![root.to_owned(), PathBuf::from("/")];
        roots.dedup();
        Self { roots, binary: follow_links(root, binary) }
    }

    pub fn binary(&self) -> &Path {
        &self.binary
    }

    /// Reads each of `paths` that is a regular file, in each root, as the caller asks for it.
    fn read(&self, paths: Vec<PathBuf>) -> impl Iterator<Item = DebugFile> {
        self.roots.iter().flat_map(move |root| {
            paths.clone().into_iter().filter_map(move |path| {
                let path = follow_links(root, &path);
                let bytes = read_regular_file(&within(root, &path))?;
                Some(DebugFile { path, bytes })
            })
        })
    }

    /// The debug file that belongs to this very build.
    pub fn separate_file(&self, file: &object::File<'_>) -> Option<DebugFile> {
        let by_id = || self.by_build_id(file.build_id().ok()??);
        let by_link = || {
            let (name, checksum) = file.gnu_debuglink().ok()??;
            let folder = self.binary.parent()?;
            let mirror = within(Path::new(DEBUG_FOLDER), folder);
            let folders = [folder.to_owned(), folder.join(".debug"), mirror];
            let paths = folders.map(|folder| folder.join(OsStr::from_bytes(name)));
            self.read(paths.into()).find(|found| crc32fast::hash(&found.bytes) == checksum)
        };
        by_id().or_else(by_link)
    }

    fn by_build_id(&self, id: &[u8]) -> Option<DebugFile> {
        let digits: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let (folder, name) = digits.split_at_checked(2)?;
        let mut paths = vec![format!("{DEBUG_FOLDER}/.build-id/{folder}/{name}.debug").into()];
        for cache in debuginfod_caches(|name| std::env::var_os(name)) {
            paths.push(cache.join(&digits).join("debuginfo"));
        }
        self.read(paths).find(|found| has_build_id(found, id))
    }

    /// The file into which `dwz` moved what several debug files share. A relative link counts from
    /// `holder`, which is the name of `file`.
    pub fn supplementary_file(&self, holder: &Path, file: &object::File<'_>) -> Option<DebugFile> {
        let (name, id) = file.gnu_debugaltlink().ok()??;
        let path = holder.parent()?.join(OsStr::from_bytes(name));
        let linked = self.read(vec![path]).find(|found| has_build_id(found, id));
        linked.or_else(|| self.by_build_id(id))
    }

    /// The `.dwp` files that may hold the binary's split units. `holder` has their skeletons.
    pub fn packages(&self, holder: &Path) -> impl Iterator<Item = DebugFile> {
        let mirror = within(Path::new(DEBUG_FOLDER), &self.binary);
        let paths = [&self.binary, holder, &mirror].map(|path| path.with_added_extension("dwp"));
        let mut paths = Vec::from(paths);
        paths.dedup();
        self.read(paths)
    }

    /// The `.dwo` files that may be the one that the compiler wrote to `folder/name`.
    pub fn split_files(&self, folder: &Path, name: &Path) -> impl Iterator<Item = DebugFile> {
        let beside = self.binary.parent().unwrap_or(Path::new("/"));
        let mut paths = vec![beside.join(folder).join(name), beside.join(name)];
        paths.extend(name.file_name().map(|name| beside.join(name)));
        paths.dedup();
        self.read(paths)
    }
}

/// The ELF file of symbols that Fedora and others compress into a stripped file (MiniDebugInfo).
pub(crate) fn embedded_symbols(file: &object::File<'_>) -> Option<Vec<u8>> {
    let packed = file.section_by_name(".gnu_debugdata")?.data().ok()?;
    let reader = lzma_rust2::XzReader::new_mem_limit(packed, false, MAX_XZ_MEMORY_KIB);
    let limit = packed.len() as u64 * MAX_XZ_RATIO;
    let mut bytes = Vec::new();
    reader.take(limit).read_to_end(&mut bytes).ok()?;
    ((bytes.len() as u64) < limit).then_some(bytes)
}

/// The folders in which debuginfod's clients keep what they have downloaded.
fn debuginfod_caches(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let folder = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(cache) = folder("DEBUGINFOD_CACHE_PATH") {
        return vec![cache];
    }
    let caches = [
        folder("XDG_CACHE_HOME").map(|cache| cache.join("debuginfod_client")),
        folder("HOME").map(|home| home.join(".cache/debuginfod_client")),
        folder("HOME").map(|home| home.join(".debuginfod_client_cache")),
    ];
    caches.into_iter().flatten().collect()
}

fn has_build_id(file: &DebugFile, id: &[u8]) -> bool {
    object::File::parse(&*file.bytes).is_ok_and(|file| file.build_id() == Ok(Some(id)))
}

/// A link could name a pipe or a device, and reading one of those might never end.
fn read_regular_file(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| std::fs::read(path).ok()).flatten()
}

fn within(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn follow_links(root: &Path, path: &Path) -> PathBuf {
    if root == Path::new("/") {
        return path.canonicalize().unwrap_or_else(|_| path.to_owned());
    }
    // `canonicalize` would resolve `/proc/PID/root` itself, and so leave the process's container.
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = within(root, &path).read_link() else { break };
        path.pop();
        path.push(target);
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_explicit_debuginfod_cache_replaces_the_usual_ones() {
        let caches = |variables: &[(&str, &str)]| {
            debuginfod_caches(|name| Some(variables.iter().find(|set| set.0 == name)?.1.into()))
        };
        assert_eq!(caches(&[("DEBUGINFOD_CACHE_PATH", "/c"), ("HOME", "/h")]), [Path::new("/c")]);
        assert_eq!(
            caches(&[("DEBUGINFOD_CACHE_PATH", ""), ("XDG_CACHE_HOME", "/x"), ("HOME", "/h")]),
            ["/x/debuginfod_client", "/h/.cache/debuginfod_client", "/h/.debuginfod_client_cache"]
                .map(Path::new)
        );
    }

    #[test]
    fn an_absolute_link_stays_within_its_root() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("real"), "inside").unwrap();
        std::os::unix::fs::symlink("/real", root.path().join("link")).unwrap();
        let search = DebugSearch::new(Path::new("/program"), root.path());
        let found = search.read(vec!["/link".into()]).next().unwrap();
        assert_eq!(found.path, Path::new("/real"));
        assert_eq!(found.bytes, b"inside");
    }
}
