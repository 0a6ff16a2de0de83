use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, Code, Error, Result};

use crate::channel::{
    command::Command,
    read_set::ReadKeys,
    reader::ChannelReader,
    request::impl_slot_request,
    transaction::ChannelTransaction,
    unread::{UnreadCounts, UnreadQuery},
};

/// Returns a member's counts, or `None` if the query's generation has ended.
#[derive(Serialize, Deserialize)]
pub(crate) struct CountUnread {
    pub channel_id: ChannelId,
    pub query: UnreadQuery,
}

impl_slot_request!(CountUnread -> Option<UnreadCounts>, READ_ONLY: bool = true);

impl CountUnread {
    async fn run(self, channel: ChannelReader) -> Result<Option<UnreadCounts>> {
        let limiter = &channel.context.memory.responses;
        // The header is enough if no message is above the cursor.
        let count_from_header =
            channel.read_header(|view| view.count_unread(&self.channel_id, &self.query, limiter, || None));
        if let Some(counts) = count_from_header.await? {
            return counts;
        }
        match channel.read_state(|state| state.count_unread(&self.channel_id, &self.query, limiter)).await? {
            Some(counts) => counts,
            None => channel.submit(self).await,
        }
    }
}

/// Only the writer can load the data that the state lacks for a count.
impl Command for CountUnread {
    type Response = Option<UnreadCounts>;
    const IS_QUERY: bool = true;

    fn get_read_keys(&self) -> ReadKeys<'_> {
        ReadKeys { unread: Some(&self.query), ..ReadKeys::default() }
    }

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<Option<UnreadCounts>> {
        let counts = transaction.state.count_unread(&self.channel_id, &self.query, &transaction.memory.responses);
        counts.unwrap_or_else(|| {
            let detail = format!("the data loaded for an unread count in `{}` is incomplete", self.channel_id);
            Err(Error::new(Code::Internal, detail))
        })
    }
}
