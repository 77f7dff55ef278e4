//! Follows standard input or a named pipe, with a thread of its own because reading blocks.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};

use anyhow::Result;

use super::table::TableSettings;
use super::text::Text;
use crate::load::{Intake, Origin};

pub struct Pipe {
    arrivals: Receiver<io::Result<Vec<u8>>>,
    unread: Vec<u8>,
    text: Text,
    pub is_closed: bool,
}

impl Pipe {
    const QUEUED_READS: usize = 256;

    /// With no `path`, it is standard input.
    pub fn open(name: &str, path: Option<PathBuf>, tables: TableSettings) -> Pipe {
        let (sender, arrivals) = sync_channel(Self::QUEUED_READS);
        std::thread::spawn(move || {
            if let Err(error) = forward(path, &sender) {
                // This fails only if nobody listens any more.
                let _ = sender.send(Err(error));
            }
        });
        Pipe { arrivals, unread: Vec::new(), text: Text::new(Origin::new(name, name), tables), is_closed: false }
    }

    pub fn read_new(&mut self, intake: &mut Intake) -> Result<()> {
        let known = self.unread.len();
        for _ in 0..Self::QUEUED_READS {
            match self.arrivals.try_recv() {
                Ok(bytes) => self.unread.extend(bytes?),
                Err(state) => {
                    self.is_closed = state == TryRecvError::Disconnected;
                    break;
                }
            }
        }
        if self.unread.len() == known && !self.is_closed {
            return Ok(());
        }
        let offset = self.text.offset;
        let outcome = self.text.read(&mut &self.unread[..], !self.is_closed, intake);
        self.unread.drain(..(self.text.offset - offset) as usize);
        // Text that is refused stays unread, and would pile up if the pipe were read on.
        self.is_closed |= outcome.is_err() && self.text.offset == offset;
        outcome
    }
}

/// Passes on what is read, until the pipe closes or nobody listens.
fn forward(path: Option<PathBuf>, sender: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut reader: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(path)?),
        None => Box::new(io::stdin()),
    };
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = reader.read(&mut buffer)?;
        if length == 0 || sender.send(Ok(buffer[..length].into())).is_err() {
            return Ok(());
        }
    }
}
