//! An encoded page.

use std::{any::Any, sync::OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use throng_cluster::MemoryLimiter;
use throng_model::{MessageId, Result, ViewerReaction};

use crate::json::{EncodedJson, write_value};

pub(super) const PAGE_PREFIX: &str = "{\"messages\":[";

/// An encoded page.
#[derive(Debug, Serialize, Deserialize)]
pub struct PageBody {
    json: EncodedJson,
    /// The id of the newest message, and the length of its JSON.
    first_message: Option<(MessageId, usize)>,
    /// Each emoji on each message that a viewer could have reacted with.
    reactions: Vec<ViewerReaction>,
    #[serde(skip)]
    extension: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl PageBody {
    pub(super) fn new(
        json: EncodedJson,
        first_message: Option<(MessageId, usize)>,
        reactions: Vec<ViewerReaction>,
    ) -> Self {
        Self { json, first_message, reactions, extension: OnceLock::new() }
    }

    /// The page.
    pub fn json(&self) -> &Bytes {
        &self.json.0
    }

    /// A value that all readers of this page share, in which a transport can cache other forms of it.
    ///
    /// # Panics
    /// If it was called on this page with another `T`.
    pub fn get_extension<T: Default + Send + Sync + 'static>(&self) -> &T {
        self.extension.get_or_init(|| Box::new(T::default())).downcast_ref().expect("a page has one extension type")
    }

    /// Its size in a cache, with an allowance for a compressed copy in its extension.
    pub(crate) fn weight(&self) -> usize {
        self.json().len() * 3 / 2 + size_of_val(self.reactions.as_slice()) + size_of::<Self>() + 192
    }

    /// The newest message, if it is `id`.
    pub(crate) fn get_message(&self, id: MessageId) -> Option<EncodedJson> {
        let (_, length) = self.first_message.filter(|&(first_id, _)| first_id == id)?;
        Some(EncodedJson(self.json().slice(PAGE_PREFIX.len()..PAGE_PREFIX.len() + length)))
    }

    pub(crate) fn reactions(&self) -> &[ViewerReaction] {
        &self.reactions
    }

    /// Returns a copy that has `reactions` as its `viewer_reactions`.
    pub(crate) fn copy_for_viewer(&self, reactions: &[ViewerReaction], limiter: &MemoryLimiter) -> Result<Self> {
        let mut suffix = b",\"viewer_reactions\":".to_vec();
        write_value(&mut suffix, reactions);
        suffix.push(b'}');
        let prefix = &self.json()[..self.json().len() - 1];
        let reservation = limiter.reserve(prefix.len() + suffix.len())?;
        Ok(Self::new(EncodedJson(reservation.attach([prefix, &suffix].concat())), self.first_message, Vec::new()))
    }
}
