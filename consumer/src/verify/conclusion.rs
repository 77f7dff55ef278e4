//! Decides, once every row is judged, whether the store is proved, and says what could not be checked.

use sparkify_runtime::grouped;
use sparkify_schemas::{Kind, Period};

use super::findings::Coverage;
use super::{Audit, Findings, Proof};
use crate::store::position::topic_label;

const DAY_MS: i64 = 86_400_000;

impl Audit<'_> {
    pub(super) fn conclude(mut self) -> Findings {
        let coverage = self.coverage();
        let accepted = self.history.open_gaps(&self.stored.positions);
        let is_in_doubt = coverage.rows_unproved > 0 || !accepted.is_empty() || self.lacks_records(coverage);
        let pending = self.pending_work();
        let findings = &mut self.findings;

        findings.faults.extend(findings.gaps.iter().map(|gap| format!("{gap}; see `consumer accept-gap`")));
        if findings.rows_not_removed > 0 {
            let rows = grouped(findings.rows_not_removed);
            findings.faults.push(format!("{rows} rows are still there that are forgotten, retracted or expired"));
        }
        let unfinished = self.stored.unfinished(&self.history.known.removals);
        findings.unfinished_removals = unfinished.iter().map(|removal| removal.id.clone()).collect();
        // A store that is filling a dropped table again has loose references until it has caught up.
        for check in findings.quality.iter().flat_map(|quality| &quality.checks).filter(|check| check.violations > 0) {
            let list = if pending.is_empty() { &mut findings.faults } else { &mut findings.not_checked };
            list.push(format!("{} rows break the rule that {}", grouped(check.violations), check.rule));
        }
        findings.not_checked.extend(pending);
        if findings.expired_dead_letters > 0 {
            let count = grouped(findings.expired_dead_letters);
            findings.not_checked.push(format!("{count} dead letters that their topic no longer has"));
        }
        if is_in_doubt {
            findings.not_checked.push(coverage.to_string());
        }
        findings.accepted_gaps = accepted.iter().map(ToString::to_string).collect();
        findings.coverage = coverage;
        findings.differences.sort_by_key(|difference| (difference.table, difference.problem));
        findings.set_proof(match is_in_doubt {
            _ if findings.has_differences() => Proof::Differs,
            true => Proof::Unproved,
            false => Proof::Proved,
        });
        self.findings
    }

    fn coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        for kind in self.profile.kinds() {
            let read = self.findings.topics[topic_label(kind)].records;
            let mut gone = self.history.lost_records(kind, &self.stored.positions);
            if self.compacted.contains(&kind) {
                gone += self.history.offsets_in_kafka(kind) - self.read_from_kafka.get(&kind).unwrap_or(&0);
            }
            coverage.records_gone += gone;
            coverage.records += read + gone;
        }
        for counts in &self.findings.tables {
            coverage.rows_unproved += counts.unproved;
            coverage.rows += counts.right + counts.different + counts.extra + counts.unchecked;
        }
        coverage
    }

    /// Whether records are gone that may call for rows which the store has lost too, so that neither shows.
    ///
    /// Retention takes the oldest records. So a period is spared if it starts no earlier than the day of the oldest
    /// event that remains, provided that it has no row without a record.
    fn lacks_records(&self, coverage: Coverage) -> bool {
        if self.period == Period::default() {
            return coverage.records_gone > 0;
        }
        let first_day = self.oldest_event.map(|oldest| oldest - oldest % DAY_MS);
        let is_spared = self.period.from.zip(first_day).is_some_and(|(from, first_day)| from >= first_day);
        self.lost.contains(&Kind::Event) && !is_spared
    }

    fn pending_work(&self) -> Vec<String> {
        let topics = self.findings.topics.iter().filter(|(_, account)| account.pending > 0);
        let mut work: Vec<_> = topics
            .map(|(topic, account)| format!("{} records on {topic} that are not stored yet", grouped(account.pending)))
            .collect();
        if self.stored.has_old_summaries {
            work.push("user_sessions, and the listeners of corrected plays, until a consumer has upgraded them".into());
        }
        let unfinished = self.stored.unfinished(&self.history.known.removals);
        work.extend(
            unfinished.iter().map(|removal| format!("removal {}, which the store has not finished yet", removal.id)),
        );
        if self.stored.settled.is_some() {
            work.push("the ids of plays that late songs have yet to reach".into());
        }
        work
    }
}
