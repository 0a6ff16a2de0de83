//! The read progress, for another thread to display.

use std::{
    io::{self, Read},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// The progress of [`read`](crate::read) through its current path.
#[derive(Debug, Default)]
pub struct Progress {
    path: Mutex<String>,
    total_bytes: AtomicU64,
    read_bytes: AtomicU64,
}

impl Progress {
    /// The path being read.
    pub fn path(&self) -> String {
        self.path.lock().expect("nothing panics under this lock").clone()
    }

    /// The fraction of the path that has been read, from 0 to 1. `None` for a pipe, whose size is unknown.
    pub fn fraction(&self) -> Option<f64> {
        let total = self.total_bytes.load(Relaxed);
        (total > 0).then(|| (self.read_bytes.load(Relaxed) as f64 / total as f64).min(1.0))
    }

    pub(crate) fn start_path(&self, path: &str, total_bytes: u64) {
        path.clone_into(&mut self.path.lock().expect("nothing panics under this lock"));
        self.total_bytes.store(total_bytes, Relaxed);
        self.read_bytes.store(0, Relaxed);
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.read_bytes.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn wrap_reader<R: Read>(&self, reader: R) -> impl Read + use<'_, R> {
        CountingReader { reader, progress: self }
    }
}

struct CountingReader<'a, R> {
    reader: R,
    progress: &'a Progress,
}

impl<R: Read> Read for CountingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|&bytes| self.progress.advance(bytes as u64))
    }
}
