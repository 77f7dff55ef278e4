//! Opens gzip, zstd, zip and tar, told by their first bytes, within limits on depth and growth.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use hashbrown::HashSet;
use zip::ZipArchive;

use super::litter::{hidden_part, may_be_litter};
use super::retry::is_system_error;
use super::table::TableSettings;
use super::text::Text;
use crate::load::{Intake, Origin};

/// A `.tar.gz` is two layers.
const MAX_LAYERS: usize = 5;
/// Real logs shrink 10 to 30 times.
const MAX_GROWTH: u64 = 500;
/// This much may be unpacked from a source of any size.
const FREE_BYTES: u64 = 64 << 20;
/// 128 MiB, as in the zstd command.
const MAX_ZSTD_WINDOW_LOG: u32 = 27;
/// Enough to hold tar's mark.
const MARK_BYTES: usize = 262;

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Gzip,
    Zstd,
    Zip,
    Tar,
    Utf16,
    Plain,
}

impl Packing {
    pub fn of(head: &[u8]) -> Packing {
        match head {
            [0x1f, 0x8b, ..] => Packing::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Packing::Zstd,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Packing::Zip,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Packing::Utf16,
            _ if head.get(257..262) == Some(b"ustar") && head[..100].contains(&0) => Packing::Tar,
            _ => Packing::Plain,
        }
    }
}

pub fn file(name: &str, file: &File, tables: TableSettings, intake: &mut Intake) -> Result<()> {
    let growth = Growth::default();
    let mut packed = Metered { reader: file, on_read: |bytes| growth.add_packed(bytes) };
    let head = head(&mut packed)?;
    let mut unpacker = Unpacker { outer_name: name, growth: &growth, tables, intake, skipped: HashSet::new() };
    // A zip is read from its end. Any that is not a file on disk is first copied to one.
    if Packing::of(&head) == Packing::Zip && packed.rewind().is_ok() {
        return unpacker.zip(name, packed, 1);
    }
    unpacker.open(name, &mut head.chain(packed), 0)
}

pub fn stream(name: &str, reader: &mut dyn Read, tables: TableSettings, intake: &mut Intake) -> Result<()> {
    let growth = Growth::default();
    let mut packed = Metered { reader, on_read: |bytes| growth.add_packed(bytes) };
    Unpacker { outer_name: name, growth: &growth, tables, intake, skipped: HashSet::new() }.open(name, &mut packed, 0)
}

