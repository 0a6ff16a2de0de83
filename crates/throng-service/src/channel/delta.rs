//! How a channel's state changes once a batch is durable.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use throng_model::{MessageId, Result};

use super::{header::ChannelHeader, reactor_sets::ReactionKey, versions::ChangeSet};
use crate::{
    fingerprint::Digest,
    history::{Bucket, EncodedMessage, UnflushedCounts},
    schema::MessageRow,
};

#[derive(Default)]
pub(super) struct StateDelta {
    /// Present if the channel's row must be written. A higher `head` alone does not require that.
    pub header: Option<ChannelHeader>,
    pub head: MessageId,
    pub messages: BTreeMap<MessageId, MessageChange>,
    pub buckets: BTreeMap<MessageId, Bucket>,
    pub unflushed: UnflushedCounts,
    /// Whether each reaction now exists.
    pub reactions: HashMap<ReactionKey, bool>,
    pub author_buckets: HashSet<Digest>,
    pub changes: ChangeSet,
}

/// One message before and after the batch.
pub(super) struct MessageChange {
    pub bucket: MessageId,
    pub old: Option<EncodedMessage>,
    pub new: Option<EncodedMessage>,
}

impl MessageChange {
    /// Returns the old row and the new row.
    pub(super) fn decode<'a>(&'a self, channel_id: &'a str, id: MessageId) -> Result<[Option<MessageRow<'a>>; 2]> {
        let decode = |message: &'a Option<EncodedMessage>| {
            message.as_ref().map(|message| message.decode(channel_id, id)).transpose()
        };
        Ok([decode(&self.old)?, decode(&self.new)?])
    }
}
