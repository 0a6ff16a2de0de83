//! The users and channels that an export lists.

use std::collections::HashMap;

use serde::Deserialize;
use throng_model::{ChannelId, ChannelRecord, Record, Result, UserId};
use unicode_normalization::UnicodeNormalization;

use crate::{
    SkipReason, SourceLocation,
    object::Object,
    output::{Output, ReadError},
};

#[derive(Default)]
pub(super) struct Workspace {
    display_names: HashMap<UserId, String>,
    /// Keyed by each name that the channel's directory may have.
    channels: HashMap<String, Channel>,
}

#[derive(Clone)]
pub(super) struct Channel {
    pub(super) id: ChannelId,
    /// The `ts` of each pinned message.
    pub(super) pins: Vec<String>,
}

impl Workspace {
    pub(super) fn add_user(&mut self, fields: &Object) -> Result<()> {
        #[derive(Default, Deserialize)]
        struct Profile {
            display_name: Option<String>,
            real_name: Option<String>,
        }

        let Profile { display_name, real_name } = fields.get("profile")?.unwrap_or_default();
        let names = [display_name, real_name, fields.get("real_name")?, fields.get("name")?];
        self.display_names.extend(fields.get("id")?.zip(names.into_iter().flatten().find(|name| !name.is_empty())));
        Ok(())
    }

    pub(super) fn add_channel(
        &mut self,
        kind: &str,
        mut fields: Object,
        location: &SourceLocation,
        output: &mut Output,
    ) -> Result<(), ReadError> {
        #[derive(Deserialize)]
        struct Pin {
            id: Option<String>,
        }

        let id: ChannelId = match fields.require("id") {
            Ok(id) => id,
            Err(error) => {
                output.report_skip(SkipReason::InvalidRecord, location, error.detail);
                return Ok(());
            }
        };
        for member in output.unwrap_or_skip(fields.take::<Vec<UserId>>("members"), location).unwrap_or_default() {
            output.defer_member(&id, &member, location)?;
        }
        let pins = output.unwrap_or_skip(fields.take::<Vec<Pin>>("pins"), location);
        let channel = Channel { id: id.clone(), pins: pins.into_iter().flatten().filter_map(|pin| pin.id).collect() };
        if let Some(name) = output.unwrap_or_skip(fields.get::<String>("name"), location) {
            self.channels.insert(normalize_directory_name(&name), channel.clone());
        }
        // A direct conversation has no name, and its directory is named by its id.
        self.channels.entry(normalize_directory_name(&id)).or_insert(channel);
        fields.set("kind", &kind);
        let metadata = output.build_metadata(fields, location);
        output.write_record(Record::Channel(ChannelRecord { channel_id: id, metadata }), location).map(drop)
    }

    pub(super) fn find_channel(&self, directory: &str) -> Option<&Channel> {
        self.channels.get(&normalize_directory_name(directory))
    }

    pub(super) fn get_display_name(&self, user: &UserId) -> Option<&String> {
        self.display_names.get(user)
    }
}

/// A file system may change a name's case, and macOS decomposes its accents.
fn normalize_directory_name(name: &str) -> String {
    name.nfc().flat_map(char::to_lowercase).collect()
}
