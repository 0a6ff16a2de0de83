//! The two kinds of work that a channel's writer executes, and their type-erased forms in its mailbox.

use futures_util::future::BoxFuture;
use throng_model::{Error, Result};

use super::{read_set::ReadKeys, transaction::ChannelTransaction, writer::ChannelWriter};
use crate::response::ResponseSender;

/// The most stored messages that the commands of one batch read.
pub(super) const MAX_BATCH_MESSAGE_READS: usize = 128;
/// What any command needs for its response channel, its event and its small rows.
const COMMAND_OVERHEAD_BYTES: usize = 512;

/// A command that shares a batch with others. It declares what it reads, and then executes without I/O.
pub(super) trait Command: Send + Sync + 'static {
    type Response: Send + Sync + 'static;
    /// Whether it reads only the state before the batch, so that its response need not wait for the commit.
    const IS_QUERY: bool = false;

    /// The memory that it needs until it is committed. What depends on stored messages is reserved later.
    fn estimate_bytes(&self, _channel_id: &str) -> usize {
        0
    }

    fn get_read_keys(&self) -> ReadKeys<'_> {
        ReadKeys::default()
    }

    /// If this fails, it must leave `transaction` unchanged.
    fn execute(self, transaction: &mut ChannelTransaction) -> Result<Self::Response>;
}

/// A command that has the writer to itself, and makes its own reads and commits.
pub(super) trait ExclusiveCommand: Send + Sync + 'static {
    type Response: Send + Sync + 'static;

    /// See [`Command::estimate_bytes`].
    fn estimate_bytes(&self) -> usize {
        0
    }

    fn execute(self, writer: &ChannelWriter<'_>) -> impl Future<Output = Result<Self::Response>> + Send;
}

pub(super) enum AnyCommand {
    Batched(Box<dyn PendingBatched>),
    Exclusive(Box<dyn PendingExclusive>),
}

/// A command and the sender of its response.
pub(super) trait Pending: Send + Sync {
    /// Whether its caller has cancelled, or has timed out.
    fn is_cancelled(&self) -> bool;

    /// Sends the response of a command that has executed, or the error of `commit_result`.
    fn respond(self: Box<Self>, commit_result: Result<()>);
}

pub(super) trait PendingBatched: Pending {
    fn is_header_load(&self) -> bool {
        false
    }

    fn get_read_keys(&self) -> ReadKeys<'_>;

    /// Returns itself if its response must wait for the commit.
    fn execute(self: Box<Self>, transaction: &mut ChannelTransaction) -> Option<Box<dyn Pending>>;
}

pub(super) trait PendingExclusive: Pending {
    fn execute<'a>(self: Box<Self>, writer: &'a ChannelWriter<'_>) -> BoxFuture<'a, ()>;
}

struct PendingCommand<C, T> {
    /// Present until it executes.
    command: Option<C>,
    response: Option<Result<T>>,
    sender: ResponseSender<T>,
}

impl<C, T> PendingCommand<C, T> {
    fn new(command: C, sender: ResponseSender<T>) -> Box<Self> {
        Box::new(Self { command: Some(command), response: None, sender })
    }

    fn take_command(&mut self) -> C {
        self.command.take().expect("a command executes once")
    }
}

impl<C: Send + Sync, T: Send + Sync> Pending for PendingCommand<C, T> {
    fn is_cancelled(&self) -> bool {
        self.sender.is_closed()
    }

    fn respond(self: Box<Self>, commit_result: Result<()>) {
        let Self { response, sender, .. } = *self;
        _ = sender.send(commit_result.and_then(|()| response.expect("the command has executed")));
    }
}

impl<C: Command> PendingBatched for PendingCommand<C, C::Response> {
    fn get_read_keys(&self) -> ReadKeys<'_> {
        self.command.as_ref().map(C::get_read_keys).unwrap_or_default()
    }

    fn execute(mut self: Box<Self>, transaction: &mut ChannelTransaction) -> Option<Box<dyn Pending>> {
        self.response = Some(self.take_command().execute(transaction));
        if C::IS_QUERY {
            self.respond(Ok(()));
            return None;
        }
        Some(self)
    }
}

impl<C: ExclusiveCommand> PendingExclusive for PendingCommand<C, C::Response> {
    fn execute<'a>(mut self: Box<Self>, writer: &'a ChannelWriter<'_>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            self.response = Some(self.take_command().execute(writer).await);
            self.respond(Ok(()));
        })
    }
}

/// A reader that waits for the channel's header. It needs no batch, and does nothing in one.
struct PendingHeaderLoad(ResponseSender<()>);

impl Pending for PendingHeaderLoad {
    fn is_cancelled(&self) -> bool {
        self.0.is_closed()
    }

    fn respond(self: Box<Self>, load_result: Result<()>) {
        _ = self.0.send(load_result);
    }
}

impl PendingBatched for PendingHeaderLoad {
    fn is_header_load(&self) -> bool {
        true
    }

    fn get_read_keys(&self) -> ReadKeys<'_> {
        ReadKeys::default()
    }

    fn execute(self: Box<Self>, _: &mut ChannelTransaction) -> Option<Box<dyn Pending>> {
        self.respond(Ok(()));
        None
    }
}

impl AnyCommand {
    pub(super) fn from_header_load(sender: ResponseSender<()>) -> Self {
        Self::Batched(Box::new(PendingHeaderLoad(sender)))
    }

    pub(super) fn from_batched<C: Command>(command: C, sender: ResponseSender<C::Response>) -> Self {
        Self::Batched(PendingCommand::new(command, sender))
    }

    pub(super) fn from_exclusive<C: ExclusiveCommand>(command: C, sender: ResponseSender<C::Response>) -> Self {
        Self::Exclusive(PendingCommand::new(command, sender))
    }

    /// Its memory, apart from what the command itself estimates.
    pub(super) fn get_overhead_bytes(&self) -> usize {
        COMMAND_OVERHEAD_BYTES + size_of_val(self.as_pending())
    }

    pub(super) fn get_read_keys(&self) -> ReadKeys<'_> {
        match self {
            Self::Batched(command) => command.get_read_keys(),
            Self::Exclusive(_) => ReadKeys::default(),
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.as_pending().is_cancelled()
    }

    pub(super) fn is_header_load(&self) -> bool {
        matches!(self, Self::Batched(command) if command.is_header_load())
    }

    pub(super) fn fail(self, error: &Error) {
        self.respond(Err(error.clone()));
    }

    /// Responds without executing it. Only a header load can succeed in this way.
    pub(super) fn respond(self, result: Result<()>) {
        match self {
            Self::Batched(command) => command.respond(result),
            Self::Exclusive(command) => command.respond(result),
        }
    }

    fn as_pending(&self) -> &dyn Pending {
        match self {
            Self::Batched(command) => &**command,
            Self::Exclusive(command) => &**command,
        }
    }
}
