//! Tells a glob from a plain path.

const GLOB_MARKS: [char; 3] = ['*', '?', '['];

pub fn is_glob(path: &str) -> bool {
    path.contains(GLOB_MARKS)
}

/// The folders that `path` spells out before its first glob mark or its last name, with their closing slash.
pub fn fixed_folders(path: &str) -> &str {
    let before_mark = path.split(GLOB_MARKS).next().unwrap_or_default();
    &path[..before_mark.rfind('/').map_or(0, |slash| slash + 1)]
}
