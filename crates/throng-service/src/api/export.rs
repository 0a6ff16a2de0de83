//! Streams history in the line format that an import accepts, in constant memory.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, future::try_join_all, stream};
use throng_cluster::{Reservation, decode_first_row};
use throng_model::{
    ChannelId, ChannelRecord, Code, Error, ExportEnd, ExportStart, ListQuery, MemberRecord, MessageId, ReactionsRecord,
    Record, Result, limits::BATCH_ITEMS,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::service::Service;
use crate::{
    channel::{ExportMessages, ListReactors},
    json,
    schema::ChannelRow,
};

/// Lines are sent in chunks of about this size.
const CHUNK_BYTES: usize = 128 << 10;
/// Covers three chunks (being filled, queued and being sent), each of which can end in a long line, and one list.
const BUFFER_BYTES: usize = 1 << 20;
/// The most channels, or lists of reactors, that are read concurrently.
const MAX_CONCURRENT_READS: usize = 64;

/// A step that fails with `overloaded` is retried, because the response has started and cannot become a 503.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);

struct Exporter {
    service: Service,
    sender: mpsc::Sender<Result<Bytes>>,
    buffer: Vec<u8>,
    record_count: u64,
    /// Covers the buffered chunks, and a list of channel ids or members.
    _reservation: Reservation,
}

/// Up to `BATCH_ITEMS` reactors of one emoji on one message.
struct ReactorPage {
    record: ReactionsRecord,
    has_more: bool,
}

impl Service {
    /// Streams the records of `channel_ids`, or of every channel if it is empty. They include every write acknowledged
    /// before this call, and possibly later ones. The last line is an `end` record, unless an error ends the stream.
    pub async fn export(
        &self,
        channel_ids: Vec<ChannelId>,
    ) -> Result<impl Stream<Item = Result<Bytes>> + Send + use<>> {
        for channel_id in &channel_ids {
            let rows = self.run_with_lease(self.storage.get(vec![ChannelRow::key(channel_id)])).await?;
            if !decode_first_row::<ChannelRow>(&rows)?.is_some_and(|row| row.in_use) {
                return Err(Error::new(Code::NotFound, format!("`channel_id`: there is no channel `{channel_id}`")));
            }
        }
        let _reservation = self.memory.responses.reserve(BUFFER_BYTES)?;
        let (sender, mut receiver) = mpsc::channel(1);
        let mut exporter =
            Exporter { service: self.clone(), sender, buffer: Vec::new(), record_count: 0, _reservation };
        tokio::spawn(async move {
            if let Err(error) = exporter.write_export(channel_ids).await {
                _ = exporter.sender.send(Err(error)).await;
            }
        });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)))
    }
}

impl Exporter {
    async fn write_export(&mut self, mut channel_ids: Vec<ChannelId>) -> Result<()> {
        self.write_record(&Record::Export(ExportStart { started_at: self.service.clock.now() })).await?;
        channel_ids.sort();
        channel_ids.dedup();
        let mut has_more = channel_ids.is_empty();
        let mut after = None;
        self.write_channels(channel_ids).await?;
        while has_more {
            let page = self.retry_if_overloaded(|| self.service.scan_channel_ids(after.clone(), BATCH_ITEMS)).await?;
            has_more = page.next.is_some();
            after = page.next;
            self.write_channels(page.ids).await?;
        }
        self.write_record(&Record::End(ExportEnd { records: self.record_count - 1 })).await?;
        self.flush().await
    }

    async fn write_channels(&mut self, channel_ids: Vec<ChannelId>) -> Result<()> {
        for ids in channel_ids.chunks(MAX_CONCURRENT_READS) {
            let read_channels = || async {
                let channels = try_join_all(ids.iter().map(|id| self.service.get_channel(id.clone()))).await?;
                let metadata_bytes = channels.iter().map(|channel| channel.metadata.as_stored().len()).sum();
                Ok((channels, self.service.memory.responses.reserve(metadata_bytes)?))
            };
            let (channels, _reservation) = self.retry_if_overloaded(read_channels).await?;
            for channel in channels {
                let channel_id = channel.channel_id;
                let record = ChannelRecord { channel_id: channel_id.clone(), metadata: channel.metadata };
                self.write_record(&Record::Channel(record)).await?;
                if let Some(last_message_id) = channel.last_message_id {
                    self.write_messages(&channel_id, last_message_id).await?;
                }
                self.write_members(&channel_id).await?;
            }
        }
        Ok(())
    }

