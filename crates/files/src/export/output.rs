//! The files of an export. They are written under a hidden name, and get their own only when all are whole.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::grouper::Group;
use super::layout::{Encoded, Encoding, Layout};
use crate::error::{Error, ErrorKind, Result};
use crate::{arrow, parquet};

const BUFFER_BYTES: usize = 512 << 10;

pub struct Output {
    layout: Arc<Layout>,
    target: PathBuf,
    staging: PathBuf,
    is_folder: bool,
    /// By folder.
    writers: HashMap<String, Writer>,
}

enum Writer {
    Parquet(Box<parquet::write::Writer<Sink>>),
    Arrow(Box<arrow::write::Writer<Sink>>),
}

impl Output {
    /// A file at `target` will be replaced, and so will an empty folder.
    pub fn create(target: &Path, layout: Arc<Layout>, is_folder: bool) -> Result<Self> {
        let create = || {
            let refuse = |reason| Err(Error::new(ErrorKind::InvalidArgument, reason));
            let target = target.canonicalize().unwrap_or_else(|_| target.to_owned());
            match fs::metadata(&target) {
                Ok(old) if is_folder && (!old.is_dir() || fs::read_dir(&target)?.next().is_some()) => {
                    return refuse("it exists, and is not an empty folder");
                }
                Ok(old) if !is_folder && !old.is_file() => return refuse("it exists, and is not a file"),
                // Renaming would also replace a file that may not be written.
                Ok(_) if !is_folder => drop(File::options().append(true).open(&target)?),
                _ => {}
            }
            let moment = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            let staging = target.with_file_name(format!(".pgcolumnar-{}-{moment:x}.tmp", std::process::id()));
            let mut output = Self { layout, target, staging, is_folder, writers: HashMap::new() };
            if is_folder { create_folder(&output.staging) } else { output.writer("").map(drop) }?;
            // Before any row is written, so that none is ever readable by more people than the target allows.
            if let Ok(old) = fs::metadata(&output.target) {
                let is_same_group = std::os::unix::fs::chown(&output.staging, None, Some(old.gid())).is_ok();
                let mode = old.mode() & if is_same_group { 0o777 } else { 0o707 };
                fs::set_permissions(&output.staging, Permissions::from_mode(mode | 0o600))?;
            }
            Ok(output)
        };
        create().map_err(|error| error.writing(target))
    }

    /// What is left behind if the process exits without dropping this.
    pub fn staging_path(&self) -> &Path {
        &self.staging
    }

    pub fn remove(staging_path: &Path) {
        fs::remove_file(staging_path).or_else(|_| fs::remove_dir_all(staging_path)).ok();
    }

    fn writer(&mut self, folder: &str) -> Result<&mut Writer> {
        let entry = match self.writers.entry(folder.to_owned()) {
            Entry::Occupied(entry) => return Ok(entry.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        let mut path = self.staging.clone();
        if self.is_folder {
            for name in folder.split_terminator('/') {
                path.push(name);
                if !path.exists() {
                    create_folder(&path)?;
                }
            }
            path.push(if matches!(self.layout.encoding, Encoding::Parquet(..)) {
                "part-0.parquet"
            } else {
                "part-0.arrow"
            });
        }
        // As COPY does. The server's own mask would keep everybody else out.
        File::create_new(&path)?.set_permissions(Permissions::from_mode(0o644))?;
        let sink = Sink { path, file: None };
        Ok(entry.insert(match &self.layout.encoding {
            Encoding::Parquet(schema, _) => {
                Writer::Parquet(parquet::write::Writer::new(sink, schema)?.into())
            }
            Encoding::Arrow(schema, codec) => {
                let is_stream = !self.is_folder && self.target.extension().is_some_and(|own| own == "arrows");
                Writer::Arrow(arrow::write::Writer::new(sink, schema, *codec, is_stream)?.into())
            }
        }))
    }

    pub fn write(&mut self, group: &Group, columns: Vec<Encoded>) -> Result<()> {
        let write = |writer: &mut Writer| match writer {
            Writer::Parquet(writer) => writer.write(columns.into_iter().flat_map(|column| column.chunks)),
            Writer::Arrow(writer) => {
                writer.write(columns.into_iter().filter_map(|column| column.array).collect())
            }
        };
        self.writer(&group.folder).and_then(write).map_err(|error| error.writing(&self.target))
    }

    pub fn commit(mut self) -> Result<()> {
        let finish = |(_, writer)| match writer {
            Writer::Parquet(writer) => writer.finish(),
            Writer::Arrow(writer) => writer.finish(),
        };
        let finished = self.writers.drain().try_for_each(finish);
        finished
            .and_then(|()| Ok(fs::rename(&self.staging, &self.target)?))
            .map_err(|error| error.writing(&self.target))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.writers.clear();
        Self::remove(&self.staging);
    }
}

fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir(path)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}

/// A file that is open only from a write to the next flush, since there may be thousands.
struct Sink {
    path: PathBuf,
    file: Option<BufWriter<File>>,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.file {
            Some(file) => file,
            closed => closed.insert(BufWriter::with_capacity(
                BUFFER_BYTES,
                File::options().append(true).open(&self.path)?,
            )),
        }
        .write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.take().map_or(Ok(()), |mut file| file.flush())
    }
}
