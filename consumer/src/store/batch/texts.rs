//! Many short texts in little memory.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::num::NonZeroU32;

use hashbrown::{DefaultHashBuilder, HashTable};

/// Equal within one [`Texts`] exactly when the texts are.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TextId(NonZeroU32);

/// Each distinct text once, in one allocation.
pub struct Texts {
    all: String,
    /// Text `n` lies between `ends[n - 1]` and `ends[n]`.
    ends: Vec<u32>,
    ids: HashTable<TextId>,
    hasher: DefaultHashBuilder,
}

impl Default for Texts {
    fn default() -> Self {
        Texts { all: String::new(), ends: vec![0], ids: HashTable::new(), hasher: DefaultHashBuilder::default() }
    }
}

impl Texts {
    pub fn id(&mut self, text: &str) -> TextId {
        let Texts { all, ends, ids, hasher } = self;
        let rehash = |&id: &TextId| hasher.hash_one(slice(all, ends, id));
        let entry = ids.entry(hasher.hash_one(text), |&id| slice(all, ends, id) == text, rehash);
        let add = || {
            let id = NonZeroU32::new(ends.len() as u32).expect("`ends` starts with one entry");
            all.push_str(text);
            ends.push(all.len().try_into().expect("the texts fit in 4 GiB"));
            TextId(id)
        };
        *entry.or_insert_with(add).get()
    }

    #[inline]
    pub fn get(&self, id: TextId) -> &str {
        slice(&self.all, &self.ends, id)
    }

    #[inline(always)]
    pub fn borrow(&self, id: Option<TextId>) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(self.get(id?)))
    }

    /// It does not read the text, which among many would miss the cache.
    pub fn length(&self, id: TextId) -> usize {
        span(&self.ends, id).len()
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.ends.len() - 1
    }

    /// Roughly the memory in use.
    pub fn bytes(&self) -> usize {
        self.all.len() + 12 * self.ends.len()
    }
}

#[inline]
fn slice<'a>(all: &'a str, ends: &[u32], id: TextId) -> &'a str {
    &all[span(ends, id)]
}

#[inline]
fn span(ends: &[u32], id: TextId) -> std::ops::Range<usize> {
    let index = id.0.get() as usize;
    ends[index - 1] as usize..ends[index] as usize
}
