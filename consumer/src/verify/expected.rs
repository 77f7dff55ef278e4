//! Reads the topics, accounts for each record, and enters the rows that it calls for.

use anyhow::Result;
use hashbrown::HashSet;
use rdkafka::Message;
use sparkify_runtime::{Cluster, DeadLetter};
use sparkify_schemas::tables::ARTISTS;
use sparkify_schemas::{Content, Decoded, Kind, Recency, Table, Winner};
use xxhash_rust::xxh3::xxh3_128;

use super::entry::{Claim, Origin};
use super::ledger::Ledger;
use super::{Audit, Mode};
use crate::kafka::{Cursor, DeadLetterSender, dead_letter, dead_letter_id, read_all, read_dead_letters};
use crate::store::position::next_offset;

/// What the dead-letter topic has.
pub struct BadRecords {
    ids: HashSet<u128>,
    is_complete: bool,
}

impl BadRecords {
    pub async fn read(cluster: &Cluster) -> Result<BadRecords> {
        let mut ids = HashSet::new();
        let is_complete = read_dead_letters(cluster, |letter| {
            ids.insert(xxh3_128(letter.id.as_bytes()));
            Ok(())
        });
        Ok(BadRecords { is_complete: is_complete.await?, ids })
    }
}

impl Audit<'_> {
    pub(super) async fn expect(&mut self, kind: Kind, ledger: &mut Ledger, bad: &mut BadRecords) -> Result<()> {
        let settings = self.cluster.settings();
        let extents = self.basis.extents.clone();
        let (mut cursors, mut sources) = (Vec::new(), Vec::new());
        for (index, (source, held)) in extents.iter().enumerate().filter(|(_, (source, _))| source.kind == kind) {
            cursors.push(Cursor::new(settings.namespace.topic(kind), source.partition, held.clone()));
            sources.push((index, source, next_offset(&self.basis.positions, source)));
        }
        let (sender, mut unsent) = (DeadLetterSender::new(settings), Vec::<DeadLetter>::new());
        read_all(settings, cursors, async |cursor, record| {
            let (index, source, position) = sources[cursor];
            let origin = Some(Origin { source: index, offset: record.offset() }).filter(|it| it.offset < position);
            let has_rows = crate::kafka::message(source, record).decode(kind).map(|it| self.enter(&it, origin, ledger));
            let account = self.report.account(kind);
            account.records += 1;
            match has_rows.map_or_else(|rejection| Ok(Err(rejection)), |entered| entered.map(Ok))? {
                _ if origin.is_none() => account.pending += 1,
                // Whether it is stored or a duplicate shows when its row is judged.
                Ok(true) => {}
                Ok(false) => account.not_a_play += 1,
                Err(_) if bad.ids.contains(&xxh3_128(dead_letter_id(source, record.offset()).as_bytes())) => {
                    account.dead_letter += 1;
                }
                Err(_) if !bad.is_complete => {
                    account.dead_letter += 1;
                    self.report.expired_dead_letters += 1;
                }
                Err(rejection) => {
                    let letter = dead_letter(source, record, rejection);
                    self.report.lacks_dead_letter(kind, &letter.source);
                    if self.mode == Mode::Repair {
                        self.report.repaired += 1;
                        unsent.push(letter);
                    }
                }
            }
            if unsent.len() >= 100 {
                sender.send(std::mem::take(&mut unsent)).await?;
            }
            Ok(())
        })
        .await?;
        sender.send(unsent).await
    }

    fn index(&self, wanted: &Table) -> Option<usize> {
        self.profile.tables.iter().position(|layout| layout.name == wanted.name)
    }

    /// Says whether the record is a song or a play.
    fn enter(&self, record: &Decoded, origin: Option<Origin>, ledger: &mut Ledger) -> Result<bool> {
        let link = record.play().and_then(|play| self.catalogue.link(play.match_key()));
        let mut outcome = Ok(record.play().is_some() || matches!(record.content, Content::Song(_)));
        for (index, table) in self.profile.tables.iter().enumerate() {
            table.row_of(record, link, &mut |row| {
                let rank = match table.winner {
                    Winner::LatestRecord => None,
                    Winner::NewestPlay(recency) => recency(row),
                    Winner::LowestSong => return,
                };
                if let Err(error) = ledger.add(index, row, claim(origin, rank)) {
                    outcome = Err(error);
                }
            });
        }
        outcome
    }

    pub(super) fn expect_artists(&self, ledger: &mut Ledger) -> Result<()> {
        let Some(index) = self.index(ARTISTS) else { return Ok(()) };
        self.catalogue.artist_rows().try_for_each(|row| ledger.add(index, &row?, Claim::Derived))
    }
}

/// `origin` is `None` for a record that the store has not passed.
fn claim(origin: Option<Origin>, rank: Option<Recency>) -> Claim {
    origin.map_or(Claim::Pending, |origin| Claim::Expected { origin, rank })
}
