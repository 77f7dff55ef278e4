//! Reads the history, accounts for each record, and enters the rows that it calls for.

use std::time::Duration;

use anyhow::Result;
use hashbrown::HashSet;
use sparkify_runtime::{Cluster, DeadLetter};
use sparkify_schemas::{Content, Decoded, Kind, Message, Rejection, Removals, Winner};
use xxhash_rust::xxh3::xxh3_128;

use super::Audit;
use super::entry::{Claim, Fate, Origin, Witness};
use crate::ingest::{Filtered, Records};
use crate::kafka::{DeadLetterSender, Silence, dead_letter, dead_letter_id, read_dead_letters};
use crate::store::position::{Position, Positions, next_offset};

/// What the dead-letter topic has.
pub struct KnownLetters {
    ids: HashSet<u128>,
    is_complete: bool,
}

impl KnownLetters {
    pub fn read(cluster: &Cluster) -> Result<KnownLetters> {
        let mut ids = HashSet::new();
        let is_complete = read_dead_letters(cluster, &Removals::default(), |letter| {
            ids.insert(xxh3_128(letter.id.as_bytes()));
            Ok(())
        })?;
        Ok(KnownLetters { ids, is_complete })
    }
}

/// How far the store has got in one source.
struct Marks {
    /// The source's index in the history.
    source: usize,
    generation: u32,
    stored_until: i64,
    /// Where the records end whose effects on other rows are complete too.
    settled_until: i64,
    kafka_from: i64,
    end: i64,
}

impl Audit<'_> {
    pub(super) async fn expect(&mut self, kind: Kind) -> Result<()> {
        let (mut marks, mut from) = (Vec::new(), Positions::new());
        let settled = self.stored.settled.as_ref().unwrap_or(&self.stored.positions);
        for (index, (source, part)) in self.history.parts().enumerate().filter(|(_, (source, _))| source.kind == kind) {
            let (stored_until, settled_until) =
                (next_offset(&self.stored.positions, source), next_offset(settled, source));
            marks.push(Marks {
                source: index,
                stored_until,
                settled_until,
                generation: part.generation,
                kafka_from: part.kafka_from,
                end: part.end,
            });
            from.insert(source.clone(), Position::default());
        }
        let settings = self.cluster.settings();
        let mut records = Records::open(settings, self.profile, &self.history, &from)?;
        let (sender, mut unsent, mut silence) = (DeadLetterSender::new(settings), Vec::new(), Silence::default());
        while records.has_backlog() {
            let entered = records.next(Duration::from_millis(20), |index, message| {
                let is_wanted = message.offset < marks[index].end;
                is_wanted.then(|| self.account_for(kind, message, &marks[index], &mut unsent))
            })?;
            let entered = entered.flatten();
            silence.note(entered.is_some(), settings)?;
            entered.unwrap_or(Ok(()))?;
            if unsent.len() >= 100 {
                sender.send(std::mem::take(&mut unsent)).await?;
            }
        }
        records.close_in_background();
        sender.send(unsent).await
    }

    /// A repair's missing dead letters are added to `unsent`.
    fn account_for(&mut self, kind: Kind, message: Message, marks: &Marks, unsent: &mut Vec<DeadLetter>) -> Result<()> {
        if message.offset >= marks.kafka_from {
            *self.read_from_kafka.entry(kind).or_default() += 1;
        }
        let is_pending = message.offset >= marks.stored_until;
        let admitted = self.filter.admit(kind, message);
        let account = self.findings.account(kind);
        account.records += 1;
        account.pending += u64::from(is_pending);
        match admitted {
            Filtered::Admitted(record) if self.horizon.is_some_and(|horizon| is_before(&record, horizon)) => {
                account.removed += u64::from(!is_pending);
                self.enter(&record, Claim::Pending, false)
            }
            Filtered::Admitted(record) => {
                let origin = Origin { generation: marks.generation, source: marks.source, offset: message.offset };
                let claim = if is_pending { Claim::Pending } else { Claim::Expected(origin) };
                self.enter(&record, claim, message.offset >= marks.settled_until)
            }
            Filtered::Removed { event, has_expired } => {
                account.removed += u64::from(!is_pending);
                let Some(play) = event.and_then(|event| event.play).filter(|_| !has_expired) else { return Ok(()) };
                // A row that has no time of its own belongs to the period of the play that it is left from.
                let is_in_period = self.period.contains(play.key.ts);
                let claim = Claim::Replaced;
                self.enter_summaries(&play, Witness { claim, is_in_period, is_changing: false, fate: Fate::Removed })
            }
            Filtered::Rejected(rejection) => {
                if !is_pending {
                    unsent.extend(self.account_for_rejection(kind, &message, rejection));
                }
                Ok(())
            }
        }
    }

    /// Returns the dead letter if it is missing, and a repair should send it.
    fn account_for_rejection(&mut self, kind: Kind, message: &Message, rejection: Rejection) -> Option<DeadLetter> {
        let is_known = self.letters.ids.contains(&xxh3_128(dead_letter_id(message).as_bytes()));
        if is_known || !self.letters.is_complete {
            self.findings.account(kind).dead_letter += 1;
            self.findings.expired_dead_letters += u64::from(!is_known);
            return None;
        }
        let letter = dead_letter(kind, message, rejection);
        self.findings.lacks_dead_letter(kind, &letter.source);
        let is_repairing = self.repairs.is_some();
        self.findings.repaired += u64::from(is_repairing);
        is_repairing.then_some(letter)
    }

    /// Whether a play or a song is stored or a duplicate shows later, when its row is judged.
    fn enter(&mut self, record: &Decoded, claim: Claim, is_unsettled: bool) -> Result<()> {
        let key = record.play().and_then(|play| play.match_key());
        let witness = match &record.content {
            Content::Song(_) => Witness { claim, is_in_period: true, is_changing: is_unsettled, fate: Fate::Kept },
            Content::Event(event) => {
                if event.play.is_none() && claim != Claim::Pending {
                    self.findings.account(Kind::Event).not_a_play += 1;
                }
                let is_in_period = self.period.contains(event.ts);
                Witness { claim, is_in_period, is_changing: self.songs.is_link_changing(key), fate: Fate::Kept }
            }
        };
        let link = self.songs.catalogue.link(key);
        for (index, table) in self.profile.tables.iter().enumerate() {
            // Those rows follow from the whole catalogue or from the plays that stand, and are entered once that is known.
            if matches!(table.winner, Winner::LowestSong) || sparkify_schemas::tables::SUMMARIES.contains(table) {
                continue;
            }
            let mut outcome = Ok(());
            table.row_of(record, link, &mut |row| outcome = self.ledger.add(index, row, witness));
            outcome?;
        }
        Ok(())
    }
}

fn is_before(record: &Decoded, time: i64) -> bool {
    matches!(&record.content, Content::Event(event) if event.ts < time)
}
