//! The lake's files, on disk or S3, by their names within the namespace's folder. Calls block.

use std::collections::VecDeque;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use delta_kernel::{Engine, KernelError};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use sparkify_runtime::{Permanent, explain_s3_error};
use tokio::runtime::{Builder, Runtime};

use crate::store::contract::Pulse;

/// The Delta kernel wants a URL, though the store alone decides what is reached. This one has the form of an S3
/// directory bucket, which makes the kernel sort each listing, as those of a disk need.
const KERNEL_ROOT: &str = "s3://lake--x-s3";

/// Files fetched ahead of the one being decoded.
const READ_AHEAD: usize = 4;

/// Carries out every request, so that a caller needs no runtime of its own, and requests go on while it computes.
static REQUESTS: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(2)
        .max_blocking_threads(8)
        .enable_all()
        .build()
        .expect("threads can start")
});

#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    engine: Arc<dyn Engine>,
    /// Set for a lake on disk.
    pub folder: Option<PathBuf>,
    /// Beats with each answer.
    pub pulse: Pulse,
    is_closed: Arc<AtomicBool>,
}

pub struct Listed {
    /// Within the folder that was listed.
    pub name: String,
    pub modified: SystemTime,
}

/// An entity tag, which tells a file from an earlier one of the same name.
pub type Tag = String;

/// A request that is under way.
pub struct Pending<T>(mpsc::Receiver<Result<T>>);

impl<T> Pending<T> {
    pub fn wait(self) -> Result<T> {
        self.0.recv().context("a request was cut short")?
    }
}

impl Objects {
    /// The folder need not exist, and only a put makes it.
    pub fn on_disk(folder: &std::path::Path) -> Result<Objects> {
        let existing = folder.ancestors().find(|path| path.exists()).context("the folder has no root")?;
        if !existing.is_dir() {
            bail!(Permanent(format!("{} is not a folder", existing.display())));
        }
        let disk = LocalFileSystem::new_with_prefix(existing)?.with_fsync(true);
        let objects = Objects::within(disk, &folder.strip_prefix(existing)?.to_string_lossy())?;
        Ok(Objects { folder: Some(folder.into()), ..objects })
    }

    pub fn within(store: impl ObjectStore, prefix: &str) -> Result<Objects> {
        let prefix = Path::parse(prefix).map_err(|error| Permanent(error.to_string()))?;
        let store: Arc<dyn ObjectStore> = Arc::new(PrefixStore::new(store, prefix));
        let engine = DefaultEngineBuilder::new(store.clone())
            .with_task_executor(Arc::new(TokioMultiThreadExecutor::new(REQUESTS.handle().clone())))
            .with_buffer_size(NonZero::new(32).expect("it is not zero"))
            .build();
        Ok(Objects {
            store,
            engine: Arc::new(engine),
            folder: None,
            pulse: Pulse::default(),
            is_closed: Arc::default(),
        })
    }

