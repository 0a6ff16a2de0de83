//! Counts the records that an import stored and skipped.

use std::{collections::BTreeMap, time::Duration};

use indicatif::HumanCount;
use throng_import::{Skip, SkipReason};
use throng_model::{ErasedCounts, Imported, Record};

/// How many skips are shown for each reason. The rest are only counted.
const MAX_EXAMPLES_PER_REASON: usize = 10;

#[derive(Clone, Copy, Default)]
pub(super) struct RecordCounts {
    messages: u64,
    channels: u64,
    reactions: u64,
    members: u64,
}

impl RecordCounts {
    pub(super) fn add(&mut self, record: &Record) {
        match record {
            Record::Message(_) => self.messages += 1,
            Record::Channel(_) => self.channels += 1,
            Record::Reactions(reactions) => self.reactions += reactions.user_ids.len() as u64,
            Record::Member(_) => self.members += 1,
            Record::Export(_) | Record::End(_) => {}
        }
    }
}

#[derive(Default)]
pub(super) struct ImportStats {
    /// What the server has acknowledged, new or not.
    stored: RecordCounts,
    new_messages: u64,
    erased: ErasedCounts,
    skipped: BTreeMap<SkipReason, (u64, Vec<Skip>)>,
}

impl ImportStats {
    pub(super) fn record_stored(&mut self, counts: RecordCounts, &Imported { added, erased, .. }: &Imported) {
        self.stored.messages += counts.messages.saturating_sub(erased.messages);
        self.stored.channels += counts.channels;
        self.stored.reactions += counts.reactions.saturating_sub(erased.reactions);
        self.stored.members += counts.members.saturating_sub(erased.members);
        self.new_messages += added;
        self.erased += erased;
    }

    pub(super) fn record_skip(&mut self, skip: Skip) {
        let (count, examples) = self.skipped.entry(skip.reason).or_default();
        *count += 1;
        if examples.len() < MAX_EXAMPLES_PER_REASON {
            examples.push(skip);
        }
    }

    pub(super) fn message_count(&self) -> u64 {
        self.stored.messages
    }

    pub(super) fn has_losses(&self) -> bool {
        self.skipped.keys().any(|reason| reason.is_loss())
    }

    pub(super) fn format_report(&self, elapsed: Duration) -> String {
        let RecordCounts { messages, channels, reactions, members } = self.stored;
        let mut report = format!(
            "Loaded {} in {:.1} s; {} there already.\n",
            format_count(self.new_messages, "message", "messages"),
            elapsed.as_secs_f64(),
            format_count(messages.saturating_sub(self.new_messages), "was", "were"),
        );
        if channels + reactions + members > 0 {
            report += &format!(
                "With them, new or not: {}, {}, {}.\n",
                format_count(channels, "channel", "channels"),
                format_count(reactions, "named reaction", "named reactions"),
                format_count(members, "member", "members"),
            );
        }
        if self.erased != ErasedCounts::default() {
            report += &format!(
                "Skipped because their users were erased: {}, {}, {}, {}.\n",
                format_count(self.erased.messages, "message", "messages"),
                format_count(self.erased.mentions, "mention", "mentions"),
                format_count(self.erased.reactions, "named reaction", "named reactions"),
                format_count(self.erased.members, "member", "members"),
            );
        }
        for (reason, (count, examples)) in &self.skipped {
            report += &format!("Skipped {reason}: {}\n", HumanCount(*count));
            report.extend(examples.iter().map(|skip| format!("  {skip}\n")));
            if let more @ 1.. = count - examples.len() as u64 {
                report += &format!("  and {} more\n", HumanCount(more));
            }
        }
        report
    }
}

fn format_count(count: u64, singular: &str, plural: &str) -> String {
    format!("{} {}", HumanCount(count), if count == 1 { singular } else { plural })
}
