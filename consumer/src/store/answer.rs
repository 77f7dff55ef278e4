//! What the stores' answers have in common, so that one function can print any of them.

/// A row of an answer. Each field is a column.
pub trait AnswerRow: serde::Serialize {
    /// The fields' names, in order. An answer with no rows still has its header.
    const COLUMNS: &[&str];
}

/// Declares structs that are [`AnswerRow`]s.
macro_rules! answer_rows {
    ($($(#[$attribute:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $type:ty,)* })*) => {$(
        $(#[$attribute])*
        #[derive(serde::Serialize)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $crate::store::answer::AnswerRow for $name {
            const COLUMNS: &[&str] = &[$(stringify!($field)),*];
        }
    )*};
}

pub(super) use answer_rows;