    /// Fails every later request, which ends any work that nobody waits for any more.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    fn start<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        name: &str,
        request: impl FnOnce(Objects, Path) -> F + Send + 'static,
    ) -> Pending<T> {
        let (objects, path, (answer, pending)) = (self.clone(), Path::parse(name), mpsc::channel());
        let send = async move {
            ensure!(!objects.is_closed.load(Ordering::Relaxed), "the connection was closed");
            let outcome = request(objects.clone(), path?).await?;
            objects.pulse.beat();
            Ok(outcome)
        };
        REQUESTS.spawn(async move { _ = answer.send(send.await) });
        Pending(pending)
    }

    /// `None` if there is no such file.
    pub fn tag(&self, name: &str) -> Pending<Option<Tag>> {
        self.start(name, async |objects, path| {
            Ok(found(objects.store.head(&path).await)?.map(|meta| meta.e_tag.unwrap_or_default()))
        })
    }

    pub fn get(&self, name: &str) -> Pending<Option<Bytes>> {
        self.start(name, async |objects, path| found(async { objects.store.get(&path).await?.bytes().await }.await))
    }

    /// [`Objects::get`] for each name in turn, with the next few on their way.
    pub fn get_each(&self, mut names: impl Iterator<Item = String>) -> impl Iterator<Item = Result<Option<Bytes>>> {
        let mut asked = VecDeque::new();
        std::iter::from_fn(move || {
            let ahead = names.by_ref().take(READ_AHEAD + 1 - asked.len());
            asked.extend(ahead.map(|name| self.get(&name)));
            asked.pop_front().map(Pending::wait)
        })
    }

    /// Every file at any depth under `folder`, by name.
    pub fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let list = async |objects: Objects, folder: Path| {
            let (mut listing, mut files) = (objects.store.list(Some(&folder)), Vec::new());
            while let Some(meta) = listing.try_next().await.map_err(explain_s3_error)? {
                let name = meta.location.as_ref()[folder.as_ref().len()..].trim_start_matches('/').into();
                files.push(Listed { name, modified: meta.last_modified.into() });
                objects.pulse.beat();
            }
            files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            Ok(files)
        };
        self.start(folder, list).wait()
    }

    /// Writes a whole file durably, in one step. The answer is whether the condition in `mode` held.
    pub fn put(&self, name: &str, content: Bytes, mode: PutMode) -> Pending<bool> {
        self.start(name, async |objects, path| match objects.store.put_opts(&path, content.into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
            Err(error) => Err(explain(error)),
        })
    }

    pub fn delete(&self, folder: &str, names: impl IntoIterator<Item = String>) -> Result<()> {
        let paths = names.into_iter().map(|name| Path::parse(format!("{folder}/{name}")));
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        let delete = async |objects: Objects, _| {
            let mut deletions = objects.store.delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(deletion) = deletions.next().await {
                found(deletion)?;
                objects.pulse.beat();
            }
            Ok(())
        };
        self.start(folder, delete).wait()
    }

    /// On disk, removes what killed puts left under `folder` before `before`, and then the folders that are empty.
    ///
    /// A put writes to `NAME#NUMBER` first, and listings hide such names.
    pub fn sweep(&self, folder: &str, before: SystemTime) {
        let Some(root) = &self.folder else { return };
        for entry in walkdir::WalkDir::new(root.join(folder)).contents_first(true).into_iter().flatten() {
            let name = entry.file_name().to_string_lossy();
            let is_draft = name.rsplit_once('#').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
            if entry.file_type().is_dir() {
                _ = std::fs::remove_dir(entry.path());
            } else if is_draft && entry.path().metadata().and_then(|it| it.modified()).is_ok_and(|time| time < before) {
                _ = std::fs::remove_file(entry.path());
            }
        }
    }

    /// Lets the Delta kernel work on the table in `folder`, which it is given as a URL.
    pub fn with_kernel<T: Send>(
        &self,
        folder: &str,
        work: impl FnOnce(&dyn Engine, &str) -> Result<T, KernelError> + Send,
    ) -> Result<T> {
        // The kernel panics on a thread that runs a single-threaded runtime, which the caller's may be.
        let work = || work(&*self.engine, &format!("{KERNEL_ROOT}/{folder}/"));
        let outcome = std::thread::scope(|scope| scope.spawn(work).join()).ok().context("the Delta kernel failed")?;
        let value = outcome.map_err(explain_kernel_error)?;
        self.pulse.beat();
        Ok(value)
    }
}

/// Runs work that blocks, so that the caller's timeouts and signals still act.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await?
}

/// The mode of a put that replaces the file only while it has this tag.
pub fn if_match(tag: &Tag) -> PutMode {
    PutMode::Update(UpdateVersion { e_tag: Some(tag.clone()), version: None })
}

fn found<T>(outcome: object_store::Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error @ Error::NotFound { .. }) if !error.to_string().contains("NoSuchBucket") => Ok(None),
        Err(error) => Err(explain(error)),
    }
}

fn explain(error: Error) -> anyhow::Error {
    let causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    let on_disk = causes.filter_map(|cause| cause.downcast_ref::<std::io::Error>()).last();
    match on_disk.filter(|cause| cause.kind() == std::io::ErrorKind::PermissionDenied) {
        Some(cause) => Permanent(format!("cannot use that folder: {cause}")).into(),
        None => explain_s3_error(error),
    }
}

fn explain_kernel_error(error: KernelError) -> anyhow::Error {
    match error {
        KernelError::Backtraced { source, .. } => explain_kernel_error(*source),
        KernelError::ObjectStore(error) => explain(error),
        error => error.into(),
    }
}
