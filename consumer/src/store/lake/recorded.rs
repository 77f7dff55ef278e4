//! The removals that the lake has recorded: a file for each in `_removals`, numbered in the order in which they came.
//!
//! They lie outside the tables, so they outlive any of those, and no commit repeats a list of users.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use object_store::PutMode;
use sparkify_schemas::{Order, Removal, Removals};
use xxhash_rust::xxh3::xxh3_64;

use super::objects::{Objects, Tag};
use crate::store::contract::Moved;

pub const FOLDER: &str = "_removals";
/// The lake's name in an [`Order::Retain`].
pub const STORE: &str = "lake";

#[derive(Default)]
pub struct Recorded {
    /// A removal's number is its place here.
    pub list: Vec<Removal>,
    /// The same ones.
    pub rules: Arc<Removals>,
    /// That of the last file.
    tag: Option<Tag>,
}

fn path(number: usize) -> String {
    format!("{FOLDER}/{number:010}.json")
}

impl Recorded {
    pub fn read(objects: &Objects) -> Result<Recorded> {
        let mut recorded = Recorded::default();
        recorded.refresh(objects)?;
        Ok(recorded)
    }

    /// Reads those that are new, or all again if the folder was deleted or replaced.
    pub fn refresh(&mut self, objects: &Objects) -> Result<()> {
        let next = objects.tag(&path(self.list.len()));
        if self.tag_of_last(objects)? != self.tag {
            *self = Recorded::default();
        } else if next.wait()?.is_none() {
            return Ok(());
        }
        for content in objects.get_each((self.list.len()..).map(path)) {
            let Some(content) = content? else { break };
            let damaged = || format!("{} is damaged; restore it, or delete it", path(self.list.len()));
            self.list.push(serde_json::from_slice(&content).with_context(damaged)?);
        }
        (self.rules, self.tag) = (Removals::new(self.list.clone()).into(), self.tag_of_last(objects)?);
        Ok(())
    }

    fn tag_of_last(&self, objects: &Objects) -> Result<Option<Tag>> {
        self.list.len().checked_sub(1).map_or(Ok(None), |last| objects.tag(&path(last)).wait())
    }

    /// Keeps those that it lacks. Another process may take a number first, for the same removal or another.
    pub fn add(&mut self, objects: &Objects, removals: &[Removal]) -> Result<()> {
        for removal in removals {
            while !self.list.iter().any(|known| known.id == removal.id) {
                let number = self.list.len();
                objects.put(&path(number), serde_json::to_vec(removal)?.into(), PutMode::Create).wait()?;
                self.refresh(objects)?;
                ensure!(self.list.len() > number, Moved);
            }
        }
        Ok(())
    }

    /// Refuses rows that were chosen without one of the recorded removals.
    pub fn require_known(&self, known: &Removals) -> Result<()> {
        // Both lists have one order, so each search goes on where the last ended.
        let mut known = known.list().iter();
        ensure!(self.rules.list().iter().all(|removal| known.any(|it| it.id == removal.id)), Moved);
        Ok(())
    }

    /// What a table notes once it has carried out the first `count` removals.
    ///
    /// A digest is as short as a count, and is not mistaken if the folder is lost and fills with other removals.
    pub fn mark(&self, count: usize) -> u64 {
        self.marks().nth(count).expect("that many are recorded")
    }

    /// The inverse of [`Recorded::mark`].
    pub fn count_of(&self, mark: u64) -> Option<usize> {
        self.marks().position(|known| known == mark)
    }

    fn marks(&self) -> impl Iterator<Item = u64> {
        let sums = self.list.iter().scan(0, |sum: &mut u64, removal| {
            *sum = sum.wrapping_add(xxh3_64(removal.id.as_bytes()));
            Some(*sum)
        });
        [0].into_iter().chain(sums)
    }

    /// The number of the removal that set the lake's retention.
    pub fn retention_number(&self) -> Option<usize> {
        let is_ours = |removal: &&Removal| matches!(&removal.order, Order::Retain { store, .. } if store == STORE);
        let latest = self.rules.list().iter().rfind(is_ours)?;
        self.list.iter().position(|removal| removal.id == latest.id)
    }

    /// Whether any may have taken events out of the lake.
    pub fn takes_events(&self) -> bool {
        let takes = |removal: &Removal| matches!(removal.order, Order::Forget { .. } | Order::Retract { .. });
        self.list.iter().any(takes) || self.retention_number().is_some()
    }
}

/// The last goes first, so that an interruption leaves no file beyond a missing one.
pub fn destroy(objects: &Objects) -> Result<()> {
    let mut numbers = (0..Recorded::read(objects)?.list.len()).rev();
    numbers.try_for_each(|number| objects.delete("", [path(number)]))?;
    objects.sweep(FOLDER, SystemTime::now());
    Ok(())
}