pub fn head(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(MARK_BYTES);
    reader.take(MARK_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

struct Unpacker<'a> {
    outer_name: &'a str,
    growth: &'a Growth,
    tables: TableSettings,
    intake: &'a mut Intake,
    skipped: HashSet<String>,
}

impl Unpacker<'_> {
    fn open(&mut self, name: &str, reader: &mut dyn Read, layers: usize) -> Result<()> {
        ensure!(layers <= MAX_LAYERS, "archives are nested more than {MAX_LAYERS} deep, which is the limit");
        let growth = self.growth;
        let mut reader =
            Metered { reader, on_read: |bytes| if layers > 0 { growth.add_unpacked(bytes) } else { Ok(()) } };
        let head = head(&mut reader)?;
        let mut reader = head.chain(reader);
        match Packing::of(&head) {
            Packing::Gzip => self.open(name, &mut MultiGzDecoder::new(reader), layers + 1).context("as gzip"),
            Packing::Zstd => {
                let mut decoder = zstd::Decoder::new(reader)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                self.open(name, &mut decoder, layers + 1).context("as zstd")
            }
            Packing::Zip => {
                let mut copy = tempfile::spooled_tempfile(1 << 20);
                io::copy(&mut reader, &mut copy)?;
                self.zip(name, copy, layers + 1)
            }
            Packing::Tar => self.tar(name, &mut reader, layers + 1),
            Packing::Utf16 => self.text(name, &mut DecodeReaderBytesBuilder::new().build(reader)),
            Packing::Plain => self.text(name, &mut reader),
        }
    }

    fn text(&mut self, name: &str, reader: &mut dyn Read) -> Result<()> {
        Text::new(Origin::new(name, self.outer_name), self.tables).read(reader, false, self.intake)
    }

    fn zip(&mut self, name: &str, reader: impl Read + Seek, layers: usize) -> Result<()> {
        let mut archive = ZipArchive::new(BufReader::new(reader)).context("a damaged or incomplete zip")?;
        if ["[Content_Types].xml", "content.xml"].iter().any(|mark| archive.index_for_name(mark).is_some()) {
            ensure!(may_be_litter(name), "found a spreadsheet or other office document; save it as CSV");
            self.intake.skip(name);
            return Ok(());
        }
        // By name, as in a folder, so that ties in `ts` fall the same way.
        let mut members: Vec<(String, usize)> = archive.file_names().map(String::from).zip(0..).collect();
        members.sort_by(|(one, _), (other, _)| one.split('/').cmp(other.split('/')));
        for (path, index) in members.iter().filter(|(path, _)| !path.ends_with(['/', '\\'])) {
            let mut member = archive.by_index(*index).with_context(|| path.clone())?;
            if !member.is_symlink() {
                self.member(name, path, &mut member, layers)?;
            }
        }
        Ok(())
    }

    fn tar(&mut self, name: &str, reader: &mut dyn Read, layers: usize) -> Result<()> {
        let mut archive = tar::Archive::new(reader);
        for member in archive.entries()? {
            let mut member = member.context("a damaged or incomplete tar")?;
            if member.header().entry_type().is_file() {
                let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
                self.member(name, &path, &mut member, layers)?;
            }
        }
        // A compressor's checksum comes after tar's end mark.
        io::copy(archive.into_inner(), &mut io::sink())?;
        Ok(())
    }

    /// Refuses a bad member by itself, and fails only if the rest of the archive should not be read.
    fn member(&mut self, archive: &str, path: &str, reader: &mut dyn Read, layers: usize) -> Result<()> {
        let name = format!("{archive}/{path}");
        if let Some(hidden) = hidden_part(path) {
            // As on disk, a hidden folder is named once rather than each file in it.
            let hidden = format!("{archive}/{hidden}");
            if self.skipped.insert(hidden.clone()) {
                self.intake.skip(&hidden);
            }
        } else if let Err(cause) = self.open(&name, reader, layers) {
            if self.growth.is_past_limit() || self.intake.is_stopped() || is_system_error(&cause) {
                return Err(cause);
            }
            self.intake.refuse(&name, &cause);
        }
        Ok(())
    }
}

/// How many bytes were read from one source, and how many were unpacked from it in all its layers.
#[derive(Default)]
struct Growth {
    packed: Cell<u64>,
    unpacked: Cell<u64>,
}

impl Growth {
    fn add_packed(&self, bytes: u64) -> io::Result<()> {
        self.packed.update(|packed| packed + bytes);
        Ok(())
    }

    fn add_unpacked(&self, bytes: u64) -> io::Result<()> {
        self.unpacked.update(|unpacked| unpacked + bytes);
        if self.is_past_limit() {
            return Err(io::Error::other(format!(
                "it expands more than {MAX_GROWTH} times, which is the limit; if that is right, unpack it first"
            )));
        }
        Ok(())
    }

    fn is_past_limit(&self) -> bool {
        self.unpacked.get() > FREE_BYTES + MAX_GROWTH * self.packed.get()
    }
}

/// Reports the size of each read.
struct Metered<R, F> {
    reader: R,
    on_read: F,
}

impl<R: Read, F: Fn(u64) -> io::Result<()>> Read for Metered<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.reader.read(buffer)?;
        (self.on_read)(bytes as u64)?;
        Ok(bytes)
    }
}

impl<R: Seek, F> Seek for Metered<R, F> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.reader.seek(position)
    }
}
