//! Tracks which rows of the author-to-bucket index are stored, and which of them an erasure may delete.

use std::sync::{Arc, Weak};

use foldhash::HashSet;
use throng_model::{MessageId, UserId};

use crate::fingerprint::Digest;

/// Past this many, the set of stored rows is cleared, and each is written again when next needed.
const MAX_KNOWN_ROWS: usize = 16_384;

/// The erasure of one author's messages in one bucket.
pub(super) struct BucketErasure {
    pub author_id: UserId,
    pub generation: u64,
    pub bucket: MessageId,
}

#[derive(Default)]
pub(super) struct AuthorBuckets {
    /// The digests of the rows that are known to be stored.
    stored: HashSet<Digest>,
    /// The erasures whose author has added no message to their bucket since they began.
    erasures: Vec<(Digest, Weak<BucketErasure>)>,
}

pub(super) fn hash_author_bucket(bucket: MessageId, author_id: &str) -> Digest {
    Digest::new((bucket, author_id))
}

impl AuthorBuckets {
    pub(super) fn capacity(&self) -> usize {
        self.stored.capacity()
    }

    pub(super) fn is_stored(&self, digest: Digest) -> bool {
        self.stored.contains(&digest)
    }

    /// Records that the rows with `digests` were written, which invalidates their erasures.
    pub(super) fn record_writes(&mut self, digests: HashSet<Digest>) {
        if self.stored.len() > MAX_KNOWN_ROWS {
            self.stored = HashSet::default();
        }
        self.erasures.retain(|(digest, _)| !digests.contains(digest));
        self.stored.extend(digests);
    }

    /// After this, the author's next message in the bucket writes the row again, which invalidates `erasure`.
    pub(super) fn begin_erasure(&mut self, erasure: &Arc<BucketErasure>) {
        let digest = hash_author_bucket(erasure.bucket, &erasure.author_id);
        self.stored.remove(&digest);
        self.erasures.retain(|(_, erasure)| erasure.strong_count() > 0);
        self.erasures.push((digest, Arc::downgrade(erasure)));
    }

    pub(super) fn is_erasure_valid(&self, erasure: &Arc<BucketErasure>) -> bool {
        self.erasures.iter().any(|(_, valid)| valid.as_ptr() == Arc::as_ptr(erasure))
    }
}
