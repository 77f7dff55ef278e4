//! The names of what tools and people leave beside data.
//!
//! Only a hidden copy is skipped for its name alone. Any other such file is read, and skipped if it holds no records.

/// Tools keep copies of data here, or output that they have not finished.
const COPY_FOLDERS: &[&str] = &["__macosx", ".ipynb_checkpoints", "_temporary"];
/// macOS's attributes of a file, and Office's lock on one.
const COPY_PREFIXES: &[&str] = &["._", "~$"];

const LITTER_NAMES: &[&str] = &[
    ".ds_store",
    "__pycache__",
    "_success",
    "_metadata",
    "_common_metadata",
    "_spark_metadata",
    "thumbs.db",
    "desktop.ini",
    "icon\r",
];
const LITTER_STEMS: &[&str] = &["readme", "license", "licence"];
const LITTER_PREFIXES: &[&str] = &["_committed_", "_started_"];
const LITTER_SUFFIXES: &[&str] = &[".md", ".crc", ".md5", ".sha256", "_$folder$", ":zone.identifier"];

/// A file with one of these is meant as data, so it is refused rather than skipped if we cannot read it.
const DATA_EXTENSIONS: &[&str] = &[
    "json", "jsonl", "ndjson", "csv", "tsv", "parquet", "avro", "xlsx", "gz", "tgz", "zst", "zip", "tar", "bz2", "xz",
];

/// Whether a file or folder is a tool's copy, which is skipped even when named, as a shell's `*` would name it.
///
/// The records in a copy are repeats, or worse, older versions that would undo corrections.
pub fn is_copy(name: &str) -> bool {
    COPY_FOLDERS.iter().any(|folder| name.eq_ignore_ascii_case(folder))
        || COPY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.ends_with('~')
}

/// Whether a path within a folder, archive or bucket is hidden or a copy, or lies under something that is.
pub fn is_hidden(path: &str) -> bool {
    hidden_part(path).is_some()
}

/// The start of `path`, up to and with its first name that is hidden or a copy.
pub fn hidden_part(path: &str) -> Option<&str> {
    let mut start = 0;
    for name in names(path) {
        let end = start + name.len();
        if is_copy(name) || (name.starts_with('.') && name != "." && name != "..") {
            return Some(&path[..end]);
        }
        start = end + 1;
    }
    None
}

/// Whether the file at `path` is litter, unless it turns out to hold records.
pub fn may_be_litter(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let is_named_as_data = path.rsplit_once('.').is_some_and(|(_, extension)| DATA_EXTENSIONS.contains(&extension));
    !is_named_as_data && names(&path).any(is_name_of_litter)
}

fn is_name_of_litter(name: &str) -> bool {
    LITTER_NAMES.contains(&name)
        || name.split(['.', '-']).next().is_some_and(|stem| LITTER_STEMS.contains(&stem))
        || LITTER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || LITTER_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

fn names(path: &str) -> impl Iterator<Item = &str> {
    path.split(['/', '\\'])
}
