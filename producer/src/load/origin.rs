//! The file that a record comes from.

use std::sync::OnceLock;

use sparkify_schemas::Kind;

use super::folder_fields::FolderFields;

/// A file, or a member of an archive.
pub struct Origin {
    pub name: String,
    /// How much of the name is the file on disk, or the object.
    outer_length: usize,
    /// What its first recognizable record is.
    pub kind: OnceLock<Kind>,
    pub folder_fields: FolderFields,
    identity: OnceLock<String>,
}

impl Origin {
    /// `name` starts with `outer_name`, and is longer for a member of an archive.
    pub fn new(name: &str, outer_name: &str) -> Origin {
        Origin {
            name: name.into(),
            outer_length: outer_name.len(),
            kind: OnceLock::new(),
            folder_fields: FolderFields::of(name),
            identity: OnceLock::new(),
        }
    }

    /// A name that is the same by whatever path the file was reached.
    pub fn identity(&self) -> &str {
        self.identity.get_or_init(|| {
            let (outer, member) = self.name.split_at(self.outer_length);
            match std::fs::canonicalize(outer) {
                Ok(path) => format!("{}{member}", path.display()),
                // A pipe's name differs from run to run.
                Err(_) if outer.starts_with("/dev/fd/") => member.into(),
                Err(_) => self.name.clone(),
            }
        })
    }
}
