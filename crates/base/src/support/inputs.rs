//! The record of the files that a run reads, against which every output is checked.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::text;

const MAX_TEXT_BYTES: u64 = 256 << 20;

/// The files that a run has opened, the files that it would open if they existed, and the outputs that it will write.
///
/// Outputs are reserved first, and readers then open every file through this record. Whoever calls a reader asks for
/// [`clash`](Self::clash) afterwards, before anything is simulated or written.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    opened: BTreeSet<PathBuf>,
    watches: Vec<Watch>,
    outputs: Vec<PathBuf>,
}

/// The names in a folder that a reader looks for.
#[derive(Clone)]
struct Watch {
    folder: PathBuf,
    is_read: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.folder).finish()
    }
}

/// An output that cannot be written without harm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clash {
    ReplacesInput(PathBuf),
    BecomesInput(PathBuf),
    NamedTwice(PathBuf),
}

impl fmt::Display for Clash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ReplacesInput(path) => {
                write!(f, "the output {} would replace a file that this run reads", path.display())
            }
            Self::BecomesInput(path) => {
                write!(f, "the output {} has a name that the next run would read as input", path.display())
            }
            Self::NamedTwice(path) => {
                write!(f, "{} is named twice, so one output would replace the other", path.display())
            }
        }
    }
}

impl Inputs {
    /// Opens a file for reading, and records it.
    pub fn open(&mut self, path: &Path) -> io::Result<File> {
        self.watch_file(path);
        let file = File::open(path)?;
        self.opened.insert(std::path::absolute(path)?);
        Ok(file)
    }

    /// Reads a file as [`text::decode`] does, and records it.
    pub fn read_text(&mut self, path: &Path) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_TEXT_BYTES {
            return Err(io::Error::other("it is larger than 256 MiB"));
        }
        Ok(text::decode(&bytes))
    }

    /// Records that a reader would take any file in `folder` whose name `is_read` accepts, if one were there.
    pub fn watch(&mut self, folder: &Path, is_read: impl Fn(&str) -> bool + Send + Sync + 'static) {
        self.watches.push(Watch { folder: resolved(folder), is_read: Arc::new(is_read) });
    }

    /// Records that a reader would take this file, if it were there.
    pub fn watch_file(&mut self, path: &Path) {
        let path = resolved(path);
        if let (Some(folder), Some(name)) = (path.parent(), path.file_name()) {
            let name = name.to_string_lossy().into_owned();
            self.watch(folder, move |other| other == name);
        }
    }

    /// Records that the run will write this file.
    pub fn reserve_output(&mut self, path: &Path) {
        self.outputs.push(path.into());
    }

    /// Adds what another record has opened and watched.
    pub fn include(&mut self, other: Self) {
        self.opened.extend(other.opened);
        self.watches.extend(other.watches);
    }

    /// Returns the absolute paths of the files that were opened, in order.
    pub fn opened(&self) -> impl Iterator<Item = &Path> {
        self.opened.iter().map(PathBuf::as_path)
    }

    /// Returns the first reserved output that would replace an input, become one, or replace another output.
    pub fn clash(&self) -> Option<Clash> {
        for (index, output) in self.outputs.iter().enumerate() {
            if self.outputs[..index].iter().any(|earlier| is_same_file(earlier, output)) {
                return Some(Clash::NamedTwice(output.clone()));
            }
            // Writing to a terminal or a pipe replaces nothing.
            if output.exists() && !output.is_file() {
                continue;
            }
            if self.opened.iter().any(|input| is_same_file(input, output)) {
                return Some(Clash::ReplacesInput(output.clone()));
            }
            if self.watches.iter().any(|watch| watch.covers(output)) {
                let clash = if output.exists() { Clash::ReplacesInput } else { Clash::BecomesInput };
                return Some(clash(output.clone()));
            }
        }
        None
    }
}

impl Watch {
    /// A symbolic link is covered if either its own name or its target is.
    fn covers(&self, path: &Path) -> bool {
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        [absolute, resolved(path)].iter().any(|path| match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) => (self.is_read)(&name.to_string_lossy()) && resolved(folder) == self.folder,
            _ => false,
        })
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    // The library opens both paths, which would block on a pipe.
    if one.is_file() && other.is_file() {
        return same_file::is_same_file(one, other).unwrap_or(false);
    }
    resolved(one) == resolved(other)
}

/// Returns an absolute path with no symbolic link and no `..` in it. The path need not exist.
pub fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into());
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let Some(parent) = path.parent() else { return path };
    let mut real = resolved(parent);
    match path.file_name() {
        Some(name) => real.push(name),
        // The last part is `..`.
        None => _ = real.pop(),
    }
    real
}
