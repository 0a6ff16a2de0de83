//! The output file of an export. Dropping it before `finish` leaves an existing file at that path unchanged.

use std::{
    fs::File,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Result, bail};
use flate2::{Compression, write::GzEncoder};
use tempfile::NamedTempFile;

pub(super) struct Destination {
    encoder: Encoder,
    /// The temporary file and its final path. `None` for a pipe or a device, which is written directly.
    temporary: Option<(NamedTempFile, PathBuf)>,
}

enum Encoder {
    Plain(Box<dyn Write + Send>),
    Gzip(Box<GzEncoder<Box<dyn Write + Send>>>),
    Zstd(zstd::Encoder<'static, Box<dyn Write + Send>>),
}

impl Destination {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let (file, temporary): (Box<dyn Write + Send>, _) = if path == "-" {
            (Box::new(io::stdout()), None)
        } else if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            (Box::new(File::create(path)?), None)
        } else {
            // Resolve symlinks and use the same directory, because a rename cannot cross file systems.
            let name = path.canonicalize().or_else(|_| path::absolute(path))?;
            let temporary =
                tempfile::Builder::new().prefix(".throng-export-").tempfile_in(get_parent_directory(&name))?;
            (Box::new(temporary.reopen()?), Some((temporary, name)))
        };
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let encoder = match &*extension {
            // The default level would be the slowest step of an export, for a file that is a little smaller.
            "gz" => Encoder::Gzip(Box::new(GzEncoder::new(file, Compression::new(2)))),
            "zst" | "zstd" => {
                let mut encoder = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Encoder::Zstd(encoder)
            }
            "zip" | "xz" | "bz2" | "lz4" | "7z" | "tar" | "tgz" => {
                bail!("Throng does not write .{extension} files; end the name in .jsonl, .jsonl.gz or .jsonl.zst")
            }
            _ => Encoder::Plain(file),
        };
        Ok(Self { encoder, temporary })
    }

    pub(super) fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.encoder {
            Encoder::Plain(file) => file.write_all(bytes),
            Encoder::Gzip(encoder) => encoder.write_all(bytes),
            Encoder::Zstd(encoder) => encoder.write_all(bytes),
        }
    }

    /// Syncs the temporary file, and then renames it to its final path.
    pub(super) fn finish(self) -> io::Result<()> {
        let mut file = match self.encoder {
            Encoder::Plain(file) => file,
            Encoder::Gzip(encoder) => encoder.finish()?,
            Encoder::Zstd(encoder) => encoder.finish()?,
        };
        file.flush()?;
        if let Some((temporary, name)) = self.temporary {
            temporary.as_file().sync_all()?;
            temporary.persist(&name)?;
            if cfg!(unix) {
                File::open(get_parent_directory(&name))?.sync_all()?;
            }
        }
        Ok(())
    }
}

fn get_parent_directory(file: &Path) -> &Path {
    file.parent().expect("an absolute path that is not a directory has a parent")
}