    /// Writes the messages up to the id `high`, with their reactions.
    async fn write_messages(&mut self, channel_id: &ChannelId, high: MessageId) -> Result<()> {
        let mut next_low = Some(MessageId::ZERO);
        while let Some(low) = next_low {
            let read_messages = || self.service.call(ExportMessages { channel_id: channel_id.clone(), low, high });
            let exported = self.retry_if_overloaded(read_messages).await?;
            next_low = exported.next;
            self.record_count += exported.count;
            // The clone keeps the reservation for `exported.reactions`.
            self.write_lines(exported.lines.clone()).await?;
            for reactions in exported.reactions.chunks(MAX_CONCURRENT_READS) {
                let read_first_pages = || async {
                    let reads = reactions.iter().map(|(record, _)| read_reactor_page(&self.service, record));
                    let pages = try_join_all(reads).await?;
                    let user_ids = pages.iter().flat_map(|page| &page.record.user_ids);
                    let reactor_bytes = user_ids.map(|id| size_of_val(id) + id.len()).sum();
                    Ok((pages, self.service.memory.responses.reserve(reactor_bytes)?))
                };
                let (first_pages, _reservation) = self.retry_if_overloaded(read_first_pages).await?;
                for (page, (_, anonymous_count)) in first_pages.into_iter().zip(reactions) {
                    self.write_reactions(page, *anonymous_count).await?;
                }
            }
        }
        Ok(())
    }

    /// Writes the reactors of one emoji from `page` on, one page per line. The total is `anonymous_count` plus the
    /// reactors that were written, so it excludes a reaction that was removed concurrently.
    async fn write_reactions(&mut self, mut page: ReactorPage, anonymous_count: u32) -> Result<()> {
        let mut listed_count = page.record.user_ids.len() as u32;
        while page.has_more {
            let next_page = self.retry_if_overloaded(|| read_reactor_page(&self.service, &page.record)).await?;
            self.write_record(&Record::Reactions(page.record)).await?;
            page = next_page;
            listed_count += page.record.user_ids.len() as u32;
        }
        let last_record = ReactionsRecord { count: Some(listed_count + anonymous_count), ..page.record };
        self.write_record(&Record::Reactions(last_record)).await
    }

    async fn write_members(&mut self, channel_id: &ChannelId) -> Result<()> {
        let mut query = ListQuery { limit: Some(BATCH_ITEMS as u32), cursor: None };
        loop {
            let list =
                self.retry_if_overloaded(|| self.service.list_members(channel_id.clone(), query.clone())).await?;
            for member in list.members {
                let record = MemberRecord {
                    channel_id: channel_id.clone(),
                    user_id: member.user_id,
                    last_read_id: Some(member.last_read_id),
                };
                self.write_record(&Record::Member(record)).await?;
            }
            query.cursor = list.next_cursor;
            if query.cursor.is_none() {
                return Ok(());
            }
        }
    }

    async fn retry_if_overloaded<T, F: Future<Output = Result<T>>>(&self, run_step: impl Fn() -> F) -> Result<T> {
        let deadline = Instant::now() + RETRY_TIMEOUT;
        loop {
            match run_step().await {
                Err(error)
                    if error.code == Code::Overloaded && Instant::now() < deadline && !self.sender.is_closed() => {}
                result => return result,
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn write_record(&mut self, record: &Record) -> Result<()> {
        json::write_value(&mut self.buffer, record);
        self.buffer.push(b'\n');
        self.record_count += 1;
        self.flush_if_full().await
    }

    /// Long `lines` are sent without a copy, since they hold their own reservation.
    async fn write_lines(&mut self, lines: Bytes) -> Result<()> {
        if lines.len() < CHUNK_BYTES {
            self.buffer.extend_from_slice(&lines);
            return self.flush_if_full().await;
        }
        self.flush().await?;
        self.send_chunk(lines).await
    }

    async fn flush_if_full(&mut self) -> Result<()> {
        if self.buffer.len() >= CHUNK_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        let chunk = std::mem::take(&mut self.buffer).into();
        self.send_chunk(chunk).await
    }

    /// Fails once the stream has been dropped, which ends the export.
    async fn send_chunk(&self, chunk: Bytes) -> Result<()> {
        self.sender.send(Ok(chunk)).await.map_err(|_| Error::new(Code::Unavailable, "the export stream was dropped"))
    }
}

/// Reads the reactors that follow those in `previous`.
async fn read_reactor_page(service: &Service, previous: &ReactionsRecord) -> Result<ReactorPage> {
    let mut record = ReactionsRecord {
        channel_id: previous.channel_id.clone(),
        message_id: previous.message_id,
        emoji: previous.emoji.clone(),
        user_ids: Vec::new(),
        count: None,
    };
    let request = ListReactors {
        channel_id: previous.channel_id.clone(),
        id: previous.message_id,
        emoji: previous.emoji.clone(),
        after: previous.user_ids.last().cloned(),
        limit: BATCH_ITEMS,
    };
    match service.call(request).await {
        Ok(list) => {
            record.user_ids = list.user_ids;
            Ok(ReactorPage { record, has_more: list.next_cursor.is_some() })
        }
        // The message was deleted after it was exported.
        Err(error) if error.code == Code::NotFound => Ok(ReactorPage { record, has_more: false }),
        Err(error) => Err(error),
    }
}
