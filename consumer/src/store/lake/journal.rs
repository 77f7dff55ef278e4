//! Makes one process the lake's only writer, whatever the ones before it still do.
//!
//! A writer announces each wave of puts in the state file before it sends them, and each put names the version that it
//! replaces. To take over, a writer saves the state file, after which its predecessor can announce nothing more. Then
//! it rewrites each announced file that is still at the named version, after which no put that is frozen in a process
//! or delayed in the network can succeed. Puts that did land are ahead of the position, and are simply made again.

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use super::file::{File, encode};
use super::folders;
use super::objects::{AT_ONCE, Objects, Version};
use super::state::State;
use crate::store::batch::columns::Columns;

/// A wave is sent when it has this much, which bounds the memory of a write and the work of a takeover.
const WAVE_BYTES: usize = 8 << 20;
const WAVE_FILES: usize = 256;

pub struct Journal {
    pub objects: Objects,
    inner: Mutex<Inner>,
}

struct Inner {
    state: State,
    wave: Vec<Put>,
}

pub struct Put {
    pub name: String,
    pub content: Bytes,
    /// The version from which the content was worked out; `None` for a new file.
    pub replaces: Option<Version>,
}

impl Journal {
    pub async fn take_over(objects: &Objects, mut state: State) -> Result<Journal> {
        if !state.announced.is_empty() {
            // The list stays in the file until it is dealt with, in case this writer stops too.
            state.save(objects).await?;
            let fences = stream::iter(std::mem::take(&mut state.announced)).map(Ok);
            fences.try_for_each_concurrent(AT_ONCE, |(name, version)| fence(objects, name, version)).await?;
        }
        // With nothing announced, this writer's own first announcement shuts the other out.
        objects.disk.iter().for_each(|disk| disk.sweep_drafts());
        Ok(Journal { objects: objects.clone(), inner: Mutex::new(Inner { state, wave: Vec::new() }) })
    }

    /// Changes to it are saved with the next wave, ahead of that wave's files.
    pub fn state(&mut self) -> &mut State {
        &mut self.inner.get_mut().state
    }

    /// Reads do not see the file until it is flushed, and it may not be staged again before that.
    pub async fn stage(&self, put: Put) -> Result<()> {
        let mut inner = self.inner.lock().await;
        inner.wave.push(put);
        if inner.wave.len() >= WAVE_FILES || inner.wave.iter().map(|put| put.content.len()).sum::<usize>() >= WAVE_BYTES
        {
            inner.send(&self.objects).await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.inner.get_mut().send(&self.objects).await
    }

    /// Makes the staged files durable, and only then the `change` to the state.
    pub async fn commit(&mut self, change: impl FnOnce(&mut State)) -> Result<()> {
        self.flush().await?;
        let state = &mut self.inner.get_mut().state;
        state.announced.clear();
        change(state);
        state.save(&self.objects).await
    }
}

impl Inner {
    async fn send(&mut self, objects: &Objects) -> Result<()> {
        if self.wave.is_empty() {
            return Ok(());
        }
        self.state.announced = self.wave.iter().map(|put| (put.name.clone(), put.replaces.clone())).collect();
        self.state.save(objects).await?;
        let send = async |put: Put| objects.put(&put.name, put.content, put.replaces).await.map(drop);
        stream::iter(self.wave.drain(..)).map(Ok).try_for_each_concurrent(AT_ONCE, send).await
    }
}

/// Gives the file a new version with the same rows, or makes it with none.
async fn fence(objects: &Objects, name: String, announced: Option<Version>) -> Result<()> {
    if objects.version(&name).await? != announced {
        return Ok(());
    }
    let table = folders::table_of(&name).with_context(|| format!("{name} is in no table"))?;
    let (content, version) = objects.get(&name).await?.unzip();
    let content = {
        let rows = content.map_or(Ok(Columns::new(table)), |content| File { name: &name, content }.rows(table))?;
        encode(table, &rows.sorted())?
    };
    objects.put(&name, content, version).await.map(drop)
}
