//! The files that a path names, and the `key=value` folders that they lie in.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use glob::Pattern;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use pgcolumnar_format::memory;

use crate::error::{Error, ErrorKind, Result};
use crate::types::MOST_NESTING;

/// The folder of the rows whose key is NULL.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Parquet,
    Arrow,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub path: PathBuf,
    pub size_bytes: u64,
    /// How many of the path's components the user spelled out.
    root_depth: usize,
}

/// A folder called `name=value`.
pub struct Key {
    pub name: String,
    pub value: Option<Vec<u8>>,
    /// Whether it is spelled `NULL`, which some writers use for no value.
    pub may_be_null: bool,
    /// Whether the folder was found by listing or matching, rather than spelled out in the path.
    pub is_partition: bool,
}

impl Entry {
    /// From the outermost folder inwards. Of two with one name, the inner one counts.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = Vec::new();
        for (depth, folder) in self.path.parent().into_iter().flatten().enumerate() {
            let pair = folder.to_str().and_then(|folder| folder.split_once('='));
            let Some((name, value)) = pair.filter(|(name, _)| !name.is_empty()) else { continue };
            let name = percent_decode_str(name).decode_utf8_lossy().into_owned();
            keys.retain(|key| key.name != name);
            let may_be_null = value == "NULL";
            let value = (value != NULL_FOLDER).then(|| percent_decode_str(value).collect());
            keys.push(Key { name, value, may_be_null, is_partition: depth >= self.root_depth });
        }
        keys
    }
}

/// The files of a path in the order of their names, at least one. `tick` is called for each name that is met.
pub fn list(path: &Path, format: Format, tick: &dyn Fn()) -> Result<Vec<Entry>> {
    if path.is_relative() && path.to_string_lossy().contains("://") {
        return Err(Error::unsupported("a URL").reading(path));
    }
    // A name that exists as it is spelled is no pattern, whatever brackets it has.
    let mut spelled = PathBuf::new();
    let is_literal = |name: &&OsStr| {
        spelled.push(name);
        !name.to_str().is_some_and(is_pattern) || spelled.exists()
    };
    let root_depth = path.iter().take_while(is_literal).count();
    let patterns = path.iter().skip(root_depth).map(|name| Pattern::new(&name.to_string_lossy()));
    let patterns = patterns.collect::<std::result::Result<Vec<_>, _>>();
    let patterns =
        patterns.map_err(|error| Error::new(ErrorKind::InvalidArgument, error.msg).reading(path))?;
    let mut lister = Lister { format, tick, root_depth, entries: Vec::new() };
    lister.search(path.iter().take(root_depth).collect(), &patterns, 0)?;
    let mut entries = lister.entries;
    entries.sort_unstable_by(|left, right| left.path.cmp(&right.path));
    entries.dedup_by(|left, right| left.path == right.path);
    if entries.is_empty() {
        let message = format_args!("no {format:?} file was found");
        return Err(Error::new(ErrorKind::Io(std::io::ErrorKind::NotFound), message).reading(path));
    }
    Ok(entries)
}

fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

struct Lister<'a> {
    format: Format,
    tick: &'a dyn Fn(),
    root_depth: usize,
    entries: Vec<Entry>,
}

impl Lister<'_> {
    /// Adds what lies below `path` and matches a pattern for each level.
    fn search(&mut self, path: PathBuf, patterns: &[Pattern], depth: usize) -> Result<()> {
        let [pattern, rest @ ..] = patterns else { return self.add(path, true, depth) };
        let is_any_depth = pattern.as_str() == "**";
        if is_any_depth {
            self.search(path.clone(), rest, depth + 1)?;
            if rest.is_empty() {
                return Ok(());
            }
        }
        for child in self.children(&path, depth)? {
            let rest = if is_any_depth { patterns } else { rest };
            let name = child.file_name().unwrap_or_default().to_string_lossy();
            let is_wanted = name == pattern.as_str() || (pattern.matches(&name) && !is_auxiliary(&child));
            if is_wanted && (rest.is_empty() || child.is_dir()) {
                self.search(child, rest, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Adds a file, or all below a folder. A file that `is_named` need not have the format's extension.
    fn add(&mut self, path: PathBuf, is_named: bool, depth: usize) -> Result<()> {
        let metadata = fs::metadata(&path).map_err(|error| Error::from(error).reading(&path))?;
        if metadata.is_dir() {
            let mut children = self.children(&path, depth)?.into_iter().filter(|child| !is_auxiliary(child));
            children.try_for_each(|child| self.add(child, false, depth + 1))?;
        } else if is_named && !metadata.is_file() {
            return Err(
                Error::new(ErrorKind::InvalidArgument, "it is neither a file nor a folder").reading(&path)
            );
        } else if is_named || (metadata.is_file() && self.has_extension(&path)) {
            memory::push(
                &mut self.entries,
                Entry { path, size_bytes: metadata.len(), root_depth: self.root_depth },
            )?;
        }
        Ok(())
    }

    fn children(&self, folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
        let read = || {
            if depth > MOST_NESTING {
                return Err(Error::too_large("the nesting of folders"));
            }
            let mut children = Vec::new();
            for child in fs::read_dir(Path::new(".").join(folder))? {
                (self.tick)();
                memory::push(&mut children, folder.join(child?.file_name()))?;
            }
            Ok(children)
        };
        read().map_err(|error| error.reading(folder))
    }

    /// Hive and Trino give their files none at all, and a codec's name may follow it.
    fn has_extension(&self, path: &Path) -> bool {
        const CODECS: &[&str] = &["br", "brotli", "gz", "gzip", "lz4", "snappy", "zst", "zstd"];
        let extensions: &[&str] = match self.format {
            Format::Parquet => &["parquet", "parq", "pq"],
            Format::Arrow => &["arrow", "arrows", "feather", "ipc"],
        };
        let ends_with = |path: &Path, endings: &[&str]| {
            path.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
        };
        path.extension().is_none()
            || ends_with(path, extensions)
            || (ends_with(path, CODECS) && ends_with(&path.with_extension(""), extensions))
    }
}

/// Such as `_SUCCESS`, `_metadata` and the hidden files of unfinished exports.
fn is_auxiliary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b".") || (name.starts_with(b"_") && !name.contains(&b'='))
}

pub fn folder_name(key: &str, value: Option<&[u8]>) -> String {
    let value = match value {
        None => NULL_FOLDER.to_owned(),
        // Some readers take either for NULL.
        Some(text) if text == NULL_FOLDER.as_bytes() || text.eq_ignore_ascii_case(b"null") => {
            format!("%{:02X}{}", text[0], escape(&text[1..]))
        }
        Some(text) => escape(text),
    };
    let key = escape(key.as_bytes());
    match key.strip_prefix('.') {
        Some(rest) => format!("%2E{rest}={value}"),
        None => format!("{key}={value}"),
    }
}

fn escape(text: &[u8]) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    percent_encode(text, ESCAPED).collect()
}
