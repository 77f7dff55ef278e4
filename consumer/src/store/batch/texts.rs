//! Many short texts in little memory: each distinct one once, in one allocation.

use std::borrow::Cow;

use string_interner::{DefaultStringInterner, DefaultSymbol, Symbol};

/// Equal within one [`Texts`] exactly when the texts are.
pub type TextId = DefaultSymbol;

/// What the interner holds for a text besides its bytes: where it ends, and its place in a hash table.
const OVERHEAD: usize = 16;

#[derive(Default)]
pub struct Texts {
    interner: DefaultStringInterner,
    bytes: usize,
}

impl Texts {
    pub fn id(&mut self, text: &str) -> TextId {
        let known = self.interner.len();
        let id = self.interner.get_or_intern(text);
        if self.interner.len() > known {
            self.bytes += OVERHEAD + text.len();
        }
        id
    }

    /// Ids are numbered from 0, in the order in which they were given.
    pub fn number(id: TextId) -> usize {
        id.to_usize()
    }

    pub fn find(&self, text: &str) -> Option<TextId> {
        self.interner.get(text)
    }

    #[inline]
    pub fn get(&self, id: TextId) -> &str {
        self.interner.resolve(id).expect("the id came from these texts")
    }

    #[inline(always)]
    pub fn borrow(&self, id: Option<TextId>) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(self.get(id?)))
    }

    /// Roughly the memory in use.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
